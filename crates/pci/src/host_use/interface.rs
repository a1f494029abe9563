//! Whether the host uses a network interface.

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use super::Use;
use crate::sysfs::{entries, name_of};

pub fn check_interface(interface: &Path) -> Result<(), Use> {
    let name = name_of(interface);
    // A bridge, a bond or a VLAN.
    let upper = |entry: PathBuf| Some(name_of(&entry).strip_prefix("upper_")?.to_owned());
    if let Some(upper) = entries(interface).find_map(upper) {
        return Err(Use::Carries(name, upper));
    }
    match has_address(&name) {
        true => Err(Use::Address(name)),
        false => Ok(()),
    }
}

/// IPv6's link-local address does not count, since any interface that is up has one.
fn has_address(interface: &str) -> bool {
    let counts = |entry: &libc::ifaddrs| {
        // SAFETY: each entry has a name, and an address that is null or of its family's type.
        unsafe {
            let label = std::ffi::CStr::from_ptr(entry.ifa_name).to_string_lossy();
            let family = entry.ifa_addr.as_ref().map(|it| it.sa_family.into());
            let ipv6 = || (*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr;
            label.split(':').next() == Some(interface)
                && (family == Some(libc::AF_INET)
                    || family == Some(libc::AF_INET6)
                        && !Ipv6Addr::from(ipv6().s6_addr).is_unicast_link_local())
        }
    };
    let mut list = std::ptr::null_mut();
    // SAFETY: the list is walked only between its making and its freeing.
    unsafe {
        if libc::getifaddrs(&raw mut list) != 0 {
            return true;
        }
        let found = std::iter::successors(list.as_ref(), |it| it.ifa_next.as_ref()).any(counts);
        libc::freeifaddrs(list);
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_interface_has_an_address() {
        assert!(has_address("lo") && !has_address("l"));
    }
}
