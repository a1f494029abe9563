//! `--disk @GUEST:PATH` and `--net via=GUEST`: what a guest gets from another, over their link.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use cokern_disks::{Disk, Format};
use cokern_protocol::client::Serving;
use cokern_protocol::export::{Export, Import};
use cokern_protocol::{Token, client};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde::{Deserialize, Serialize};

use crate::{Connection, Name, NameError, Record, Registry, Reply, Request, Spec};

/// Each takes a few threads of its server's.
const MOST_DISKS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("write @GUEST:PATH, where PATH starts with /; for a file with this name, write ./@...")]
    Form,
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Options(#[from] cokern_disks::ParseError),
    #[error(
        "a guest serves a file's bytes as they are; convert it with `qemu-img convert`, or add ,format=raw"
    )]
    Qcow2,
    #[error(
        "cannot use the disk {0}: a guest can have {MOST_DISKS} of other guests'; give it fewer"
    )]
    TooMany(ServedDisk),
    #[error(
        "cannot use the disk {0} as the root: its link comes up later; put a disk of the host's first"
    )]
    Root(ServedDisk),
    #[error("cannot use the disk {0}: {1}")]
    Refused(ServedDisk, String),
    #[error("cannot go out through {0}: it owns no NIC; start it with --pci, or use --net nat")]
    NoNic(Name),
    #[error(
        "cannot go out through {0}: its kernel cannot translate addresses; give it one with CONFIG_NF_TABLES_IPV4, NFT_CT, NFT_NAT and NFT_MASQ"
    )]
    NoNat(Name),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServedDisk {
    pub server: Name,
    /// Its path is within the server.
    disk: Disk,
}

/// The value of `--disk`.
#[derive(Clone)]
pub enum AnyDisk {
    OfHost(Disk),
    OfGuest(ServedDisk),
}

impl AnyDisk {
    pub fn parse(text: OsString) -> Result<Self, Error> {
        let Some(rest) = text.as_bytes().strip_prefix(b"@") else {
            return Ok(Self::OfHost(Disk::parse(text)?));
        };
        let mut parts = rest.splitn(2, |&byte| byte == b':');
        let (Some(server), Some(path @ [b'/', ..])) = (parts.next(), parts.next()) else {
            return Err(Error::Form);
        };
        let server = String::from_utf8_lossy(server).parse()?;
        match Disk::parse(OsStr::from_bytes(path).into())? {
            disk if disk.format() == Format::Qcow2 => Err(Error::Qcow2),
            disk => Ok(Self::OfGuest(ServedDisk { server, disk })),
        }
    }

    pub fn server(&self) -> Option<&Name> {
        match self {
            Self::OfHost(_) => None,
            Self::OfGuest(disk) => Some(&disk.server),
        }
    }

    /// The host's and the other guests', each in the order given.
    pub fn divide(
        all: Vec<Self>,
        first_is_root: bool,
    ) -> Result<(Vec<Disk>, Vec<ServedDisk>), Error> {
        let (mut own, mut served) = (Vec::new(), Vec::new());
        for disk in all {
            match disk {
                Self::OfHost(disk) => own.push(disk),
                Self::OfGuest(disk) if first_is_root && own.is_empty() => {
                    return Err(Error::Root(disk));
                }
                Self::OfGuest(disk) if served.len() == MOST_DISKS => {
                    return Err(Error::TooMany(disk));
                }
                Self::OfGuest(disk) => served.push(disk),
            }
        }
        Ok((own, served))
    }
}

impl fmt::Display for ServedDisk {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(to, "@{}:{}", self.server, self.disk)
    }
}

impl ServedDisk {
    pub(crate) fn is_read_only(&self) -> bool {
        self.disk.is_read_only()
    }

