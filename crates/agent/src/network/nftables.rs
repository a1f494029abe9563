//! The router's table, in netlink's own words, since a guest's root need not have `nft`.

use std::io;
use std::net::Ipv4Addr;

use cokern_netlink::{ACKNOWLEDGE, APPEND, Attributes, CREATE, FOR_IPV4, Netlink, Request};
use libc::{NF_ACCEPT, NF_DROP, NFT_CMP_EQ, NFT_CMP_NEQ, NFT_META_IIF, NFT_META_OIF};
use rustix::net::netlink::NETFILTER;

// From linux/netfilter/nfnetlink.h and nf_tables.h.
const BEGIN: u16 = 0x10;
const END: u16 = 0x11;
const FOR_NFTABLES: [u8; 4] = [0, 0, 0, 10];
const NEW_TABLE: u16 = 0xa00;
const NEW_CHAIN: u16 = 0xa03;
const NEW_RULE: u16 = 0xa06;
const LIST_ELEM: u16 = 1;
const EXPR_NAME: u16 = 1;
const EXPR_DATA: u16 = 2;
const DATA_VALUE: u16 = 1;
const DATA_VERDICT: u16 = 2;
const VERDICT_CODE: u16 = 1;
const CMP_SREG: u16 = 1;
const CMP_OP: u16 = 2;
const CMP_DATA: u16 = 3;
/// Each of these has one number wherever it appears.
const DREG: u16 = 1;
const KEY: u16 = 2;
const TABLE: u16 = 1;
const PAYLOAD_BASE: u16 = 2;
const PAYLOAD_OFFSET: u16 = 3;
const PAYLOAD_LEN: u16 = 4;
const IMMEDIATE_DATA: u16 = 2;
const TABLE_FLAGS: u16 = 2;
const CHAIN_NAME: u16 = 3;
const CHAIN_HOOK: u16 = 4;
const CHAIN_POLICY: u16 = 5;
const CHAIN_TYPE: u16 = 7;
const HOOK_NUMBER: u16 = 1;
const HOOK_PRIORITY: u16 = 2;
const RULE_CHAIN: u16 = 2;
const RULE_EXPRESSIONS: u16 = 4;
/// It goes when its socket closes, and nobody else can change it.
const HAS_OWNER: i32 = 2;
const REGISTER: i32 = libc::NFT_REG_1;

/// Offsets in an IPv4 header.
const SOURCE: i32 = 12;
const DESTINATION: i32 = 16;
/// How the address of every link starts, and the name of its interface.
const LINKS: [u8; 2] = [169, 254];
const LINK_NAME: &[u8] = b"link";

/// The states of a flow.
const INVALID: u32 = 1 << 0;
const ESTABLISHED: u32 = 1 << 1;
const RELATED: u32 = 1 << 2;

pub struct Client {
    /// Of the interface of its link.
    pub index: u32,
    pub address: Ipv4Addr,
}

fn numbers<const N: usize>(pairs: [(u16, i32); N]) -> Attributes {
    let add = |all: Attributes, (kind, value): (u16, i32)| all.with(kind, value.to_be_bytes());
    pairs.into_iter().fold(Attributes::default(), add)
}

#[derive(Clone, Default)]
struct Rule(Attributes);

impl Rule {
    fn step(self, name: &str, settings: Attributes) -> Self {
        let expression =
            (Attributes::default().with_text(EXPR_NAME, name)).with_nested(EXPR_DATA, settings);
        Self(self.0.with_nested(LIST_ELEM, expression))
    }

    fn compare(self, how: i32, value: &[u8]) -> Self {
        let value = Attributes::default().with(DATA_VALUE, value);
        self.step(
            "cmp",
            numbers([(CMP_SREG, REGISTER), (CMP_OP, how)]).with_nested(CMP_DATA, value),
        )
    }

    fn interface(self, which: i32, index: u32) -> Self {
        (self.step("meta", numbers([(DREG, REGISTER), (KEY, which)])))
            .compare(NFT_CMP_EQ, &index.to_ne_bytes())
    }

    /// The address at `offset` starts with `prefix`, or does not.
    fn address(self, offset: i32, how: i32, prefix: &[u8]) -> Self {
        let length = prefix.len().try_into().expect("an address is short");
        let base = libc::NFT_PAYLOAD_NETWORK_HEADER;
        let load = numbers([
            (DREG, REGISTER),
            (PAYLOAD_BASE, base),
            (PAYLOAD_OFFSET, offset),
            (PAYLOAD_LEN, length),
        ]);
        self.step("payload", load).compare(how, prefix)
    }

