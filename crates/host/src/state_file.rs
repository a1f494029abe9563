//! The JSON files in which cokern's processes tell each other what is lent. Each has a `version`.

use std::path::Path;
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const FOLDER: &str = "/run/cokern";

/// The caller knows the cure.
#[derive(Debug)]
pub enum Flaw {
    Unreadable(io::Error),
    Damaged(serde_json::Error),
    Version(u32),
}

/// `None` if there is no such file. It needs no lock, as [`save`] takes one step.
pub fn load<T: DeserializeOwned>(path: &Path, known: u32) -> Result<Option<T>, Flaw> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let text = match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(Flaw::Unreadable)?,
    };
    match serde_json::from_slice(&text).map_err(Flaw::Damaged)? {
        Versioned { version } if version != known => Err(Flaw::Version(version)),
        _ => serde_json::from_slice(&text).map_err(Flaw::Damaged),
    }
}

/// One writer at a time.
pub fn save(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, serde_json::to_vec(value)?)?;
    fs::rename(draft, path)
}
