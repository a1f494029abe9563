//! `--root oci:...`: a container image as a guest's root. skopeo fetches it, and umoci unpacks it.

mod config;
mod layout;
mod tool;

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cokern_kernels::{Cache, Key};
use cokern_progress::Step;

use config::Config;
pub use config::Defaults;

/// skopeo's.
const TRANSPORTS: [&str; 7] = [
    "oci:",
    "oci-archive:",
    "docker://",
    "docker-archive:",
    "docker-daemon:",
    "containers-storage:",
    "dir:",
];

/// Only root can enter it, as an image brings device nodes and set-user-ID programs.
const PRIVATE: &str = "private";
const ROOT: &str = "root";
/// Where the image is until it is unpacked, and its name there.
const LAYOUT: &str = "layout";
const COPY: &str = "layout:image";

#[derive(Debug, thiserror::Error)]
#[error("cannot use the image {0:?}: {1}")]
pub struct Error(OsString, #[source] Problem);

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("cannot run {0}: {1}; install skopeo and umoci")]
    NoTool(&'static str, #[source] io::Error),
    #[error("{0} says: {1}; {2}")]
    Tool(&'static str, String, &'static str),
    #[error("its configuration is damaged: {0}; build or copy it again")]
    Config(#[from] serde_json::Error),
    #[error("it is for {0:?}; use one for linux/amd64")]
    Platform(String),
    #[error(
        "its layers are not those that its configuration lists; if it has just changed, try again"
    )]
    Layers,
    #[error("cannot unpack it in the cache: {0}; free some space there, or set COKERN_CACHE")]
    Unpack(#[from] io::Error),
    #[error(transparent)]
    Cache(#[from] cokern_kernels::Error),
}

pub fn is_reference(text: &OsStr) -> bool {
    (TRANSPORTS.iter()).any(|transport| text.as_bytes().starts_with(transport.as_bytes()))
}

pub struct Image {
    reference: OsString,
    config: Config,
}

impl Image {
    /// Reads its configuration, and changes nothing.
    pub fn inspect(reference: &OsStr) -> Result<Self, Error> {
        let config = Config::of(reference).map_err(|it| Error(reference.into(), it))?;
        let reference = reference.into();
        Ok(Self { reference, config })
    }

    pub fn defaults(&self) -> &Defaults {
        &self.config.defaults
    }

    /// The folder with its files, which images with the same layers share. Needs root.
    pub fn unpack(&self) -> Result<PathBuf, Error> {
        let find = || {
            let key = (self.config.layers.iter()).fold(Key::default(), Key::text);
            Cache::of_user()?.entry("image", key, |draft| self.unpack_in(&draft.join(PRIVATE)))
        };
        (find().map(|entry| entry.join(PRIVATE).join(ROOT)))
            .map_err(|problem| Error(self.reference.clone(), problem))
    }

    fn unpack_in(&self, folder: &Path) -> Result<(), Problem> {
        let name = self.reference.display();
        DirBuilder::new().mode(0o700).create(folder)?;

        let step = Step::new(format!("copying {name}"));
        let mut copy = OsString::from("oci:");
        copy.push(folder.join(COPY));
        tool::copy(&self.reference, &copy)?;
        // umoci checks each layer against its digest there, but not that none is left out.
        let (config, count) = layout::read(&folder.join(LAYOUT))?;
        if config.layers != self.config.layers || count != config.layers.len() {
            return Err(Problem::Layers);
        }
        drop(step);

        let _step = Step::new(format!("unpacking {name}"));
        tool::unpack(folder, COPY, ROOT)?;
        Ok(fs::remove_dir_all(folder.join(LAYOUT))?)
    }
}