    fn state(self, state: u32) -> Self {
        (self.step("ct", numbers([(DREG, REGISTER), (KEY, libc::NFT_CT_STATE)])))
            .compare(NFT_CMP_EQ, &state.to_ne_bytes())
    }

    fn then(self, verdict: i32) -> Self {
        let verdict =
            Attributes::default().with_nested(DATA_VERDICT, numbers([(VERDICT_CODE, verdict)]));
        let settings =
            numbers([(DREG, libc::NFT_REG_VERDICT)]).with_nested(IMMEDIATE_DATA, verdict);
        self.step("immediate", settings)
    }
}

/// A client reaches no other peer, and only answers reach a client.
fn rules<'a>(clients: impl Iterator<Item = &'a Client>) -> Vec<(&'static str, Rule)> {
    // The reverse-path filter would see to this, but an init may have loosened it.
    let name = numbers([(DREG, REGISTER), (KEY, libc::NFT_META_IIFNAME)]);
    let from_a_link = (Rule::default().step("meta", name)).compare(NFT_CMP_EQ, LINK_NAME);
    let forged = from_a_link.address(SOURCE, NFT_CMP_NEQ, &LINKS);
    let mut rules = vec![("filter", forged.then(NF_DROP))];
    for &Client { index, address } in clients {
        let its_own = Rule::default().address(SOURCE, NFT_CMP_EQ, &address.octets());
        let out = its_own.clone().interface(NFT_META_IIF, index);
        let back = Rule::default().interface(NFT_META_OIF, index);
        rules.extend([
            ("nat", its_own.step("masq", Attributes::default())),
            // It would leave with the client's own address.
            ("filter", out.clone().state(INVALID).then(NF_DROP)),
            (
                "filter",
                out.address(DESTINATION, NFT_CMP_NEQ, &LINKS)
                    .then(NF_ACCEPT),
            ),
            ("filter", back.clone().state(ESTABLISHED).then(NF_ACCEPT)),
            ("filter", back.state(RELATED).then(NF_ACCEPT)),
        ]);
    }
    for end in [SOURCE, DESTINATION] {
        let on_links = Rule::default().address(end, NFT_CMP_EQ, &LINKS);
        rules.push(("filter", on_links.then(NF_DROP)));
    }
    rules
}

/// The table lasts as long as the result.
pub fn load<'a>(
    name: &str,
    clients: impl Iterator<Item = &'a Client>,
    drops_the_rest: bool,
) -> io::Result<Netlink> {
    let request = |kind, flags, header: [u8; 4], attributes| Request {
        kind,
        flags,
        family_header: header.into(),
        attributes,
    };
    let mark = |kind| request(kind, 0, FOR_NFTABLES, Attributes::default());
    let add = |kind, flags, what: Attributes| {
        request(kind, CREATE | flags, FOR_IPV4, what.with_text(TABLE, name))
    };
    // Each chain is named for its type.
    let chain = |kind, hook, priority, policy| {
        let named = (numbers([(CHAIN_POLICY, policy)]).with_text(CHAIN_NAME, kind))
            .with_text(CHAIN_TYPE, kind);
        add(
            NEW_CHAIN,
            0,
            named.with_nested(
                CHAIN_HOOK,
                numbers([(HOOK_NUMBER, hook), (HOOK_PRIORITY, priority)]),
            ),
        )
    };
    let policy = if drops_the_rest { NF_DROP } else { NF_ACCEPT };

    let mut batch = vec![
        mark(BEGIN),
        add(NEW_TABLE, 0, numbers([(TABLE_FLAGS, HAS_OWNER)])),
        chain(
            "filter",
            libc::NF_INET_FORWARD,
            libc::NF_IP_PRI_FILTER,
            policy,
        ),
        chain(
            "nat",
            libc::NF_INET_POST_ROUTING,
            libc::NF_IP_PRI_NAT_SRC,
            NF_ACCEPT,
        ),
    ];
    batch.extend(rules(clients).into_iter().map(|(chain, rule)| {
        let placed = Attributes::default().with_text(RULE_CHAIN, chain);
        add(
            NEW_RULE,
            APPEND,
            placed.with_nested(RULE_EXPRESSIONS, rule.0),
        )
    }));
    // Any error comes before that.
    batch.last_mut().expect("it has rules").flags |= ACKNOWLEDGE;
    batch.push(mark(END));

    let netlink = Netlink::open(Some(NETFILTER))?;
    netlink.ask(&batch, |_| {}).map(|()| netlink)
}
