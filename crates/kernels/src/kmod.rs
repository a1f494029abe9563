//! Asks kmod which module files a kernel needs, and in what order.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::cache::{Cache, Key};
use crate::{Kernel, Result, files};

/// The stock drivers that every guest needs.
pub const GUEST_MODULES: &[&str] = &[
    "virtio",
    "virtio_ring",
    "virtio_console",
    "vmw_vsock_virtio_transport",
    "virtiofs",
    "overlay",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot find the modules of kernel {0}: /lib/modules/{0} is missing; install them, or name their folder with --modules"
    )]
    NoModules(String),
    #[error("cannot run {0}: {1}; install kmod")]
    Spawn(String, #[source] io::Error),
    #[error(
        "cannot find {names} for kernel {release} in {folder:?}; install that kernel's modules and run depmod, or run `make modules` in its build tree"
    )]
    Missing {
        release: String,
        names: String,
        folder: PathBuf,
    },
    #[error("cannot index the modules of kernel {0}: kmod says {1:?}; build or install them again")]
    Failed(String, String),
}

impl Kernel {
    /// The files of `names` and of all that they need, in load order, without the built-in ones.
    pub fn module_files(&self, names: &[&str]) -> Result<Vec<PathBuf>> {
        resolve(&Cache::of_user()?, self, names)
    }

    /// The same for a device's drivers. It has none if they are built in, or are yet to be written.
    pub fn driver_files(&self, alias: &str) -> Result<Vec<PathBuf>> {
        match self.module_files(&[alias]) {
            Err(crate::Error::Kmod(Error::Missing { .. } | Error::NoModules(_))) => Ok(Vec::new()),
            files => files,
        }
    }
}

fn resolve(cache: &Cache, kernel: &Kernel, names: &[&str]) -> Result<Vec<PathBuf>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let release = &kernel.release;
    let folder = (kernel.modules.as_ref()).ok_or_else(|| Error::NoModules(release.clone()))?;
    let key = Key::default()
        .text(names.join(" "))
        .file(&folder.join("modules.dep.bin"));
    let entry = cache.entry("load-order", key, |draft| -> Result<()> {
        let order = load_order(draft, folder, release, names)?;
        Ok(files::write(
            &draft.join("list"),
            order.join("\n").as_bytes(),
        )?)
    })?;
    let list = files::read_text(&entry.join("list"))?;
    Ok(list.lines().map(|file| folder.join(file)).collect())
}

/// Paths relative to `folder`. modprobe looks only in SYSROOT/lib/modules/RELEASE, hence the link.
fn load_order(sysroot: &Path, folder: &Path, release: &str, names: &[&str]) -> Result<Vec<String>> {
    let link = sysroot.join("lib/modules").join(release);
    files::symlink(folder, &link)?;
    let output = run(tool("modprobe")
        .args([
            "--show-depends",
            "--all",
            "--set-version",
            release,
            "--dirname",
        ])
        .arg(sysroot)
        .arg("--")
        .args(names))?;
    if !output.status.success() {
        let complaints = String::from_utf8_lossy(&output.stderr);
        let is_missing = |name: &&str| complaints.contains(&format!("Module {name} not found"));
        let missing: Vec<_> = names.iter().copied().filter(is_missing).collect();
        return Err(match missing[..] {
            [] => failure(release, &output),
            _ => Error::Missing {
                release: release.to_owned(),
                names: missing.join(", "),
                folder: folder.to_owned(),
            },
        }
        .into());
    }

    let mut order = Vec::new();
    for line in output.stdout.split(|&byte| byte == b'\n') {
        let Some(rest) = line.strip_prefix(b"insmod ") else {
            continue;
        };
        let rest = Path::new(OsStr::from_bytes(rest));
        let rest = rest.strip_prefix(&link).unwrap_or(rest).to_string_lossy();
        // Options from the running kernel's command line may follow the file.
        let file = rest.split(' ').next().unwrap_or_default().to_owned();
        if !order.contains(&file) {
            order.push(file);
        }
    }
    Ok(order)
}

pub fn depmod(sysroot: &Path, release: &str) -> std::result::Result<(), Error> {
    let output = run(tool("depmod").arg("--basedir").arg(sysroot).arg(release))?;
    if output.status.success() {
        Ok(())
    } else {
        Err(failure(release, &output))
    }
}

/// This machine's modprobe.d and environment are for its own kernel, so both are left out.
fn tool(name: &str) -> Command {
    let mut command = Command::new(Path::new("/sbin").join(name));
    command.env_clear().args(["--config", "/dev/null"]);
    command
}

fn run(command: &mut Command) -> std::result::Result<Output, Error> {
    (command.output())
        .map_err(|cause| Error::Spawn(command.get_program().display().to_string(), cause))
}

fn failure(release: &str, output: &Output) -> Error {
    let complaints = String::from_utf8_lossy(&output.stderr);
    let last = complaints.lines().last().unwrap_or_default();
    Error::Failed(release.to_owned(), last.to_owned())
}

#[cfg(test)]
mod tests;
