//! What is stored about a guest, as `state.json`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::net::Ipv4Addr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cokern_host::Exits;
use cokern_placement::{CpuList, Place};
use serde::{Deserialize, Serialize};

use crate::{Ending, Name, Order, Policy, Process, Root, Spec, State};

pub const VERSION: u32 = 1;
/// systemd gives each service 90 s.
pub const LONG_GRACE: Duration = Duration::from_secs(120);

/// How long a guest that has begun to shut down has, to stop services and write its disks out.
pub const SHUTDOWN_TIME: Duration = Duration::from_secs(900);

fn usual_grace() -> Duration {
    Duration::from_secs(10)
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub start: u64,
    pub size: u64,
}

/// For people, like a record's command.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attachments {
    pub disks: Vec<String>,
    pub volumes: Vec<String>,
    pub ports: Vec<String>,
    #[serde(default)]
    pub regions: Vec<String>,
    /// The guests to which it has a link now.
    #[serde(default)]
    pub links: Vec<String>,
    #[serde(default)]
    pub pci: Vec<String>,
}

fn texts(values: &[impl ToString]) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

/// Only its supervisor writes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub name: Name,
    /// Seconds since 1970.
    pub created: u64,
    pub kernel: String,
    /// For people: bytes that are not UTF-8 are replaced.
    pub command: Vec<String>,
    pub cpus: CpuList,
    pub memory: u64,
    pub extents: Vec<Extent>,
    #[serde(default)]
    pub places: BTreeMap<u32, Place>,
    /// Its RAM on each of the host's nodes.
    #[serde(default)]
    pub nodes: BTreeMap<u32, u64>,
    #[serde(default)]
    pub backend_cpus: CpuList,
    /// For people.
    #[serde(default)]
    pub image: Option<String>,
    pub cid: Option<u32>,
    #[serde(default)]
    pub address: Option<Ipv4Addr>,
    /// Its own `--link`s.
    #[serde(default)]
    pub wanted_links: Vec<Name>,
    /// Set once it can take links.
    #[serde(default)]
    pub link_address: Option<Ipv4Addr>,
    /// The one that it had before it restarted.
    #[serde(default)]
    pub old_link_address: Option<Ipv4Addr>,
    /// The guest through which it goes out.
    #[serde(default)]
    pub via: Option<Name>,
    /// Whether others can go out through it.
    #[serde(default)]
    pub can_route: bool,
    /// What it runs in place of a kernel.
    #[serde(default)]
    pub payload: Option<String>,
    #[serde(default)]
    pub guard: bool,
    /// Filled in as it ends.
    #[serde(default)]
    pub guard_exits: Exits,
    #[serde(default)]
    pub attachments: Attachments,
    /// How long it has to stop, unless `cokern stop` says otherwise. SIGTERM to its supervisor,
    /// as at the host's shutdown, gives it as long.
    #[serde(default = "usual_grace")]
    pub grace: Duration,
    pub supervisor: Process,
    /// The `cokern run` that the guest must not outlive, until it detaches.
    pub owner: Option<Process>,
    pub ending: Option<Ending>,
    #[serde(default)]
    pub told_to_end: bool,
    #[serde(default)]
    pub restart: Policy,
    #[serde(default)]
    pub restarts: u32,
    /// From the end of one run to the start of the next.
    #[serde(default)]
    pub restarting: bool,
    /// That of the run before this one.
    #[serde(default)]
    pub last_ending: Option<Ending>,
}

