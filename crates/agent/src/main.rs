//! The first process of a guest and of the lab: sets the machine up, then runs commands in it.
//!
//! Every thread here sleeps until it has work.

// Rust's own start-up aborts when there is neither a console nor a /dev/null, as here at first.
#![cfg_attr(not(test), no_main)]

mod children;
mod clock;
mod console;
mod disk;
mod early;
mod failure;
mod guest;
mod init;
mod launch;
mod modules;
mod mounts;
mod names;
mod nbd;
mod network;
mod power;
mod root;
mod serial;
mod session;
mod systemd;
mod user;

use std::convert::Infallible;
use std::ffi::c_int;

use cokern_protocol::{
    Channel, DRIVERS_FOLDER, Interface, PCI_DRIVERS_FOLDER, ROUTER_FOLDER, Root,
};

use failure::{Context, Failure};
use modules::Modules;

fn run() -> Result<Infallible, Failure> {
    early::open_standard_streams()?;
    early::allow_many_files()?;
    let config = early::read_config()?;
    Modules::take(DRIVERS_FOLDER)?.load()?;
    let pci_drivers = Modules::take(PCI_DRIVERS_FOLDER)?;
    let router = network::Router::new(Modules::take(ROUTER_FOLDER)?);
    let layers = root::switch(&config.root)?;
    // An initramfs's init expects to mount them itself.
    let bare = config.root == Root::Initramfs;
    if !bare {
        mounts::mount_kernel_file_systems()?;
    }
    for mount in &config.mounts {
        mounts::apply(mount, layers.as_ref())?;
    }
    pci_drivers.load_drivers()?;
    names::set_up(&config.hostname)?;
    if let Some(text) = network::set_up(config.interface.as_ref())?.resolv_conf() {
        names::set_resolv_conf(&text)?;
    }
    launch::set_defaults(config.env.clone(), config.dir, config.user);

    let init = (config.init)
        .map(|program| {
            let is_set_up = matches!(config.interface, Some(Interface::Static { .. }));
            (systemd::prepare(is_set_up).and_then(|()| nbd::import::tell_udev(&config.imports)))
                .context("write in /run", failure::MORE_MEMORY)?;
            init::split_off(&program, config.env, !bare)
        })
        .transpose()?;
    children::start_reaper().context("start a thread", failure::MORE_MEMORY)?;
    match config.channel {
        Channel::Vsock { token, host_port } => {
            let duties = guest::Duties {
                interface: config.interface,
                imports: config.imports,
                router,
                init,
                follows_clock: config.follows_clock,
            };
            guest::serve(token, host_port, duties)
        }
        Channel::Serial { port_name } => serial::serve(&port_name),
    }
}

// SAFETY: with `no_main`, nothing else defines this symbol.
#[cfg_attr(not(test), unsafe(export_name = "main"))]
#[cfg_attr(test, expect(dead_code, reason = "the test harness has its own entry"))]
extern "C" fn entry() -> c_int {
    if !rustix::process::getpid().is_init() {
        eprintln!(
            "cokern-agent runs only as a machine's first process; use `cokern run` or `cokern lab`"
        );
        return 2;
    }
    std::panic::set_hook(Box::new(|panic| {
        failure::report(&format_args!("{panic}; this is a bug in cokern"));
    }));
    let Err(failure) = run();
    failure::report(&failure);
    1
}
