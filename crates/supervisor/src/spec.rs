//! What `cokern run` asks a supervisor for.

use std::ffi::OsString;
use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use cokern_boot::ExtraArguments;
use cokern_disks::Disk;
use cokern_kernels::{Config, Kernel, Prefix};
use cokern_placement::{CpuList, CpuRequest};
use cokern_protocol::Command;
use serde::{Deserialize, Serialize};

use crate::error::LaunchError;
use crate::region::RegionUse;
use crate::served::ServedDisk;
use crate::volume::Volume;
use crate::{Drivers, Name, Policy, Process, Recipe, System, payload};

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Linux(Box<Spec>),
    Payload(Box<payload::Spec>),
}

impl Order {
    pub fn basics(&self) -> &Basics {
        match self {
            Self::Linux(spec) => &spec.basics,
            Self::Payload(spec) => &spec.basics,
        }
    }

    pub fn basics_mut(&mut self) -> &mut Basics {
        match self {
            Self::Linux(spec) => &mut spec.basics,
            Self::Payload(spec) => &mut spec.basics,
        }
    }

    /// Before a restart: its kernel may have been rebuilt or upgraded in place.
    pub(crate) fn renew(&mut self) -> Result<(), LaunchError> {
        if let Self::Linux(spec) = self {
            let (image, modules) = (spec.kernel.image.as_os_str(), spec.given_modules.as_deref());
            spec.kernel = Kernel::find(Path::new("/"), Some(image), modules.map(Path::new))?;
            let (config, prefix) = (Config::of(&spec.kernel)?, Prefix::of_running_program()?);
            spec.drivers = Drivers::find(spec, &config, &prefix)?;
        }
        Ok(())
    }
}

/// What is asked for a guest of either kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Basics {
    pub name: Name,
    pub cpus: CpuRequest,
    pub split_cores: bool,
    pub memory: u64,
    pub node: Option<u32>,
    pub backend_cpus: Option<CpuList>,
    pub regions: Vec<RegionUse>,
    pub guard: bool,
    pub boot_timeout: Duration,
    pub detach: bool,
    /// The `cokern run` that asks.
    pub owner: Process,
    pub restart: Policy,
    /// Only a detached guest has one.
    pub recipe: Option<Recipe>,
    /// The supervisor that has ended, and whose record and log this one carries on.
    pub predecessor: Option<Process>,
}

/// A Linux guest. Paths are absolute. They are `OsString`s because serde takes only UTF-8 in a
/// `PathBuf`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spec {
    pub basics: Basics,
    pub kernel: Kernel,
    pub given_modules: Option<OsString>,
    /// A dry run needs none.
    pub drivers: Drivers,
    pub append: ExtraArguments,
    pub system: System,
    pub disks: Vec<Disk>,
    pub served_disks: Vec<ServedDisk>,
    /// Sorted, with no repeats.
    pub pci: Vec<cokern_pci::Address>,
    pub volumes: Vec<Volume>,
    /// With the guests that serve it. Sorted, with no repeats.
    pub links: Vec<Name>,
    pub router: Option<Name>,
    pub network: cokern_net::Options,
    /// What every command in the guest inherits.
    pub env: Vec<(OsString, OsString)>,
    pub dir: OsString,
    pub user: Option<String>,
    pub follows_clock: bool,
    pub keep_crashed: bool,
    /// Without one, the guest idles or runs its own init.
    pub command: Option<Command>,
}

impl Deref for Spec {
    type Target = Basics;

    fn deref(&self) -> &Basics {
        &self.basics
    }
}

impl Spec {
    /// Whether `cokern run` shows the console, in place of a command, until the guest ends.
    pub fn runs_on_console(&self) -> bool {
        !self.detach && self.command.is_none()
    }

    /// Whether it cannot start without that guest. One that restarts does without its other peers,
    /// which link to it when they come back.
    pub fn is_served_by(&self, peer: &Name) -> bool {
        self.router.as_ref() == Some(peer) || self.served_disks.iter().any(|it| it.server == *peer)
    }

    /// Whether cutting its shutdown short would lose anything.
    pub(crate) fn needs_time_to_stop(&self) -> bool {
        // A PCI function may be a disk.
        self.system.has_own_init()
            || self.disks.iter().any(|disk| !disk.is_read_only())
            || self.served_disks.iter().any(|disk| !disk.is_read_only())
            || !self.pci.is_empty()
    }
}