    fn open(
        &self,
        name: String,
        spec: &Spec,
        registry: &Registry,
    ) -> Result<(Import, Serving), String> {
        const GONE: &str = "its guest is not running any more";
        const SILENT: &str = "its guest does not answer; its kernel may have hung";
        let be_impatient = |socket: BorrowedFd<'_>| {
            set_socket_timeout(socket, Timeout::Recv, Some(spec.boot_timeout))
        };

        let server = registry.get(&self.server).map_err(|_| GONE)?;
        let (cid, address) = server.cid.zip(server.link_address).ok_or(GONE)?;
        let socket = registry.folder(&self.server).control_socket();
        let connection = Connection::connect(&socket).map_err(|_| GONE)?;
        let _ = be_impatient(connection.as_fd());
        connection.send(&Request::Session, None);
        let session = match connection.receive() {
            Some((Reply::Session, Some(session))) if be_impatient(session.as_fd()).is_ok() => {
                session
            }
            Some((Reply::Ended(_), _)) => return Err(GONE.into()),
            _ => return Err(SILENT.into()),
        };
        let asked = Export {
            path: self.disk.path().into(),
            read_only: self.is_read_only(),
            address,
            token: Token::random().map_err(|error| error.to_string())?,
        };
        let answer = client::export(session, &asked).map_err(|_| SILENT)?;
        let (given, serving) = answer.map_err(|why| why.replace(char::is_control, " "))?;
        Ok((
            Import {
                name,
                cid,
                asked,
                given,
            },
            serving,
        ))
    }
}

/// What the agent is to attach, and the sessions that keep it served.
pub(crate) fn open_disks(
    spec: &Spec,
    registry: &Registry,
) -> Result<(Vec<Import>, Vec<Serving>), Error> {
    let open = |(index, disk): (usize, &ServedDisk)| {
        let earlier = (spec.served_disks[..index].iter()).filter(|it| it.server == disk.server);
        let name = format!("{}-{}", disk.server, earlier.count());
        (disk.open(name, spec, registry)).map_err(|why| Error::Refused(disk.clone(), why))
    };
    spec.served_disks.iter().enumerate().map(open).collect()
}

/// Whether `router` is running is for the check of its link.
pub fn check_router(router: Option<&Name>, others: &[Record]) -> Result<(), Error> {
    match others.iter().find(|other| Some(&other.name) == router) {
        Some(it) if it.attachments.pci.is_empty() => Err(Error::NoNic(it.name.clone())),
        Some(it) if !it.can_route => Err(Error::NoNat(it.name.clone())),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> String {
        match AnyDisk::parse(text.into()) {
            Ok(AnyDisk::OfHost(_)) => "the host's".into(),
            Ok(AnyDisk::OfGuest(disk)) => disk.to_string(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn values_are_understood_or_their_fault_is_named() {
        for (text, expected) in [
            ("@db:/dev/nvme0n1", "@db:/dev/nvme0n1,format=raw"),
            ("@db:/a:b,c.img,ro", "@db:/a:b,c.img,ro,format=raw"),
            ("@db:/a.qcow2,format=raw", "@db:/a.qcow2,format=raw"),
            ("./@db:/a", "the host's"),
            ("@db", "write @GUEST:PATH"),
            ("@db:a.img", "starts with /"),
            ("@:/a", "cannot name a guest"),
            ("@db:/a.img:ro", "is not an option"),
            ("@db:/a.qcow2", "as they are"),
        ] {
            assert!(parse(text).contains(expected), "{text}: {}", parse(text));
        }
    }

    #[test]
    fn the_root_is_a_disk_of_the_hosts() {
        let divide = |texts: [&str; 2]| {
            let disks = texts.map(|text| AnyDisk::parse(text.into()).unwrap());
            AnyDisk::divide(disks.into(), true).map(|(own, served)| (own.len(), served.len()))
        };
        assert!(matches!(divide(["/a", "@db:/b"]), Ok((1, 1))));
        assert!(matches!(divide(["@db:/b", "/a"]), Err(Error::Root(_))));
    }
}
