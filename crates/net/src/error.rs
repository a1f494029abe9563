use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use crate::ledger::VERSION;
use crate::port::{MOST_PORTS, Port};
use crate::tool::ToolError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot publish a port without --net nat; add that, or drop --publish")]
    PublishWithoutNat,
    #[error(
        "cannot publish a port of a guest on a bridge, which has an address of its own; connect to \
         that, or use --net nat"
    )]
    PublishOnBridge,
    #[error("cannot publish {0} twice; give each of the host's ports to one --publish")]
    PublishedTwice(Port),
    #[error("cannot publish {0} ports; a guest can have {MOST_PORTS}, so use --net bridge=NAME")]
    TooManyPorts(usize),
    #[error(
        "cannot publish {0}: that port is in use; choose another, or see who has it with \
         `ss -tuanp sport = :{port}`", port = .0.address.port()
    )]
    PortInUse(Port),
    #[error(
        "cannot publish on {0}: the host has no such address; use one from `ip address`, or none"
    )]
    ForeignAddress(Ipv4Addr),
    #[error("cannot publish {0}: {1}")]
    Port(Port, #[source] io::Error),
    #[error(
        "cannot join the bridge {0:?}: there is none by that name; `ip link show type bridge` \
         lists them"
    )]
    UnknownBridge(String),
    #[error(
        "cannot join {0:?}: that interface is not a bridge; make it a port of one, or use --net nat"
    )]
    NotABridge(String),
    #[error(
        "cannot choose a subnet for --net nat: the host has routes to every private one; remove a \
         route, or use --net bridge=NAME"
    )]
    NoSubnet,
    #[error("cannot set up the network: {0}")]
    Tool(#[from] ToolError),
    #[error("cannot load {0}: {1}; use a host kernel with CONFIG_TUN and CONFIG_VHOST_NET")]
    Module(&'static str, String),
    #[error("cannot run {0:?}: {1}; build or install cokern again")]
    Spawn(PathBuf, #[source] io::Error),
    /// Another error of this type, as the keeper told it.
    #[error("{0}")]
    Keeper(String),
    #[error(
        "cannot read {0:?}: it has version {1}, and this cokern knows {VERSION}; stop the guests \
         that have a network with the cokern that started them"
    )]
    Version(PathBuf, u32),
    #[error("cannot use {0:?}: {1}")]
    File(PathBuf, #[source] io::Error),
    #[error("cannot set up the network device: {0}")]
    Device(#[from] cokern_devices::DeviceError),
    #[error("cannot {0}: {1}")]
    Io(&'static str, #[source] io::Error),
}

pub fn failed<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |cause| Error::Io(action, cause.into())
}
