//! The sources of our kernel modules, as shipped in the prefix.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::{Result, files};

/// Read once, so that what is compiled is what was hashed.
pub struct Sources {
    /// Relative paths and contents, in byte order of path.
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Sources {
    pub fn read(root: &Path) -> Result<Self> {
        let root = files::canonical(root)?;
        let mut found = Vec::new();
        let mut folders = vec![root.clone()];
        while let Some(folder) = folders.pop() {
            for path in files::list(&folder)? {
                if is_source(&path) {
                    let relative = path.strip_prefix(&root).unwrap_or(&path);
                    found.push((relative.to_owned(), files::read(&path)?));
                } else if path.is_dir() {
                    folders.push(path);
                }
            }
        }
        found.sort_by(|(left, _), (right, _)| left.as_os_str().cmp(right.as_os_str()));
        Ok(Self { files: found })
    }

    /// The SHA-256 of what `sha256sum` prints for the files, as `scripts/build-modules` records it.
    pub fn digest(&self) -> String {
        let mut listing = Sha256::new();
        for (path, contents) in &self.files {
            listing.update(format!("{:x}  ", Sha256::digest(contents)));
            listing.update(path.as_os_str().as_bytes());
            listing.update("\n");
        }
        format!("{:x}", listing.finalize())
    }

    pub fn write(&self, root: &Path) -> Result<()> {
        for (path, contents) in &self.files {
            files::write(&root.join(path), contents)?;
        }
        Ok(())
    }
}

fn is_source(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    path.ends_with("Kbuild") || ["c", "h", "S", "lds"].iter().any(|it| extension == *it)
}
