//! Where the parts of an installation are.

use std::path::{Path, PathBuf};

use crate::{Result, files};

/// The folder that holds `bin/cokern`: `build/` in a checkout, `/usr` when installed.
#[derive(Clone, Debug)]
pub struct Prefix {
    root: PathBuf,
}

impl Prefix {
    #[cfg(test)]
    pub(crate) fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub fn of_running_program() -> Result<Self> {
        let mut root =
            std::env::current_exe().map_err(files::failed("read", Path::new("/proc/self/exe")))?;
        root.pop();
        root.pop();
        Ok(Self { root })
    }

    pub fn root(&self) -> PathBuf {
        self.root.clone()
    }

    pub fn program(&self) -> PathBuf {
        self.root.join("bin/cokern")
    }

    pub fn libexec_folder(&self) -> PathBuf {
        self.root.join("libexec/cokern")
    }

    pub fn libexec(&self, name: &str) -> PathBuf {
        self.libexec_folder().join(name)
    }

    /// The sysroot that holds the lab's kernels.
    pub fn lab_root(&self) -> PathBuf {
        self.root.join("lib/cokern/lab")
    }

    pub(crate) fn prebuilt_modules(&self, release: &str) -> PathBuf {
        self.root.join("lib/cokern/modules").join(release)
    }

    pub(crate) fn module_sources(&self) -> PathBuf {
        self.root.join("share/cokern/src")
    }
}
