//! The host's network settings, by their path in `/proc/sys/net`.

use std::path::Path;
use std::{fs, io};

use crate::Error;

const FOLDER: &str = "/proc/sys/net";

pub fn set_sysctl(path: &str, value: &str) -> Result<(), Error> {
    let path = Path::new(FOLDER).join(path);
    match fs::write(&path, value) {
        // The interface has gone, or the host has no IPv6.
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.map_err(|cause| Error::File(path, cause)),
    }
}

/// False also where there is no such setting.
pub fn is_sysctl_on(path: &str) -> bool {
    fs::read(Path::new(FOLDER).join(path)).is_ok_and(|value| value != b"0\n")
}
