//! The file in the initramfs that tells the agent what machine to set up.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::export::Import;
use crate::{Token, VERSION};

/// Where the initramfs holds [`BootConfig::encode`]'s bytes.
pub const CONFIG_PATH: &str = "/.cokern/config";
/// The modules that the agent loads first, in name order.
pub const DRIVERS_FOLDER: &str = "/.cokern/drivers";
/// Those that it loads once the root, with its firmware, is in place.
pub const PCI_DRIVERS_FOLDER: &str = "/.cokern/pci";
/// Those that it loads if another guest goes out through this one.
pub const ROUTER_FOLDER: &str = "/.cokern/router";
/// Has such a folder for each of [`ROOT_FILE_SYSTEMS`] that the kernel supports.
pub const FILE_SYSTEMS_FOLDER: &str = "/.cokern/file-systems";
/// The agent's place, where /init is a user's.
pub const AGENT_BESIDE_INITRD: &str = "/.cokern/agent";

/// What a root on a disk is tried as, in this order.
pub const ROOT_FILE_SYSTEMS: [&str; 3] = ["ext4", "xfs", "btrfs"];

/// The virtiofs tag of the kernel's lib/modules/RELEASE.
pub const MODULES_TAG: &str = "modules";

/// The virtiofs tag of the root's lower layer. Its server must not announce submounts:
/// overlayfs refuses to look into them.
pub const ROOT_TAG: &str = "root";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the boot configuration has version {0}, not {VERSION}; install cokern and its agent from one build"
    )]
    Version(u32),
    #[error("the boot configuration is damaged: {0}")]
    Damaged(#[from] postcard::Error),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootConfig {
    pub hostname: String,
    pub channel: Channel,
    pub root: Root,
    /// The program that becomes process 1 once the machine is set up.
    pub init: Option<OsString>,
    /// Made in order, once the root and the kernel's own file systems are in place.
    pub mounts: Vec<Mount>,
    pub interface: Option<Interface>,
    /// Attached once the links are up, and before any init starts.
    pub imports: Vec<Import>,
    /// Every command's variables, before its own.
    pub env: Vec<(OsString, OsString)>,
    /// Where a command starts unless it says otherwise. It is created if it is missing.
    #[serde(with = "path")]
    pub dir: PathBuf,
    /// Who a command runs as unless it says otherwise, if not root.
    pub user: Option<String>,
    /// Whether its clock is steered after the host's, once it is set.
    pub follows_clock: bool,
}

/// How sessions reach the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    /// Any number, over vsock, beside a control connection to `host_port`.
    Vsock { token: Token, host_port: u32 },
    /// One, over the virtio-serial port of this name. The machine powers off after it.
    Serial { port_name: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Root {
    /// [`ROOT_TAG`], under a throw-away layer.
    Share,
    /// On `device`, or else wherever the first disk has it. One that is read-only gets a layer.
    Disk {
        device: Option<String>,
        options: String,
        read_only: bool,
    },
    Initramfs,
}

/// How the one network interface, eth0, gets its address, or what stands in for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Interface {
    Static {
        address: Ipv4Addr,
        prefix_length: u8,
        gateway: Ipv4Addr,
        name_server: Ipv4Addr,
        search: Vec<String>,
    },
    Dhcp,
    /// It is brought up, and the rest is left to the root's own init.
    Unconfigured,
    /// There is none. The default route leads over the link to this guest.
    Routed {
        router: String,
        name_servers: Vec<Ipv4Addr>,
        search: Vec<String>,
    },
}

/// Paths are absolute and resolve within the new root. A missing target is created.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mount {
    Virtiofs {
        tag: String,
        #[serde(with = "path")]
        target: PathBuf,
        read_only: bool,
    },
    /// [`MODULES_TAG`], unless the root has modules of its own there.
    Modules {
        #[serde(with = "path")]
        target: PathBuf,
    },
    /// Shows a file or a directory in a second place.
    Bind {
        #[serde(with = "path")]
        source: PathBuf,
        #[serde(with = "path")]
        target: PathBuf,
    },
    /// Gives a directory of the root its own throw-away layer, and so its own device number.
    /// This keeps inode numbers unique where the exported root spans several file systems.
    Layer {
        #[serde(with = "path")]
        target: PathBuf,
    },
    /// Puts a symbolic link at `target`, in place of any file there.
    Link {
        #[serde(with = "path")]
        points_to: PathBuf,
        #[serde(with = "path")]
        target: PathBuf,
    },
}

impl BootConfig {
    pub fn guest(hostname: impl Into<String>, token: Token, host_port: u32) -> Self {
        Self {
            hostname: hostname.into(),
            channel: Channel::Vsock { token, host_port },
            root: Root::Share,
            init: None,
            mounts: Vec::new(),
            interface: None,
            imports: Vec::new(),
            env: Vec::new(),
            dir: "/".into(),
            user: None,
            follows_clock: true,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(&(VERSION, self)).expect("every field has a postcard form")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        match postcard::take_from_bytes(bytes)? {
            (VERSION, rest) => Ok(postcard::from_bytes(rest)?),
            (other, _) => Err(Error::Version(other)),
        }
    }
}

/// serde's own form of a path must be UTF-8.
mod path {
    use super::{Deserialize, Path, PathBuf, Serialize};

    pub fn serialize<S: serde::Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        std::ffi::OsString::deserialize(from).map(PathBuf::from)
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(cokern_testing::seeded())]

        #[test]
        fn any_path_survives_and_a_cut_is_noticed(path: Vec<u8>, token: [u8; 32], port: u32, cut: prop::sample::Index) {
            let mut config = BootConfig::guest("db", Token::from_bytes(token), port);
            let (source, target) = (OsString::from_vec(path).into(), "/lib/modules/6.1.0".into());
            config.mounts.push(Mount::Bind { source, target });
            let bytes = config.encode();
            prop_assert_eq!(BootConfig::decode(&bytes).unwrap(), config);
            prop_assert!(BootConfig::decode(&bytes[..cut.index(bytes.len())]).is_err());
        }
    }

    #[test]
    fn another_version_is_named() {
        assert!(matches!(
            BootConfig::decode(&[99, 0]),
            Err(Error::Version(99))
        ));
    }
}
