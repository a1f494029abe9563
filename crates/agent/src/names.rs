//! The machine's name, and a loopback interface for it to resolve to.

use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::net::{AddressFamily, SocketType, socket};

use crate::failure::{Context, Failure};
use crate::mounts::make_room;

pub fn set_up(hostname: &str) -> Result<(), Failure> {
    rustix::system::sethostname(hostname.as_bytes()).context(
        format_args!("take the name {hostname}"),
        "choose one of at most 64 bytes",
    )?;
    let mut hosts =
        format!("127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\t{hostname}\n").into_bytes();
    if Path::new("/etc/hosts").is_file() {
        hosts.extend(fs::read("/etc/hosts").unwrap_or_default());
    }
    for (path, text) in [
        ("/etc/hostname", format!("{hostname}\n").into_bytes()),
        ("/etc/hosts", hosts),
    ] {
        make_room(Path::new(path))
            .and_then(|()| fs::write(path, text))
            .context(
                format_args!("write {path}"),
                "use a root in which it is not a directory",
            )?;
    }
    raise_loopback().context(
        "bring the loopback interface up",
        "use a kernel with CONFIG_INET",
    )
}

fn raise_loopback() -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&b"lo".map(u8::cast_signed));
    let ifru_flags = libc::IFF_UP.try_into().map_err(io::Error::other)?;
    let request = libc::ifreq {
        ifr_name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags },
    };
    // SAFETY: this request reads one ifreq, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
