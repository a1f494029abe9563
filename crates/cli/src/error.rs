//! Why a command failed.

use std::fmt::Display;
use std::io::{self, Write};

use cokern_placement::format_size;
use cokern_supervisor::region::{self, RegionName};
use cokern_supervisor::{Ending, FAILED, KILLED, Name, RegistryError};

const USAGE: u8 = 2;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot manage guests as this user: that needs root; use sudo, or try cokern with no privilege in `cokern lab`"
    )]
    NotRoot,
    #[error(
        "cannot name a guest with --net nat {0}: that name means another machine there; choose another"
    )]
    ReservedName(Name),
    #[error("cannot obey both --cpus {0} and --cpuset-cpus {1}; pass only one of them")]
    CpusDisagree(u32, cokern_placement::CpuList),
    #[error("guest {0} is not running ({reason}); start it again with `cokern restart {0}`, or another with `cokern run`", reason = .1.reason)]
    NotRunning(Name, Ending),
    #[error("guest {0} is waiting to restart ({reason}); see `cokern logs {0}`, and try again", reason = .1.reason)]
    Restarting(Name, Ending),
    #[error(
        "cannot restart guest {0}: it runs in the foreground, and ends with its `cokern run`; start it with -d"
    )]
    Foreground(Name),
    #[error("cannot dump guest {0}: {1}")]
    Dump(Name, String),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Conflict(String),
    /// In a file, at this place.
    #[error("{0}: {1}")]
    At(String, #[source] Box<Error>),
    #[error("cannot remove guest {0}: it is running; stop it first, or pass -f")]
    StillRunning(Name),
    #[error(
        "the console of guest {0} has closed: it was reset, or has too many clients; attach again"
    )]
    ConsoleClosed(Name),
    #[error(
        "cannot create region {0} of {size}: the host can spare {spare}; ask for less, or stop a guest or a program",
        size = format_size(*.1), spare = format_size(*.2)
    )]
    RegionTooLarge(RegionName, u64, u64),
    #[error("cannot remove region {0}: a running guest has it; first run `cokern stop {1}`")]
    RegionGiven(RegionName, String),
    #[error(
        "cannot use --guard without --root: by default a guest can read all of the host's files; pass --root DIR or --root disk, or --root host to allow that"
    )]
    GuardNeedsRoot,
    #[error(
        "cannot ask guest {0}: its supervisor does not answer; if that is suspended, run `kill -CONT {1}`"
    )]
    NoAnswer(Name, u32),
    #[error("cannot use {0} with --payload: {1}")]
    NeedsLinux(&'static str, &'static str),
    #[error(
        "cannot {1} guest {0}: it is a payload, with no Linux; read its log with `cokern logs {0}`, or talk to it through a --shm region"
    )]
    IsPayload(Name, &'static str),
    #[error("{0}")]
    Launch(String),
    #[error("cannot run a command in guest {0}: {1}")]
    Refused(Name, String),
    #[error("guest {0} {state}: {reason}", state = .1.state.as_str(), reason = .1.reason)]
    Ended(Name, Ending),
    /// Under its `cokern run`, which takes its status.
    #[error("guest {0} {state}: {reason}{hint}", state = .1.state.as_str(), reason = .1.reason, hint = dump_hint(.0, .1))]
    CutShort(Name, Ending),
    #[error(transparent)]
    Image(#[from] cokern_images::Error),
    #[error("cannot {0}: {1}")]
    Io(&'static str, #[source] io::Error),
    #[error("cannot write the output: {0}")]
    Output(#[source] io::Error),
    #[error(transparent)]
    Append(#[from] cokern_boot::ArgumentError),
    #[error(transparent)]
    System(#[from] cokern_supervisor::SystemError),
    #[error(transparent)]
    Disk(#[from] cokern_disks::Error),
    #[error(transparent)]
    Network(#[from] cokern_net::Error),
    #[error(transparent)]
    Pci(#[from] cokern_pci::Error),
    #[error(transparent)]
    Served(#[from] cokern_supervisor::served::Error),
    #[error("cannot use --net via=: {0}")]
    Router(#[source] cokern_supervisor::NameError),
    #[error(transparent)]
    Volume(#[from] cokern_supervisor::volume::VolumeError),
    #[error(transparent)]
    Region(#[from] cokern_host::RegionError),
    #[error(transparent)]
    RegionUse(#[from] region::Error),
    #[error(transparent)]
    Read(#[from] cokern_placement::ReadError),
    #[error(transparent)]
    Link(#[from] cokern_supervisor::LinkError),
    #[error(transparent)]
    Kernel(#[from] cokern_kernels::Error),
    #[error(transparent)]
    Lab(#[from] cokern_lab::Error),
    #[error(transparent)]
    Module(#[from] cokern_host::ModuleError),
    #[error(transparent)]
    NoGuard(#[from] cokern_host::NoGuard),
    #[error(transparent)]
    Payload(#[from] cokern_supervisor::payload::Error),
    #[error(transparent)]
    Plan(#[from] cokern_supervisor::PlanError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Session(#[from] cokern_protocol::client::Error),
}

fn dump_hint(name: &Name, ending: &Ending) -> String {
    match ending.kept {
        true => {
            format!("; its RAM is kept for `cokern dump {name} FILE`, until `cokern rm {name}`")
        }
        false => String::new(),
    }
}

impl Error {
    pub fn is_unknown_guest(&self) -> bool {
        matches!(self, Self::Registry(RegistryError::Unknown(_)))
    }

    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Ended(
                _,
                Ending {
                    exit_code: KILLED, ..
                },
            ) => KILLED,
            Self::CutShort(_, ending) if ending.exit_code != 0 => ending.exit_code,
            Self::Usage(_) => USAGE,
            Self::At(_, error) if matches!(**error, Self::Usage(_)) => USAGE,
            _ => FAILED,
        }
    }
}

/// For `map_err`.
pub fn failed<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |cause| Error::Io(action, cause.into())
}

/// As `println!`, but a closed pipe is an error and not a panic.
pub fn print(text: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(Error::Output)
}

pub fn report(error: &impl Display) {
    let _ = writeln!(io::stderr(), "cokern: {error}");
}
