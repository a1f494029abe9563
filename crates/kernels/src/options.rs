//! The build options that a guest kernel needs. `docs/kernels.md` says why, for each.

use std::collections::HashSet;

use crate::{Kernel, Result, files};

const REQUIRED: &[&str] = &[
    // To start on lent CPUs, and leave the host's hardware alone.
    "X86_64",
    "SMP",
    "X86_LOCAL_APIC",
    "X86_MPPARSE",
    "X86_MCE",
    "ACPI",
    "PCI",
    "RELOCATABLE",
    "KALLSYMS",
    "PRINTK",
    // To run the agent.
    "MODULES",
    "BLK_DEV_INITRD",
    "BINFMT_ELF",
    "MULTIUSER",
    "FUTEX",
    "UNIX",
    "INET",
    "DEVTMPFS",
    "PROC_FS",
    "SYSFS",
    "TMPFS",
    "TMPFS_XATTR",
    "UNIX98_PTYS",
    // For its devices and its root.
    "VIRTIO",
    "VIRTIO_CONSOLE",
    "VSOCKETS",
    "VIRTIO_VSOCKETS",
    "FUSE_FS",
    "VIRTIO_FS",
    "OVERLAY_FS",
];

const FORBIDDEN: &[&str] = &[
    // It would drop the arguments that keep a guest off the host's hardware.
    "CMDLINE_OVERRIDE",
    // Each keeps cokern_guest.ko from loading.
    "MODULE_SIG_FORCE",
    "LOCK_DOWN_KERNEL_FORCE_INTEGRITY",
    "LOCK_DOWN_KERNEL_FORCE_CONFIDENTIALITY",
    "TRIM_UNUSED_KSYMS",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot check kernel {0}: its configuration is missing; put it beside the image as config-{0}, give the bzImage in its build tree, or pass --modules"
    )]
    NoConfig(String),
    #[error("cannot boot kernel {0} as a guest: its configuration does not suit; rebuild it {1}")]
    Unsuitable(String, String),
    #[error("cannot use {2} with kernel {0}: it lacks CONFIG_{1}; rebuild it with that")]
    Lacks(String, &'static str, &'static str),
}

/// What a `.config` sets.
pub struct Config {
    release: String,
    /// The options that are built in or are modules.
    enabled: HashSet<String>,
    /// `panic=0` is read too late for a panic in `setup_arch()`, which would reset the machine.
    reboots_on_panic: bool,
}

impl Config {
    pub fn of(kernel: &Kernel) -> Result<Self> {
        let path =
            (kernel.config.as_ref()).ok_or_else(|| Error::NoConfig(kernel.release.clone()))?;
        Ok(Self::parse(&kernel.release, &files::read_text(path)?))
    }

    fn parse(release: &str, text: &str) -> Self {
        let mut config = Self {
            release: release.into(),
            enabled: HashSet::new(),
            reboots_on_panic: false,
        };
        let settings = (text.lines())
            .filter_map(|line| line.trim_end().strip_prefix("CONFIG_")?.split_once('='));
        for setting in settings {
            match setting {
                ("PANIC_TIMEOUT", seconds) => config.reboots_on_panic |= seconds != "0",
                (name, "y" | "m") => _ = config.enabled.insert(name.into()),
                _ => {}
            }
        }
        config
    }

    /// Whether an option is built in or a module. `CONFIG_` may be left off.
    pub fn has(&self, name: &str) -> bool {
        (self.enabled).contains(name.strip_prefix("CONFIG_").unwrap_or(name))
    }

    /// What must change for this to be a guest's, if anything.
    fn changes_for_guest(&self) -> Option<String> {
        let clause = |word: &str, options: &[&str], wrong: bool| {
            let names: Vec<_> = (options.iter())
                .filter(|name| self.has(name) == wrong)
                .map(|name| format!("CONFIG_{name}"))
                .collect();
            (!names.is_empty()).then(|| format!("{word} {}", names.join(", ")))
        };
        [
            clause("with", REQUIRED, false),
            clause("without", FORBIDDEN, true),
            self.reboots_on_panic
                .then(|| "with CONFIG_PANIC_TIMEOUT=0".into()),
        ]
        .into_iter()
        .flatten()
        .reduce(|with, without| format!("{with} and {without}"))
    }

    /// Fails with the name of every option that is missing or must go.
    pub fn check_for_guest(&self) -> Result<()> {
        match self.changes_for_guest() {
            Some(changes) => Err(Error::Unsuitable(self.release.clone(), changes).into()),
            None => Ok(()),
        }
    }

    /// `flag` is what needs the option.
    pub fn require(&self, name: &'static str, flag: &'static str) -> Result<()> {
        match self.has(name) {
            true => Ok(()),
            false => Err(Error::Lacks(self.release.clone(), name, flag).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(text: String) -> Config {
        Config::parse("6.1", &text)
    }

    fn sufficient() -> String {
        REQUIRED
            .iter()
            .map(|name| format!("CONFIG_{name}=y\n"))
            .collect()
    }

    #[test]
    fn a_module_will_do() {
        let config = config(sufficient().replace("VIRTIO_FS=y", "VIRTIO_FS=m"));
        assert_eq!(config.changes_for_guest(), None);
    }

    #[test]
    fn every_wrong_option_is_named() {
        let text = sufficient()
            .replace("CONFIG_SMP=y", "# CONFIG_SMP is not set")
            .replace("CONFIG_VIRTIO=y", "CONFIG_VIRTIO=n")
            + "CONFIG_MODULE_SIG_FORCE=y\n";
        assert_eq!(
            config(text).changes_for_guest().unwrap(),
            "with CONFIG_SMP, CONFIG_VIRTIO and without CONFIG_MODULE_SIG_FORCE"
        );
    }

    #[test]
    fn only_a_panic_timeout_of_zero_will_do() {
        let changes = |value| {
            config(sufficient() + &format!("CONFIG_PANIC_TIMEOUT={value}\n")).changes_for_guest()
        };
        assert_eq!(changes(0), None);
        assert_eq!(changes(-1).unwrap(), "with CONFIG_PANIC_TIMEOUT=0");
    }

    #[test]
    fn an_option_matches_by_its_whole_name() {
        let config = config("CONFIG_X86_X2APIC=y\r\n".into());
        assert!(config.has("X86_X2APIC") && config.has("CONFIG_X86_X2APIC"));
        assert!(!config.has("X86"));
    }
}
