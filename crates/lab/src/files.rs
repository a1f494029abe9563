//! What the lab sees of this machine: its file systems, the lab's kernels and the current folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cokern_protocol::{Mount, host_layers};

pub const FOLDER_TAG: &str = "folder";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot start the lab in {0:?}: it would hide the lab's own files; change to another folder"
    )]
    Folder(PathBuf),
    #[error("cannot read {0:?}: {1}")]
    Read(PathBuf, #[source] io::Error),
}

fn reading(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Read(path.to_owned(), cause)
}

pub fn mounts(lab_root: &Path, folder: &Path) -> Result<Vec<Mount>, Error> {
    if ["/", "/dev"].map(Path::new).contains(&folder)
        || folder.starts_with("/proc")
        || folder.starts_with("/sys")
    {
        return Err(Error::Folder(folder.to_owned()));
    }
    let mut mounts = host_layers().map_err(reading(Path::new("/proc")))?;
    mounts.extend(installed_kernels(
        &fs::canonicalize(lab_root).map_err(reading(lab_root))?,
    )?);
    // Last, so that no mount point is ever created in it.
    mounts.push(Mount::Virtiofs {
        tag: FOLDER_TAG.into(),
        target: folder.to_owned(),
        read_only: false,
    });
    Ok(mounts)
}

/// Puts each file of the unpacked kernel packages where installing them would have.
fn installed_kernels(lab_root: &Path) -> Result<Vec<Mount>, Error> {
    let mut mounts = Vec::new();
    let in_lab = |path: &Path| Path::new("/").join(path.strip_prefix(lab_root).unwrap_or(path));
    for parent in ["boot", "usr/lib", "usr/src", "lib/modules"] {
        let parent = lab_root.join(parent);
        for entry in fs::read_dir(&parent).map_err(reading(&parent))? {
            let source = entry.map_err(reading(&parent))?.path();
            let target = in_lab(&source);
            if let Ok(points_to) = fs::read_link(&source) {
                mounts.push(Mount::Link { points_to, target });
                continue;
            }
            mounts.push(Mount::Bind {
                source: source.clone(),
                target: target.clone(),
            });
            // Where /lib leads to /usr/lib, these relative links would end up one level off.
            for name in ["build", "source"] {
                if let Ok(headers) = fs::canonicalize(source.join(name)) {
                    mounts.push(Mount::Link {
                        points_to: in_lab(&headers),
                        target: target.join(name),
                    });
                }
            }
        }
    }
    Ok(mounts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_link_to_the_headers_becomes_absolute() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        for folder in ["boot", "usr/lib", "usr/src/headers", "lib/modules/6.1"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        std::os::unix::fs::symlink(
            "../../../usr/src/headers",
            root.join("lib/modules/6.1/build"),
        )
        .unwrap();
        let expected = [
            Mount::Bind {
                source: root.join("usr/src/headers"),
                target: "/usr/src/headers".into(),
            },
            Mount::Bind {
                source: root.join("lib/modules/6.1"),
                target: "/lib/modules/6.1".into(),
            },
            Mount::Link {
                points_to: "/usr/src/headers".into(),
                target: "/lib/modules/6.1/build".into(),
            },
        ];
        assert_eq!(installed_kernels(&root).unwrap(), expected);
    }
}
