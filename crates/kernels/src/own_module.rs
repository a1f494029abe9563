//! cokern.ko and cokern_guest.ko for a given kernel: prebuilt, cached, or built now.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use crate::cache::{Cache, Key};
use crate::kbuild::Kbuild;
use crate::sources::Sources;
use crate::{Kernel, Prefix, Result, files};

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

fn obtain(cache: &Cache, prefix: &Prefix, kernel: &Kernel, module: OwnModule) -> Result<PathBuf> {
    let name = module.file_name();
    let sources = Sources::read(&prefix.module_sources())?;
    let origin = origin(kernel, &sources);

    let prebuilt = prefix.prebuilt_modules(&kernel.release).join(name);
    let record = files::read_text(&prebuilt.with_extension("built-from"));
    if record.is_ok_and(|record| record == origin) && prebuilt.is_file() {
        return Ok(prebuilt);
    }

    let kbuild = Kbuild::new(kernel, name)?;
    let key = HEADER_WITNESSES
        .iter()
        .fold(Key::default().text(name).text(origin), |key, witness| {
            key.file(&kbuild.headers.join(witness))
        });
    let entry = cache.entry("module", key, |draft| {
        if io::stderr().is_terminal() {
            let _ = writeln!(
                io::stderr(),
                "cokern: building {name} for {}",
                kernel.release
            );
        }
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
