//! Forwarding, interface by interface.
//!
//! Linux forwards a packet if the interface that it came in by says so. `ip_forward` is left alone:
//! writing it resets other settings, and while it is 0 Docker and its kind will set it, which
//! tells us that the host has become a router in its own right.

use crate::Error;
use crate::link::Link;
use crate::sysctl::{is_sysctl_on, set_sysctl};
use crate::tap::{BRIDGE_PREFIX, NAT_PREFIX};

fn setting(link: &Link) -> String {
    format!("ipv4/conf/{}/forwarding", link.name)
}

/// The interfaces that forward, or would have to, for guests alone. `ours` did so far.
pub fn for_guests_alone<'a>(links: &'a [Link], ours: &[u32]) -> Vec<&'a Link> {
    if is_sysctl_on("ipv4/ip_forward") {
        return Vec::new();
    }
    (links.iter())
        .filter(|link| !link.has_flag("LOOPBACK"))
        .filter(|link| !link.name.starts_with(NAT_PREFIX) && !link.name.starts_with(BRIDGE_PREFIX))
        .filter(|link| ours.contains(&link.index) || !is_sysctl_on(&setting(link)))
        .collect()
}

pub fn set<'a>(links: impl IntoIterator<Item = &'a Link>, on: bool) -> Result<(), Error> {
    let value = if on { "1" } else { "0" };
    (links.into_iter()).try_for_each(|link| set_sysctl(&setting(link), value))
}
