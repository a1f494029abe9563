//! Reading sysfs and procfs, with errors that name the file.

use std::{
    error::Error,
    fs, io,
    path::{Path, PathBuf},
    str::FromStr,
};

/// A file that describes the machine is missing or makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {path:?}: {source}")]
pub struct ReadError {
    path: PathBuf,
    source: io::Error,
}

impl ReadError {
    fn new(path: &Path, source: io::Error) -> Self {
        let path = path.to_owned();
        Self { path, source }
    }

    pub(crate) fn invalid(path: &Path, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::new(path, io::Error::new(io::ErrorKind::InvalidData, cause))
    }
}

pub(crate) fn read(path: &Path) -> Result<String, ReadError> {
    fs::read_to_string(path).map_err(|source| ReadError::new(path, source))
}

pub(crate) fn parse<T>(path: &Path) -> Result<T, ReadError>
where
    T: FromStr<Err: Error + Send + Sync + 'static>,
{
    let value = read(path)?.trim().parse::<T>();
    value.map_err(|cause| ReadError::invalid(path, cause))
}

/// The numbers of a folder's entries that are called `prefix` and a number, such as `cpu3`.
pub(crate) fn numbered(folder: &Path, prefix: &str) -> Result<Vec<u32>, ReadError> {
    let entries = fs::read_dir(folder)
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .map_err(|source| ReadError::new(folder, source))?;
    let number = |entry: &fs::DirEntry| {
        entry
            .file_name()
            .to_str()?
            .strip_prefix(prefix)?
            .parse()
            .ok()
    };
    Ok(entries.iter().filter_map(number).collect())
}

#[cfg(test)]
pub(crate) fn write(root: &Path, path: &str, text: &str) {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}
