//! The options of `cokern run`, and the order that they make.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{OsStringValueParser, PathBufValueParser, TypedValueParser};
use cokern_boot::ExtraArguments;
use cokern_images::{Defaults, Image};
use cokern_kernels::Kernel;
use cokern_placement::{CpuList, CpuRequest, parse_size};
use cokern_protocol::Command;
use cokern_supervisor::region::{self, RegionUse};
use cokern_supervisor::served::AnyDisk;
use cokern_supervisor::volume::Volume;
use cokern_supervisor::{
    Basics, Drivers, Name, Order, Policy, Process, Recipe, Root, Spec, System, payload,
};

use crate::error::{Error, Result, failed};
use crate::session::SessionOptions;
use crate::values;

const LINUX_MEMORY: u64 = 512 << 20;
const PAYLOAD_MEMORY: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Clock {
    Host,
    Own,
}

#[derive(clap::Args)]
pub struct Options {
    /// Leave it running; print its name and return once exec would work
    #[arg(short, long)]
    pub detach: bool,
    /// Changes nothing: a foreground guest is always removed
    #[arg(long, hide = true, conflicts_with = "detach")]
    rm: bool,
    /// Its name, which is also its host name [default: a random one]
    #[arg(long)]
    pub name: Option<Name>,
    #[command(flatten)]
    pub session: SessionOptions,
    /// An installed release or a unique prefix of one, a bzImage, or a build tree [default: the host's own]
    #[arg(long, value_name = "RELEASE|PATH")]
    kernel: Option<OsString>,
    /// That kernel's lib/modules/RELEASE, where PATH is a loose file
    #[arg(long, value_name = "DIR")]
    modules: Option<PathBuf>,
    /// How many CPUs, rounded up to whole cores [default: 1]
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true, value_parser = values::cpu_count)]
    cpus: Option<u32>,
    /// Which CPUs, by Linux's numbers, such as 4-7,12
    #[arg(long, visible_alias = "cpuset", value_name = "LIST")]
    cpuset_cpus: Option<CpuList>,
    /// Allow taking one thread of an SMT core
    #[arg(long)]
    split_cores: bool,
    /// How much RAM; 2G, 2g, 2GB, 2GiB and 1.5G are powers of 1024 [default: 512M, or 16M for a payload]
    #[arg(short, long, value_name = "SIZE", allow_hyphen_values = true, value_parser = parse_size)]
    memory: Option<u64>,
    /// The NUMA node that its RAM comes from, and its --cpus
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    node: Option<u32>,
    /// Run the host's threads that serve it on these CPUs, which are then not lent
    #[arg(long, value_name = "LIST", value_parser = values::host_cpus)]
    backend_cpus: Option<CpuList>,
    /// Whether its clock follows the host's, or is only set at boot [default: host]
    #[arg(long, value_enum)]
    clock: Option<Clock>,
    /// More kernel arguments; refused where they undo a safety one
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    append: Vec<String>,
    /// Stop the guest, and show its log, if it is not up by then
    #[arg(long, value_name = "SECONDS", default_value = "120", env = "COKERN_BOOT_TIMEOUT", allow_negative_numbers = true, value_parser = values::positive_seconds)]
    boot_timeout: Duration,
    /// Its files: the host's, a folder's or a container image's, under a throw-away layer, or the first --disk's [default: host]
    #[arg(long, value_name = "host|DIR|disk|oci:LAYOUT[:TAG]")]
    root: Option<PathBuf>,
    /// The program that COMMAND is passed to, in place of the image's; '' for none
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<OsString>,
    /// Hand over to this program of the root's, such as /sbin/init
    #[arg(long, value_name = "PATH", value_parser = PathBufValueParser::new().try_map(values::absolute_path))]
    init: Option<PathBuf>,
    /// Load the drivers, then hand over to this initramfs's /init
    #[arg(long, value_name = "FILE")]
    initrd: Option<PathBuf>,
    /// An image or a block device, as /dev/vda, /dev/vdb and so on; or another guest's, as /dev/disk/cokern/GUEST-0 and so on
    #[arg(long = "disk", value_name = "[@GUEST:]PATH[,ro][,format=raw|qcow2]", value_parser = OsStringValueParser::new().try_map(AnyDisk::parse))]
    disks: Vec<AnyDisk>,
    /// A PCI function for its own driver to run, such as 0000:03:00.0 or 03:00.0
    #[arg(long, value_name = "BDF")]
    pci: Vec<cokern_pci::Address>,
    /// Share a folder of the host's
    #[arg(short, long = "volume", value_name = "HOST:GUEST[:ro]", value_parser = OsStringValueParser::new().try_map(Volume::parse))]
    volumes: Vec<Volume>,
    /// A region from `cokern shm create`, as /dev/cokern/REGION
    #[arg(long = "shm", value_name = "REGION[:ro]")]
    regions: Vec<RegionUse>,
    /// A direct link to a running guest; each then resolves the other as NAME.link
    #[arg(long = "link", value_name = "GUEST")]
    links: Vec<Name>,
    #[command(flatten)]
    network: cokern_net::Options,
    /// A bare-metal program to run in place of Linux; COMMAND is its arguments
    #[arg(long, value_name = "ELF")]
    payload: Option<PathBuf>,
    /// Confine it in hardware to what it is given; needs --root, and AMD's SVM
    #[arg(long)]
    guard: bool,
    /// When to start it again by itself; needs -d
    #[arg(long, value_name = "no|on-failure[:MOST]|always", default_value = "no")]
    restart: Policy,
    /// If it crashes, keep its RAM for `cokern dump`, until `cokern rm`
    #[arg(long)]
    keep_crashed: bool,
    /// Print the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// What to run [default: the image's command, or else a shell; nothing with -d or an init]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Options {
    /// The guests that it asks for a link to.
    pub fn links(&self) -> &[Name] {
        &self.links
    }

    /// The guests whose disks or NIC it uses.
    pub fn servers(&self) -> Result<Vec<Name>> {
        let of_disks = self.disks.iter().filter_map(AnyDisk::server).cloned();
        Ok(of_disks.chain(self.router()?).collect())
    }

    fn router(&self) -> Result<Option<Name>> {
        (self.network.router().map(str::parse).transpose()).map_err(Error::Router)
    }

    /// This is slow where an image has to be unpacked.
    pub fn into_order(mut self, recipe: Option<Recipe>) -> Result<Order> {
        if self.restart != Policy::No && !self.detach {
            let why = "cannot use --restart in the foreground, where a guest ends with its `cokern run`; add -d";
            return Err(Error::Usage(why.into()));
        }
        let Some(path) = self.payload.take() else {
            return Ok(Order::Linux(self.into_spec(recipe)?.into()));
        };
        self.refuse_what_needs_linux()?;
        let path = std::path::absolute(path).map_err(failed("find the payload"))?;
        Ok(Order::Payload(Box::new(payload::Spec {
            basics: self.basics(PAYLOAD_MEMORY, recipe)?,
            path: path.into(),
            arguments: self.command,
        })))
    }

    fn basics(&self, usual_memory: u64, recipe: Option<Recipe>) -> Result<Basics> {
        let cpus = match (self.cpuset_cpus.clone(), self.cpus) {
            (Some(list), Some(count)) if list.len() != count as usize => {
                return Err(Error::CpusDisagree(count, list));
            }
            (Some(list), _) => CpuRequest::List(list),
            (None, count) => CpuRequest::Count(count.unwrap_or(1)),
        };
        Ok(Basics {
            name: (self.name.clone())
                .map_or_else(Name::random, Ok)
                .map_err(failed("make up a name"))?,
            cpus,
            split_cores: self.split_cores,
            memory: self.memory.unwrap_or(usual_memory),
            node: self.node,
            backend_cpus: self.backend_cpus.clone(),
            regions: region::tidy(self.regions.clone())?,
            guard: self.guard,
            boot_timeout: self.boot_timeout,
            detach: self.detach,
            owner: Process::with_id(std::process::id()).map_err(failed("read /proc"))?,
            restart: self.restart,
            recipe,
            predecessor: None,
        })
    }

    fn refuse_what_needs_linux(&self) -> Result<()> {
        const KERNEL: &str = "a payload runs in place of Linux; leave one of them out";
        const PROCESS: &str =
            "a payload has no input, terminal or environment; pass arguments after --";
        const DEVICES: &str = "a payload has no files or network; share a region with --shm";
        const DRIVERS: &str = "a payload has no PCI bus; give the device to a Linux guest";
        let given = [
            ("--kernel", self.kernel.is_some(), KERNEL),
            ("--modules", self.modules.is_some(), KERNEL),
            ("--append", !self.append.is_empty(), KERNEL),
            ("--init", self.init.is_some(), KERNEL),
            ("--initrd", self.initrd.is_some(), KERNEL),
            ("--clock", self.clock.is_some(), KERNEL),
            ("--keep-crashed", self.keep_crashed, KERNEL),
            ("--entrypoint", self.entrypoint.is_some(), PROCESS),
            ("--user", self.session.user.is_some(), PROCESS),
            ("--interactive", self.session.interactive, PROCESS),
            ("--tty", self.session.tty, PROCESS),
            ("--env", !self.session.env.is_empty(), PROCESS),
            ("--workdir", self.session.workdir.is_some(), DEVICES),
            ("--root", self.root.is_some(), DEVICES),
            ("--disk", !self.disks.is_empty(), DEVICES),
            ("--pci", !self.pci.is_empty(), DRIVERS),
            ("--volume", !self.volumes.is_empty(), DEVICES),
            ("--link", !self.links.is_empty(), DEVICES),
            ("--net", self.network.is_wanted(), DEVICES),
            ("--publish", !self.network.published().is_empty(), DEVICES),
        ];
        match given.into_iter().find(|(_, is_given, _)| *is_given) {
            Some((option, _, why)) => Err(Error::NeedsLinux(option, why)),
            None => Ok(()),
        }
    }

    fn find_root(&mut self) -> Result<Option<Root>> {
        let reference = match self.root.take() {
            Some(root) if cokern_images::is_reference(root.as_os_str()) => root.into_os_string(),
            other => {
                self.inherit(&Defaults::default());
                return Ok(other.map(Root::find).transpose()?);
            }
        };
        let image = Image::inspect(&reference)?;
        self.inherit(image.defaults());
        let folder = (!self.dry_run)
            .then(|| image.unpack())
            .transpose()?
            .map(Into::into);
        Ok(Some(Root::Image { reference, folder }))
    }

    /// As Docker does it. An init takes the place of the image's programs, and of its user.
    fn inherit(&mut self, image: &Defaults) {
        let session = &mut self.session;
        let variables = image
            .env
            .iter()
            .map(|(key, value)| (key.into(), Some(value.into())));
        session.env.splice(..0, variables);
        session.workdir = session.workdir.take().or_else(|| image.dir.clone());
        let is_application = self.init.is_none() && self.initrd.is_none();
        if is_application {
            session.user = session.user.take().or_else(|| image.user.clone());
        }
        let words = |words: &[String]| words.iter().map(OsString::from).collect::<Vec<_>>();
        let entrypoint = match self.entrypoint.take() {
            Some(program) => Vec::from_iter(Some(program).filter(|it| !it.is_empty())),
            None if !is_application => Vec::new(),
            None => {
                if self.command.is_empty() {
                    self.command = words(&image.command);
                }
                words(&image.entrypoint)
            }
        };
        self.command.splice(..0, entrypoint);
    }

    fn into_spec(mut self, recipe: Option<Recipe>) -> Result<Spec> {
        let basics = self.basics(LINUX_MEMORY, recipe)?;
        if self.guard && self.root.is_none() && self.initrd.is_none() {
            return Err(Error::GuardNeedsRoot);
        }
        let append = self.append.join(" ").parse::<ExtraArguments>()?;
        let kernel = Kernel::find(
            Path::new("/"),
            self.kernel.as_deref(),
            self.modules.as_deref(),
        )?;
        let given_modules = self.modules.as_deref().map(std::path::absolute).transpose();
        let (root, router) = (self.find_root()?, self.router()?);
        self.links.extend(self.servers()?);
        self.links.sort();
        self.links.dedup();
        let system = System::find(root, self.init, self.initrd)?;
        let (disks, served_disks) = AnyDisk::divide(self.disks, system.has_root_on_disk())?;
        self.pci.sort();
        self.pci.dedup();
        let idle = (self.detach || system.has_own_init()) && self.command.is_empty();
        if self.command.is_empty() {
            // A shell is no use without its input.
            self.session.interactive = true;
            self.session.tty |= io::stdin().is_terminal() && io::stdout().is_terminal();
        }
        let mut command = Command {
            main: true,
            ..self.session.into_command(self.command)
        };
        Ok(Spec {
            basics,
            append,
            kernel,
            given_modules: given_modules
                .map_err(failed("find the modules"))?
                .map(Into::into),
            drivers: Drivers::default(),
            system,
            disks,
            served_disks,
            pci: self.pci,
            router,
            volumes: self.volumes,
            links: self.links,
            network: self.network,
            env: std::mem::take(&mut command.env),
            dir: command.dir.take().map_or_else(|| "/".into(), Into::into),
            user: command.user.take(),
            follows_clock: self.clock != Some(Clock::Own),
            keep_crashed: self.keep_crashed,
            command: (!idle).then_some(command),
        })
    }
}
