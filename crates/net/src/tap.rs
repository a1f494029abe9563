//! Connects a tap to the host. All that is set on a tap goes with it.

use std::net::Ipv4Addr;

use crate::link::Link;
use crate::subnet::{PREFIX_LENGTH, gateway};
use crate::sysctl::set_sysctl;
use crate::{Error, tool};

/// A tap's name is one of these, and its supervisor's process id.
pub const NAT_PREFIX: &str = "cokern-n";
pub const BRIDGE_PREFIX: &str = "cokern-b";

pub const ETHERNET_MTU: u16 = 1500;
const LARGEST_MTU: u16 = 65521;
/// A bridge takes the lowest address among its ports, and no unicast one is above this.
const MAC: &str = "fe:ff:ff:ff:ff:ff";

fn prepare(tap: &str) -> Result<(), Error> {
    // A tap never stops its queue, so a queueing discipline only costs time.
    let _ = tool::run("tc", &["qdisc", "replace", "dev", tap, "root", "noqueue"]);
    // Or the host would take router advertisements from the guest.
    set_sysctl(&format!("ipv6/conf/{tap}/disable_ipv6"), "1")
}

/// Guests share a subnet but no wire: the host answers ARP for the others, and routes.
pub fn route(tap: &str, guest: Ipv4Addr, publishes: bool) -> Result<(), Error> {
    prepare(tap)?;
    set_sysctl(&format!("ipv4/conf/{tap}/proxy_arp"), "1")?;
    set_sysctl(&format!("ipv4/neigh/{tap}/proxy_delay"), "0")?;
    if publishes {
        // For connections from 127.0.0.1. The table keeps the guest from making use of it.
        set_sysctl(&format!("ipv4/conf/{tap}/route_localnet"), "1")?;
    }
    let gateway = gateway(guest);
    let commands = format!(
        "link set dev {tap} address {MAC} up\n\
         address add {gateway}/{PREFIX_LENGTH} dev {tap} noprefixroute\n\
         route add {guest} dev {tap} src {gateway}\n"
    );
    tool::feed("ip", &["-batch", "-"], &commands)?;
    Ok(())
}

fn set_link(name: &str, settings: &[&str]) -> Result<(), Error> {
    tool::run("ip", &[&["link", "set", "dev", name], settings].concat())?;
    Ok(())
}

/// A bridge takes its address and MTU from its ports, unless they have been set. One with no port
/// would take the tap's address, and lose both when the tap goes.
fn pin(bridge: &Link) -> Result<(), Error> {
    if bridge.mac != "00:00:00:00:00:00" {
        set_link(&bridge.name, &["address", &bridge.mac])?;
    }
    if bridge.mtu != u32::from(ETHERNET_MTU) {
        // Only a change counts as setting it.
        for mtu in [bridge.mtu ^ 1, bridge.mtu] {
            set_link(&bridge.name, &["mtu", &mtu.to_string()])?;
        }
    }
    Ok(())
}

/// Returns the MTU.
pub fn join(tap: &str, bridge: &Link, links: &[Link]) -> Result<u16, Error> {
    prepare(tap)?;
    if !(links.iter()).any(|link| link.master.as_ref() == Some(&bridge.name)) {
        pin(bridge)?;
    }
    let mtu = u16::try_from(bridge.mtu).map_or(LARGEST_MTU, |mtu| mtu.min(LARGEST_MTU));
    set_link(tap, &["address", MAC, "mtu", &mtu.to_string()])?;
    set_link(tap, &["master", &bridge.name, "up"])?;
    Ok(mtu)
}
