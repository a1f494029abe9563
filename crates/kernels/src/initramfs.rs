//! The uncompressed cpio archive that a guest starts from.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use cpio::newc::{Builder, ModeFileType};

use crate::cache::{Cache, Key};
use crate::{Result, files};

/// The kernel opens the console for /init, and the agent logs to kmsg, before /dev is mounted.
const DEVICES: [(&str, u32, u32); 3] = [
    ("dev/console", 5, 1),
    ("dev/kmsg", 1, 11),
    ("dev/null", 1, 3),
];
/// The extensions that `make modules_install` can add, and the program for each.
const DECOMPRESSORS: [(&str, &str); 3] = [("xz", "xz"), ("zst", "zstd"), ("gz", "gzip")];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot decompress {0:?}: cannot run {1}: {2}; install {1}")]
    Spawn(PathBuf, &'static str, #[source] io::Error),
    #[error("cannot decompress {0:?}: {1:?}; install that kernel's modules again")]
    Damaged(PathBuf, String),
}

#[derive(Clone, Default)]
pub struct Initramfs {
    archive: Vec<u8>,
    folders: HashSet<String>,
}

impl Initramfs {
    /// An archive with the program `agent` at `place`.
    pub fn with_agent(agent: &Path, place: &str) -> Result<Self> {
        let mut this = Self::default();
        for (path, major, minor) in DEVICES {
            let node = Builder::new(path).rdev_major(major).rdev_minor(minor);
            this.add_parents(path);
            this.append(node.mode(0o600), ModeFileType::Char, &[]);
        }
        this.add_file(place, &files::read(agent)?);
        Ok(this)
    }

    /// Adds `modules` as FOLDER/NN-name.ko, whose names sort into load order.
    pub fn add_modules(&mut self, folder: &str, modules: &[impl AsRef<Path>]) -> Result<()> {
        self.add_modules_with(&Cache::of_user()?, folder, modules)
    }

    fn add_modules_with(
        &mut self,
        cache: &Cache,
        folder: &str,
        modules: &[impl AsRef<Path>],
    ) -> Result<()> {
        let folder = format!("{}/", folder.trim_start_matches('/'));
        self.add_parents(&folder);
        let width = modules.len().to_string().len().max(2);
        for (index, module) in modules.iter().map(AsRef::as_ref).enumerate() {
            let name = module.file_prefix().unwrap_or_default().display();
            let path = format!("{folder}{index:0width$}-{name}.ko");
            self.add_file(
                &path,
                unsigned(&files::read(&decompressed(cache, module)?)?),
            );
        }
        Ok(())
    }

    /// Adds a file of mode 0755, and the folders above it.
    ///
    /// # Panics
    ///
    /// If `bytes` reaches 4 GiB, which the format cannot hold.
    pub fn add_file(&mut self, path: &str, bytes: &[u8]) {
        let path = path.trim_start_matches('/');
        self.add_parents(path);
        self.append(Builder::new(path).mode(0o755), ModeFileType::Regular, bytes);
    }

    /// Its length is a multiple of four, so another archive may follow it.
    pub fn finish(self) -> Vec<u8> {
        cpio::newc::trailer(self.archive).expect("a Vec takes every write")
    }

    /// The kernel silently drops an entry whose folder has not come before it.
    fn add_parents(&mut self, path: &str) {
        for (end, _) in path.match_indices('/') {
            self.add_folder(&path[..end]);
        }
    }

    fn add_folder(&mut self, path: &str) {
        if self.folders.insert(path.to_owned()) {
            self.append(Builder::new(path).mode(0o755), ModeFileType::Directory, &[]);
        }
    }

    fn append(&mut self, entry: Builder, kind: ModeFileType, bytes: &[u8]) {
        let size = u32::try_from(bytes.len()).expect("a file in an initramfs is below 4 GiB");
        let mut writer = entry
            .set_mode_file_type(kind)
            .write(&mut self.archive, size);
        (writer.write_all(bytes))
            .and_then(|()| writer.finish())
            .expect("a Vec takes every write");
    }
}

/// A kernel that takes cokern_guest.ko enforces no signature, but would still check each: that is a
/// sixth of its boot.
fn unsigned(module: &[u8]) -> &[u8] {
    let strip = || {
        let rest = module.strip_suffix(b"~Module signature appended~\n")?;
        // struct module_signature, which ends with the signature's length.
        let (rest, description) = rest.split_last_chunk::<12>()?;
        let length = u32::from_be_bytes(*description.last_chunk()?);
        rest.get(..rest.len().checked_sub(length as usize)?)
    };
    strip().unwrap_or(module)
}

/// A guest's kernel may lack MODULE_DECOMPRESS, so the host does it, once for each module.
pub(crate) fn decompressed(cache: &Cache, module: &Path) -> Result<PathBuf> {
    let is_for_module =
        |(extension, _): &(&str, _)| module.extension() == Some(OsStr::new(extension));
    let Some((_, program)) = DECOMPRESSORS.into_iter().find(is_for_module) else {
        return Ok(module.to_owned());
    };
    let entry = cache.entry(
        "decompressed",
        Key::default().file(module),
        |draft| -> Result<()> {
            let input = files::open_regular(module).map_err(files::failed("read", module))?;
            let output = (Command::new(program).arg("-dc").stdin(input).output())
                .map_err(|cause| Error::Spawn(module.to_owned(), program, cause))?;
            if !output.status.success() {
                let complaint = String::from_utf8_lossy(&output.stderr).trim().to_owned();
                return Err(Error::Damaged(module.to_owned(), complaint).into());
            }
            Ok(files::write(&draft.join("module.ko"), &output.stdout)?)
        },
    )?;
    Ok(entry.join("module.ko"))
}

#[cfg(test)]
mod tests;
