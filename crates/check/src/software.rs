//! The kernel's build, and the programs that cokern runs.

use std::path::Path;

use cokern_kernels::{Config, Kernel, OwnModule, Prefix, check_own_module};
use which::{which, which_in};

use crate::{Finding, Status, Use};

const HOST_OPTIONS: [&str; 5] = [
    "MODULES",
    "CONTIG_ALLOC",
    "HOTPLUG_CPU",
    "EVENTFD",
    "VHOST_VSOCK",
];
/// A user's PATH may lack them.
const SYSTEM_FOLDERS: &str = "/usr/sbin:/sbin";

pub fn findings(prefix: &Prefix) -> Vec<Finding> {
    let mut findings = match Kernel::running() {
        Ok(kernel) => of_kernel(&kernel, prefix),
        Err(error) => vec![Finding::ok("kernel", Use::Guests, "").missing_if(true, error)],
    };
    findings.extend([
        programs("kmod", Use::Guests, &["modprobe"], "kmod"),
        programs(
            "--net",
            Use::Extras,
            &["ip", "nft"],
            "iproute2 and nftables",
        ),
        programs("qcow2", Use::Extras, &["qemu-storage-daemon"], "qemu-utils"),
        programs(
            "images",
            Use::Extras,
            &["skopeo", "umoci"],
            "skopeo and umoci",
        ),
        programs(
            "lab",
            Use::Extras,
            &["qemu-system-x86_64"],
            "qemu-system-x86",
        )
        .warn_if(
            !prefix.lab_root().is_dir(),
            "the lab's kernels are missing; install cokern-lab",
        ),
    ]);
    findings
}

fn of_kernel(kernel: &Kernel, prefix: &Prefix) -> Vec<Finding> {
    let (release, config) = (&kernel.release, Config::of(kernel).ok());
    let lacks = |name: &str| config.as_ref().is_some_and(|config| !config.has(name));
    let lacking = HOST_OPTIONS.into_iter().filter(|name| lacks(name));
    let lacking = lacking
        .map(|name| format!("CONFIG_{name}"))
        .collect::<Vec<_>>()
        .join(", ");
    let as_guest = Kernel::find(Path::new("/"), None, None)
        .and_then(|kernel| Config::of(&kernel)?.check_for_guest())
        .and_then(|()| check_own_module(prefix, kernel, OwnModule::Guest));
    let buildable = check_own_module(prefix, kernel, OwnModule::Host);
    vec![
        Finding::ok("kernel", Use::Guests, release)
            .missing_if(
                !kernel.is_recent_enough(),
                format_args!("{release} is too old; boot Linux 6.1 or later"),
            )
            .missing_if(
                !lacking.is_empty(),
                format_args!(
                    "{release} lacks {lacking}; boot a distribution's kernel, or build it with that"
                ),
            )
            .warn_if(
                config.is_none(),
                format_args!(
                    "the options of {release} are unknown; put them in /boot/config-{release}"
                ),
            ),
        Finding::ok("headers", Use::Guests, "cokern.ko is built, or can be").unless(
            Status::Missing,
            buildable.err().filter(|_| !cokern_host::is_loaded()),
        ),
        // --kernel can name another.
        Finding::ok("guest kernel", Use::Guests, "the host's own will do")
            .unless(Status::Warning, as_guest.err()),
        Finding::ok("vfio", Use::Pci, "the kernel has it").missing_if(
            lacks("VFIO_PCI"),
            "the kernel lacks CONFIG_VFIO_PCI; boot one that has it",
        ),
    ]
}

fn programs(name: &'static str, needed_for: Use, wanted: &[&str], packages: &str) -> Finding {
    let find = |program| which(program).or_else(|_| which_in(program, Some(SYSTEM_FOLDERS), "/"));
    let missing = wanted.iter().find(|&program| find(program).is_err());
    let status = match needed_for {
        Use::Extras => Status::Warning,
        _ => Status::Missing,
    };
    let fault = missing.map(|program| format!("{program} is missing; install {packages}"));
    Finding::ok(name, needed_for, wanted.join(", ")).unless(status, fault)
}
