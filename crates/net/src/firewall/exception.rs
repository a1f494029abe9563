//! What guests need a firewall to let through, in the words of each tool.

use crate::identity;
use crate::ledger::{Attachment, Lease};
use crate::sysctl::is_sysctl_on;
use crate::tap::NAT_PREFIX;

/// The comment of each rule of ours starts so.
pub const MARK: &str = "cokern-exception-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Ipv4,
    Ipv6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Forward,
    Input,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Iptables,
    Nft,
}

/// The matches of a rule that accepts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception(pub String);

impl Exception {
    /// Tools print a rule in their own words, so it is the comment that tells which one it is.
    pub fn comment(&self) -> String {
        format!("{MARK}{:08x}", identity::digest(&self.0))
    }
}

pub fn is_filtered(lease: &Lease, family: Family) -> bool {
    match (&lease.attachment, family) {
        (Attachment::Nat(_), _) => family == Family::Ipv4,
        // br_netfilter shows bridged frames to the IP firewall.
        (_, Family::Ipv4) => is_sysctl_on("bridge/bridge-nf-call-iptables"),
        (_, Family::Ipv6) => is_sysctl_on("bridge/bridge-nf-call-ip6tables"),
    }
}

fn matches(lease: &Lease, hook: Hook, dialect: Dialect) -> Vec<String> {
    let tap = &lease.tap;
    match (&lease.attachment, hook, dialect) {
        (Attachment::Nat(_), Hook::Forward, Dialect::Iptables) => vec![
            format!("-i {NAT_PREFIX}+"),
            format!("-o {NAT_PREFIX}+ -m conntrack --ctstate RELATED,ESTABLISHED,DNAT"),
        ],
        // Our table narrows the second, and is part of the same ruleset.
        (Attachment::Nat(_), Hook::Forward, Dialect::Nft) => vec![
            format!("iifname \"{NAT_PREFIX}*\""),
            format!("oifname \"{NAT_PREFIX}*\""),
        ],
        // Queries that our table has sent on to a name server's own port.
        (Attachment::Nat(_), Hook::Input, Dialect::Iptables) => vec![format!(
            "-i {NAT_PREFIX}+ -m conntrack --ctstate DNAT --ctorigdstport 53"
        )],
        (Attachment::Nat(_), Hook::Input, Dialect::Nft) => vec![format!(
            "iifname \"{NAT_PREFIX}*\" ct status dnat meta l4proto {{ tcp, udp }} \
             ct original proto-dst 53"
        )],
        (Attachment::Bridge { .. }, Hook::Forward, Dialect::Iptables) => ["in", "out"]
            .map(|side| format!("-m physdev --physdev-is-bridged --physdev-{side} {tap}"))
            .into(),
        // nft's IP families cannot name a bridge's port.
        (Attachment::Bridge { bridge, mac }, Hook::Forward, Dialect::Nft) => {
            let mac = mac.map(|byte| format!("{byte:02x}")).join(":");
            let (from, to) = (bridge.in_rule("iif"), bridge.in_rule("oif"));
            let to_a_group = "daddr & 01:00:00:00:00:00 == 01:00:00:00:00:00";
            [&format!("saddr {mac}"), &format!("daddr {mac}"), to_a_group]
                .map(|frames| format!("{from} {to} ether {frames}"))
                .into()
        }
        (Attachment::Bridge { .. }, Hook::Input, _) => Vec::new(),
    }
}

/// For a chain that sees packets of `families`.
pub fn needed(
    leases: &[Lease],
    families: &[Family],
    hook: Hook,
    dialect: Dialect,
) -> Vec<Exception> {
    let mut all: Vec<_> = (leases.iter())
        .filter(|lease| families.iter().any(|&family| is_filtered(lease, family)))
        .flat_map(|lease| matches(lease, hook, dialect))
        .collect();
    all.sort();
    all.dedup();
    all.into_iter().map(Exception).collect()
}
