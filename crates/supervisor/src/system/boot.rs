//! Whether a system would boot, and the kernel arguments that it implies.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cokern_boot::ExtraArguments;
use cokern_protocol::AGENT_BESIDE_INITRD;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::SystemError;
use crate::Spec;

impl Spec {
    /// Refuses what the host can tell would not boot.
    pub(crate) fn check_system(&self) -> Result<(), SystemError> {
        let system = &self.system;
        if system.has_root_on_disk() && self.disks.is_empty() {
            return Err(SystemError::NoDisk);
        }
        if system.agent_mounts_disk() {
            check_root_arguments(&self.append)?;
        }
        match (&system.init, system.shared_folder()) {
            // A volume could bring it.
            (Some(init), Some(folder)) if system.initrd.is_none() && self.volumes.is_empty() => {
                find_within(folder, init).map_err(|cause| SystemError::Init(init.into(), cause))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn root_disk_is_read_only(&self) -> bool {
        self.disks.first().is_some_and(|disk| disk.is_read_only())
    }

    /// Those that its options imply, and then the user's.
    pub(crate) fn kernel_arguments(&self) -> Result<ExtraArguments, SystemError> {
        let system = &self.system;
        let mut implied = Vec::new();
        if system.has_own_init() && self.network.has_tap() {
            implied.push("net.ifnames=0".to_owned());
        }
        if system.initrd.is_some() {
            if self.append.value_of("rdinit").is_some() {
                return Err(SystemError::SkipsAgent);
            }
            implied.push(format!("rdinit={AGENT_BESIDE_INITRD}"));
            if system.has_root_on_disk() {
                let mode = if self.root_disk_is_read_only() {
                    "ro"
                } else {
                    "rw"
                };
                implied.push(format!("root=/dev/vda {mode}"));
            }
            if let Some(init) = &system.init {
                let is_plain = |byte: &u8| byte.is_ascii_graphic() && *byte != b'"';
                if !init.as_bytes().iter().all(is_plain) {
                    return Err(SystemError::InitName(init.clone()));
                }
                implied.push(format!("init={}", init.display()));
            }
        }
        Ok(self.append.after(&implied))
    }
}

/// It is the agent that mounts the root, and of Linux's arguments for that it heeds only some.
fn check_root_arguments(append: &ExtraArguments) -> Result<(), SystemError> {
    match append.value_of("root") {
        Some(name) if !name.starts_with("/dev/") => Err(SystemError::RootName(name.into())),
        _ if append.has_word("ro") => Err(SystemError::Unheeded("ro", "--disk IMAGE,ro")),
        _ if append.value_of("init").is_some() => Err(SystemError::Unheeded("init=", "--init")),
        _ => Ok(()),
    }
}

/// Links resolve as they would with `root` as the root.
fn find_within(root: &Path, path: &OsString) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    openat2(
        File::open(root)?,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::IN_ROOT,
    )?;
    Ok(())
}
