//! Reads `cokern.toml`. Each guest's table becomes the arguments of a `cokern run -d`, so that the
//! file takes exactly the options, and the values, that the command line does.

mod reader;

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::Path;

use cokern_supervisor::Name;
use cokern_supervisor::region::RegionName;

use crate::error::{Error, Result};

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Region {
    pub name: RegionName,
    pub size: u64,
    pub line: usize,
}

/// One option, by its long name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub key: String,
    /// A flag has none.
    pub value: Option<String>,
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guest {
    pub name: Name,
    pub line: usize,
    pub settings: Vec<Setting>,
    pub command: Vec<String>,
}

#[derive(Debug, Default)]
pub struct File {
    /// As the user wrote it.
    pub label: String,
    pub regions: Vec<Region>,
    pub guests: Vec<Guest>,
}

impl Setting {
    fn argument(&self) -> OsString {
        match &self.value {
            Some(value) => format!("--{}={value}", self.key).into(),
            None => format!("--{}", self.key).into(),
        }
    }
}

impl Guest {
    /// The order of the keys does not matter, but that of one key's values does.
    pub fn arguments(&self) -> Vec<OsString> {
        let mut settings: Vec<_> = self.settings.iter().collect();
        settings.sort_by_key(|setting| &setting.key);
        let mut arguments = vec!["--detach".into(), format!("--name={}", self.name).into()];
        arguments.extend(settings.into_iter().map(Setting::argument));
        arguments.push("--".into());
        arguments.extend(self.command.iter().map(Into::into));
        arguments
    }

    /// That of the first of `keys` that it has, or else of its table.
    pub fn line_of(&self, keys: &[&str]) -> usize {
        let find = |key: &&str| self.settings.iter().find(|setting| setting.key == *key);
        keys.iter()
            .find_map(find)
            .map_or(self.line, |setting| setting.line)
    }
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        let label = path.display().to_string().replace(char::is_control, "?");
        let read = || {
            if !path.metadata()?.is_file() {
                return Err(io::Error::other("it is not a plain file"));
            }
            let mut bytes = Vec::new();
            (std::fs::File::open(path)?.take(LARGEST_FILE + 1)).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        match read() {
            Err(cause) => Err(Error::Conflict(format!(
                "cannot read {label}: {cause}; name a cokern.toml with -f"
            ))),
            Ok(bytes) if bytes.len() as u64 > LARGEST_FILE => Err(Error::Usage(format!(
                "cannot read {label}: it is larger than 1M; divide it"
            ))),
            Ok(bytes) => Self::parse(label, &bytes),
        }
    }

    pub fn at(&self, line: usize, error: Error) -> Error {
        Error::At(format!("{}:{line}", self.label), error.into())
    }
}

#[cfg(test)]
mod tests;
