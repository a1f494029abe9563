//! Chooses a guest's address. Pure.

use std::fmt;
use std::net::Ipv4Addr;

use crate::identity;

pub const PREFIX_LENGTH: u8 = 24;
/// The first address of a subnet is the gateway's.
const GUESTS_IN_A_SUBNET: u32 = 253;
/// A wider route stands for the default one, as a VPN's 0.0.0.0/1 does.
const WIDEST_ROUTE: u8 = 8;

/// The first ones keep clear of what Docker, Podman, Kubernetes and home routers take by default.
const POOLS: [Block; 6] = [
    Block::new(Ipv4Addr::new(10, 203, 0, 0), 16),
    Block::new(Ipv4Addr::new(172, 16, 128, 0), 17),
    Block::new(Ipv4Addr::new(192, 168, 208, 0), 20),
    Block::new(Ipv4Addr::new(10, 128, 0, 0), 9),
    Block::new(Ipv4Addr::new(100, 64, 0, 0), 10),
    Block::new(Ipv4Addr::new(198, 18, 0, 0), 15),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    length: u8,
    first: u32,
}

impl Block {
    /// The block that holds `address`. `length` is at most 32.
    pub const fn new(address: Ipv4Addr, length: u8) -> Self {
        let first = address.to_bits() & u32::MAX.unbounded_shl(32 - length as u32);
        Self { length, first }
    }

    /// Takes `ADDRESS[/LENGTH]`.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, length) = text.split_once('/').unwrap_or((text, "32"));
        let length = length.parse().ok().filter(|&length| length <= 32)?;
        Some(Self::new(address.parse().ok()?, length))
    }

    pub fn subnet_of(guest: Ipv4Addr) -> Self {
        Self::new(guest, PREFIX_LENGTH)
    }

    fn address(self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.first + offset)
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        Self::new(address, self.length) == self
    }

    fn overlaps(self, other: Self) -> bool {
        self.contains(other.address(0)) || other.contains(self.address(0))
    }

    fn subnets(self) -> impl Iterator<Item = Self> {
        (0..1 << (PREFIX_LENGTH - self.length))
            .map(move |index| Self::subnet_of(self.address(index << (32 - PREFIX_LENGTH))))
    }
}

impl fmt::Display for Block {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.address(0), self.length)
    }
}

pub fn gateway(guest: Ipv4Addr) -> Ipv4Addr {
    Block::subnet_of(guest).address(1)
}

/// Joins the subnet of the other `guests` where it can. The search starts from a hash of `name`,
/// so that a guest that is run again is likely to get the same address. An `old` one comes first.
pub fn choose(
    name: &str,
    old: Option<Ipv4Addr>,
    routes: &[Block],
    guests: &[Ipv4Addr],
) -> Option<Ipv4Addr> {
    let mut routes: Vec<_> = (routes.iter().copied())
        .filter(|route| route.length >= WIDEST_ROUTE)
        .filter(|&route| POOLS.iter().any(|pool| pool.overlaps(route)))
        .collect();
    // The widest first, as they end a search soonest.
    routes.sort();
    let start = identity::digest(name) % GUESTS_IN_A_SUBNET;
    let is_clear = |subnet: &Block| !routes.iter().any(|route| route.overlaps(*subnet));
    let fresh = (guests.iter().copied().map(Block::subnet_of))
        .chain(POOLS.into_iter().flat_map(Block::subnets))
        .filter(is_clear)
        .flat_map(|subnet| {
            (start..start + GUESTS_IN_A_SUBNET)
                .map(move |index| subnet.address(2 + index % GUESTS_IN_A_SUBNET))
        });
    let old = old.filter(|&address| is_clear(&Block::subnet_of(address)));
    (old.into_iter().chain(fresh)).find(|address| !guests.contains(address))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn subnet(routes: &str, guests: &[Ipv4Addr]) -> Option<String> {
        let routes: Vec<_> = routes.split(' ').filter_map(Block::parse).collect();
        choose("web", None, &routes, guests).map(|address| Block::subnet_of(address).to_string())
    }

    #[test]
    fn routes_push_the_subnet_on_but_default_ones_do_not() {
        let private = "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16";
        for (routes, chosen) in [
            ("0.0.0.0/0 0.0.0.0/1 128.0.0.0/1", "10.203.0.0/24"),
            ("10.203.0.200 10.203.1.0/25", "10.203.2.0/24"),
            ("10.0.0.0/8", "172.16.128.0/24"),
            (private, "100.64.0.0/24"),
        ] {
            assert_eq!(subnet(routes, &[]).unwrap(), chosen);
        }
        let all = format!("{private} 100.64.0.0/10 198.18.0.0/15");
        assert_eq!(subnet(&all, &[]), None);
    }

    #[test]
    fn guests_share_a_subnet_until_it_is_full_or_clashes() {
        let neighbour = [Ipv4Addr::new(10, 203, 7, 9)];
        assert_eq!(subnet("", &neighbour).unwrap(), "10.203.7.0/24");
        assert_eq!(
            subnet("10.203.7.0/30", &neighbour).unwrap(),
            "10.203.0.0/24"
        );
        let full: Vec<_> = (2..255).map(|n| Ipv4Addr::new(10, 203, 0, n)).collect();
        assert_eq!(subnet("", &full).unwrap(), "10.203.1.0/24");
        assert_eq!(choose("web", None, &[], &full[1..]), Some(full[0]));
    }

    #[test]
    fn a_name_keeps_its_address_whoever_came_first() {
        let other = choose("db", None, &[], &[]).unwrap();
        assert_eq!(
            choose("web", None, &[], &[other]),
            choose("web", None, &[], &[])
        );
    }

    #[test]
    fn an_old_address_is_kept_unless_it_is_in_use() {
        let old = Ipv4Addr::new(10, 203, 9, 9);
        assert_eq!(choose("web", Some(old), &[], &[]), Some(old));
        assert_ne!(choose("web", Some(old), &[], &[old]), Some(old));
        assert_ne!(
            choose("web", Some(old), &[Block::new(old, 30)], &[]),
            Some(old)
        );
    }

    proptest! {
        #![proptest_config(cokern_testing::seeded())]

        #[test]
        fn an_address_is_new_and_its_subnet_is_outside_every_route(
            routes in prop::collection::vec((0..0x1000u32, 8..=32u8), 0..12),
            names in prop::collection::vec("[ab]{1,2}", 1..6),
        ) {
            let spans: Vec<_> = routes.iter().map(|&(offset, length)| {
                let (inside, size) = (POOLS[0].first + offset, 1 << (32 - length));
                inside / size * size..inside / size * size + size
            }).collect();
            let routes: Vec<_> = routes.iter()
                .map(|&(offset, length)| Block::new(POOLS[0].address(offset), length))
                .collect();
            let mut guests = Vec::new();
            for name in names {
                let address = choose(&name, None, &routes, &guests).unwrap();
                let first = address.to_bits() & !255;
                for span in &spans {
                    prop_assert!(span.end <= first || first + 255 < span.start);
                }
                prop_assert!(!guests.contains(&address) && (2..255).contains(&address.octets()[3]));
                guests.push(address);
            }
        }
    }
}