impl Record {
    /// With nothing lent, and this process as its supervisor.
    fn blank(name: Name, command: &[OsString]) -> io::Result<Self> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        Ok(Self {
            version: VERSION,
            name,
            created: now.unwrap_or_default().as_secs(),
            kernel: String::new(),
            command: (command.iter().map(|it| it.to_string_lossy().into())).collect(),
            cpus: CpuList::default(),
            memory: 0,
            extents: Vec::new(),
            places: BTreeMap::new(),
            nodes: BTreeMap::new(),
            backend_cpus: CpuList::default(),
            image: None,
            cid: None,
            address: None,
            wanted_links: Vec::new(),
            link_address: None,
            old_link_address: None,
            via: None,
            can_route: false,
            payload: None,
            guard: false,
            guard_exits: Exits::new(),
            attachments: Attachments::default(),
            grace: usual_grace(),
            supervisor: Process::with_id(std::process::id())?,
            owner: None,
            ending: None,
            told_to_end: false,
            restart: Policy::No,
            restarts: 0,
            restarting: false,
            last_ending: None,
        })
    }

    pub(crate) fn new(order: &Order) -> io::Result<Self> {
        let basics = order.basics();
        let mut record = match order {
            Order::Linux(spec) => Self::of_linux(spec)?,
            Order::Payload(spec) => Self {
                kernel: "payload".into(),
                payload: Some(spec.path.to_string_lossy().into()),
                ..Self::blank(basics.name.clone(), &spec.arguments)?
            },
        };
        (record.memory, record.guard) = (basics.memory, basics.guard);
        (record.owner, record.restart) = (Some(basics.owner), basics.restart);
        record.backend_cpus = basics.backend_cpus.clone().unwrap_or_default();
        record.attachments.regions = texts(&basics.regions);
        Ok(record)
    }

    /// Again at each restart, as the kernel may have been rebuilt in place.
    pub(crate) fn note_kernel(&mut self, spec: &Spec) {
        self.kernel = spec.kernel.release.clone();
        self.can_route = spec.drivers.router.is_some();
    }

    fn of_linux(spec: &Spec) -> io::Result<Self> {
        let command = (spec.command.as_ref()).map_or(&[][..], |command| &command.args);
        let mut record = Self::blank(spec.name.clone(), command)?;
        (record.wanted_links, record.via) = (spec.links.clone(), spec.router.clone());
        record.note_kernel(spec);
        record.attachments = Attachments {
            disks: [texts(&spec.disks), texts(&spec.served_disks)].concat(),
            volumes: texts(&spec.volumes),
            ports: spec.network.published(),
            pci: texts(&spec.pci),
            ..Attachments::default()
        };
        if let Some(Root::Image { reference, .. }) = &spec.system.root {
            record.image = Some(reference.to_string_lossy().into());
        }
        if spec.system.has_own_init() {
            record.grace = LONG_GRACE;
        }
        Ok(record)
    }

    /// It stays whatever becomes of the command that restarts it.
    pub(crate) fn succeed(&mut self, old: Self) {
        (self.created, self.restarts, self.owner) = (old.created, old.restarts + 1, None);
        (self.address, self.last_ending) = (old.address, old.ending);
        self.old_link_address = old.link_address.or(old.old_link_address);
    }

    pub(crate) fn await_restart(&mut self, ending: Ending) {
        (self.restarting, self.last_ending, self.cid) = (true, Some(ending), None);
        self.old_link_address = self.link_address.take().or(self.old_link_address);
        self.attachments.links.clear();
        self.extents.clear();
        self.nodes.clear();
    }

    /// Whether it has crashed, and its RAM is still lent.
    pub fn is_kept(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending.kept)
    }

    pub fn state(&self) -> State {
        self.ending
            .as_ref()
            .map_or(State::Running, |ending| ending.state)
    }

    /// Whether its supervisor is on its way out, though it may not know yet.
    pub(crate) fn is_ending(&self) -> bool {
        (self.ending.is_some() && !self.is_kept())
            || self.supervisor.is_doomed()
            || self.is_abandoned()
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.owner.is_some_and(Process::is_doomed)
    }
}

#[cfg(test)]
impl Record {
    /// A detached guest that this process supervises.
    pub(crate) fn sample(name: &str) -> Self {
        Self::blank(name.parse().unwrap(), &[]).unwrap()
    }
}
