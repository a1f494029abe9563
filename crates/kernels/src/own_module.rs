//! cokern.ko and cokern_guest.ko for a given kernel: prebuilt, built by DKMS, cached, or built now.

use std::fs;
use std::path::{Path, PathBuf};

use cokern_progress::Step;

use crate::cache::{Cache, Key};
use crate::initramfs::decompressed;
use crate::kbuild::Kbuild;
use crate::sources::Sources;
use crate::{Kernel, Prefix, Result, files};

const DKMS_TREE: &str = "/var/lib/dkms/cokern";

/// Between them, these change whenever a build tree makes a kernel that needs other modules,
/// even if its build number and time are pinned.
const HEADER_WITNESSES: [&str; 4] = [
    ".config",
    "Module.symvers",
    "include/generated/utsversion.h",
    "vmlinux",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnModule {
    Host,
    Guest,
}

impl OwnModule {
    fn file_name(self) -> &'static str {
        match self {
            Self::Host => "cokern.ko",
            Self::Guest => "cokern_guest.ko",
        }
    }

    fn folder(self) -> &'static str {
        match self {
            Self::Host => "kernel/host",
            Self::Guest => "kernel/guest",
        }
    }
}

/// A module made for exactly this build of the kernel, from exactly the prefix's sources.
pub fn own_module(prefix: &Prefix, kernel: &Kernel, module: OwnModule) -> Result<PathBuf> {
    obtain(&Cache::of_user()?, prefix, kernel, module)
}

/// Fails with the cure unless the module is there or could be built. It changes nothing.
pub fn check_own_module(prefix: &Prefix, kernel: &Kernel, module: OwnModule) -> Result<()> {
    let (name, sources) = (module.file_name(), Sources::read(&prefix.module_sources())?);
    match ready_made(prefix, kernel, &sources, name) {
        Some(_) => Ok(()),
        None => Kbuild::new(kernel, name)?.check_tools(),
    }
}

fn ready_made(prefix: &Prefix, kernel: &Kernel, sources: &Sources, name: &str) -> Option<PathBuf> {
    let prebuilt = prefix.prebuilt_modules(&kernel.release).join(name);
    let record = files::read_text(&prebuilt.with_extension("built-from"));
    if record.is_ok_and(|record| record == origin(kernel, sources)) && prebuilt.is_file() {
        return Some(prebuilt);
    }
    // DKMS knows a kernel by its release alone, so only the installed one will do.
    let installed = Path::new("/lib/modules")
        .join(&kernel.release)
        .join("build");
    installed
        .canonicalize()
        .ok()
        .filter(|it| kernel.headers.as_ref() == Some(it))?;
    // `packaging/make-debs` puts the digest in the version.
    let version = format!("{}-{:.12}", env!("CARGO_PKG_VERSION"), sources.digest());
    let folder = Path::new(DKMS_TREE)
        .join(version)
        .join(&kernel.release)
        .join("x86_64/module");
    let is_it = |file: &PathBuf| file.file_prefix() == Path::new(name).file_prefix();
    files::list(&folder).ok()?.into_iter().find(is_it)
}

fn obtain(cache: &Cache, prefix: &Prefix, kernel: &Kernel, module: OwnModule) -> Result<PathBuf> {
    let name = module.file_name();
    let sources = Sources::read(&prefix.module_sources())?;
    if let Some(file) = ready_made(prefix, kernel, &sources, name) {
        return decompressed(cache, &file);
    }

    let origin = origin(kernel, &sources);
    let kbuild = Kbuild::new(kernel, name)?;
    let key = HEADER_WITNESSES
        .iter()
        .fold(Key::default().text(name).text(origin), |key, witness| {
            key.file(&kbuild.headers.join(witness))
        });
    let entry = cache.entry("module", key, |draft| -> Result<()> {
        let _step = Step::new(format!("building {name} for {}", kernel.release));
        let work = draft.join("src");
        sources.write(&work)?;
        let log = cache.path(&format!("{name}-{}.log", kernel.release));
        let built = kbuild.run(&work.join(module.folder()), &log)?;
        fs::rename(&built, draft.join(name)).map_err(files::failed("move", &built))?;
        Ok(fs::remove_dir_all(&work).map_err(files::failed("remove", &work))?)
    })?;
    Ok(entry.join(name))
}

/// What `scripts/build-modules` writes beside a module.
fn origin(kernel: &Kernel, sources: &Sources) -> String {
    format!(
        "format 1\nkernel {} {}\nsources {}\n",
        kernel.release,
        kernel.version,
        sources.digest()
    )
}

#[cfg(test)]
mod tests;
