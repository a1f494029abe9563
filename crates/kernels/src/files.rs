//! File access whose errors name the file, and which no FIFO or device can hang.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// Several times the largest kernel or module, debugging information included.
pub const SIZE_LIMIT: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path:?}: {cause}")]
pub struct Error {
    action: &'static str,
    path: PathBuf,
    #[source]
    cause: io::Error,
}

/// For `map_err`: says what was being done to which file.
pub fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error {
        action,
        path: path.to_owned(),
        cause,
    }
}

pub fn open_regular(path: &Path) -> io::Result<File> {
    // Look first, because merely opening some devices has an effect.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > SIZE_LIMIT {
        return Err(io::Error::other("it is larger than the limit of 1 GiB"));
    }
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    open_regular(path)
        .and_then(|mut file| file.read_to_end(&mut bytes))
        .map_err(failed("read", path))?;
    Ok(bytes)
}

pub fn read_text(path: &Path) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(&read(path)?).into_owned())
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    create_parent(path)
        .and_then(|()| fs::write(path, bytes))
        .map_err(failed("write", path))
}

pub fn symlink(target: &Path, link: &Path) -> Result<(), Error> {
    create_parent(link)
        .and_then(|()| std::os::unix::fs::symlink(target, link))
        .map_err(failed("create", link))
}

pub fn canonical(path: &Path) -> Result<PathBuf, Error> {
    fs::canonicalize(path).map_err(failed("find", path))
}

/// The paths in a folder, which may be missing.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect(),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(cause) => Err(cause),
    }
    .map_err(failed("list", folder))
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
