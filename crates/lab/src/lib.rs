//! `cokern lab`: runs a command in an emulated machine that sees this one's files.
//!
//! `plan` turns the options into QEMU's arguments and `files` into the agent's mounts; `machine`
//! runs it all, while `console` watches the kernel.

mod console;
mod files;
mod helper;
mod image;
mod machine;
mod options;
mod plan;
mod share;
mod tsc;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::{env, process};

use cokern_kernels::{Initramfs, Kernel, Prefix};
use cokern_protocol::{
    BootConfig, CONFIG_PATH, Channel, Command, DEFAULT_PATH, DRIVERS_FOLDER, ROOT_TAG, Root,
    WindowSize,
};

use machine::{Boot, Machine, QEMU};
pub use options::{Apic, Firmware, Options, Vendor};
use plan::{Plan, QemuVersion, SESSION_PORT};
use share::Share;

const MODULES: &[&str] = &["virtio_pci", "virtio_console", "virtiofs", "overlay"];

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {QEMU}: {0}; install Debian's qemu-system-x86")]
    NoQemu(#[source] io::Error),
    #[error("cannot find the current folder: {0}; change to one that exists")]
    NoFolder(#[source] io::Error),
    #[error("cannot hold the lab's kernel and initramfs in memory: {0}")]
    MemoryFile(#[source] io::Error),
    #[error(transparent)]
    Kernels(#[from] cokern_kernels::Error),
    #[error(transparent)]
    Plan(#[from] plan::Error),
    #[error(transparent)]
    Files(#[from] files::Error),
    #[error(transparent)]
    Machine(#[from] machine::Error),
}

/// Returns the command's exit status. Any error, a warning of the lab's kernel included, stands
/// for status 125.
pub fn run(options: Options) -> Result<u8> {
    let tsc = tsc::Reading::now();
    let plan = Plan::new(&options, qemu_version().map_err(Error::NoQemu)?)?;
    let prefix = Prefix::of_running_program()?;
    let folder = env::current_dir().map_err(Error::NoFolder)?;
    let kernel = Kernel::find(&prefix.lab_root(), Some(&options.kernel), None)?;

    let config = BootConfig {
        hostname: "lab".into(),
        channel: Channel::Serial {
            port_name: SESSION_PORT.into(),
        },
        root: Root::Share,
        init: None,
        mounts: files::mounts(&prefix.lab_root(), &folder)?,
        interface: None,
        imports: Vec::new(),
        env: variables(&options, &prefix),
        dir: folder.clone(),
        user: None,
        follows_clock: false,
    };
    let mut initramfs = Initramfs::with_agent(&prefix.libexec("cokern-agent"), "/init")?;
    initramfs.add_modules(DRIVERS_FOLDER, &kernel.module_files(MODULES)?)?;
    initramfs.add_file(CONFIG_PATH, &config.encode());
    let boot = Boot {
        initramfs: image::memory_file(&initramfs.finish())?,
        unpacked: if plan.can_skip_unpacker() {
            image::unpacked(&kernel)?
        } else {
            None
        },
        image: kernel.image,
        tsc_khz: tsc.khz_since(),
    };

    let shares = [
        Share {
            tag: ROOT_TAG,
            directory: Path::new("/"),
            read_only: true,
        },
        Share {
            tag: files::FOLDER_TAG,
            directory: &folder,
            read_only: false,
        },
    ];
    let command = command(&options);
    let machine = Machine::start(&plan, boot, &prefix.libexec("virtiofsd"), &shares, command)?;
    Ok(machine.finish(options.timeout)?)
}

fn qemu_version() -> io::Result<QemuVersion> {
    let output = process::Command::new(QEMU).arg("--version").output()?;
    QemuVersion::parse(&String::from_utf8_lossy(&output.stdout))
        .ok_or_else(|| io::Error::other("it prints no version"))
}

fn variables(options: &Options, prefix: &Prefix) -> Vec<(OsString, OsString)> {
    let mut path = OsString::from(prefix.root().join("bin"));
    path.extend([":", DEFAULT_PATH].map(OsString::from));
    let mut env = vec![("PATH".into(), path)];
    if options.icount {
        // The lab's clock leaps whenever all its CPUs wait for a file.
        env.push(("COKERN_BOOT_TIMEOUT".into(), "86400".into()));
    }
    env
}

fn command(options: &Options) -> Command {
    let interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
    Command {
        args: options.command.clone(),
        stdin: true,
        terminal: interactive.then(WindowSize::current),
        main: true,
        ..Command::default()
    }
}
