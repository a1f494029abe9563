//! Loads the host's modules when they are first needed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cokern_kernels::{Kernel, OwnModule, Prefix, own_module};
use rustix::io::Errno;

const VHOST_VSOCK: &str = "/dev/vhost-vsock";

#[derive(Debug, thiserror::Error)]
pub enum ModuleError {
    #[error(transparent)]
    Build(#[from] cokern_kernels::Error),
    #[error(
        "cannot start guests: this kernel is locked down, as under Secure Boot, and a guest could \
         write to its memory; turn Secure Boot off (or run `mokutil --disable-validation`), drop \
         any lockdown= argument, and reboot"
    )]
    LockedDown,
    #[error(
        "cannot load {0:?}: this kernel takes only signed modules; sign it with the kernel's \
         sign-file and a key enrolled with `mokutil --import`, or boot without module.sig_enforce"
    )]
    Unsigned(PathBuf),
    #[error(
        "cannot load {0:?}: this kernel does not let us load modules; run cokern outside any \
         container, and check that kernel.modules_disabled is 0"
    )]
    Forbidden(PathBuf),
    #[error(
        "cannot start guests: memory encryption (SME) is on, and two kernels cannot agree on it; \
         boot with mem_encrypt=off"
    )]
    Encrypted,
    #[error("cannot load {0:?}: {1}; `dmesg` has the kernel's reason")]
    Load(PathBuf, #[source] io::Error),
    #[error(
        "cannot load vhost_vsock: {0}; install kmod, and use a host kernel with CONFIG_VHOST_VSOCK"
    )]
    Vsock(String),
}

/// Does nothing where both are there already.
pub fn load_modules(prefix: &Prefix) -> Result<(), ModuleError> {
    load_own_module(prefix)?;
    if !Path::new(VHOST_VSOCK).exists() {
        modprobe("vhost_vsock").map_err(ModuleError::Vsock)?;
    }
    Ok(())
}

pub fn load_own_module(prefix: &Prefix) -> Result<(), ModuleError> {
    if is_locked_down() {
        return Err(ModuleError::LockedDown);
    }
    if !is_loaded() {
        insert(own_module(prefix, &Kernel::running()?, OwnModule::Host)?)?;
    }
    Ok(())
}

pub fn is_loaded() -> bool {
    crate::device::control_path().exists()
}

fn is_locked_down() -> bool {
    fs::read_to_string("/sys/kernel/security/lockdown").is_ok_and(|mode| !mode.contains("[none]"))
}

fn insert(path: PathBuf) -> Result<(), ModuleError> {
    let file = File::open(&path).map_err(|cause| ModuleError::Load(path.clone(), cause))?;
    match rustix::system::finit_module(file, c"", 0) {
        // Another cokern was quicker.
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(Errno::KEYREJECTED | Errno::NOKEY) => Err(ModuleError::Unsigned(path)),
        Err(Errno::PERM | Errno::NOSYS) => Err(ModuleError::Forbidden(path)),
        Err(Errno::OPNOTSUPP) => Err(ModuleError::Encrypted),
        Err(errno) => Err(ModuleError::Load(path, errno.into())),
    }
}

/// Loads one of the host kernel's own modules. The error is modprobe's complaint.
pub fn modprobe(name: &str) -> Result<(), String> {
    let output = Command::new("/sbin/modprobe")
        .args(["--", name])
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| format!("/sbin/modprobe: {cause}"))?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(complaint.trim().replace('\n', "; "))
}
