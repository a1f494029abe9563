//! The parts of an image's configuration that a guest heeds.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::{Problem, tool};

/// What applies where `cokern run` says nothing.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Defaults {
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub user: Option<String>,
    /// Absolute.
    pub dir: Option<PathBuf>,
}

pub struct Config {
    pub defaults: Defaults,
    /// The digests of its layers, unpacked.
    pub layers: Vec<String>,
}

#[derive(Deserialize)]
struct Document {
    architecture: String,
    os: String,
    config: Option<Process>,
    rootfs: Layers,
}

/// Docker writes null, and others an empty value, for what is not set.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
}

#[derive(Deserialize)]
struct Layers {
    diff_ids: Option<Vec<String>>,
}

impl Config {
    pub fn of(reference: &OsStr) -> Result<Self, Problem> {
        Self::parse(&tool::read_config(reference)?)
    }

    pub fn parse(text: &[u8]) -> Result<Self, Problem> {
        let document: Document = serde_json::from_slice(text)?;
        let platform = format!("{}/{}", document.os, document.architecture);
        if !matches!(&*platform, "linux/amd64" | "linux/386") {
            return Err(Problem::Platform(platform));
        }
        let process = document.config.unwrap_or_default();
        let is_set = |text: &String| !text.is_empty();
        let variables = process.env.iter().flatten();
        Ok(Self {
            layers: document.rootfs.diff_ids.unwrap_or_default(),
            defaults: Defaults {
                env: (variables.filter_map(|it| it.split_once('=')))
                    .map(|(key, value)| (key.into(), value.into()))
                    .collect(),
                entrypoint: process.entrypoint.unwrap_or_default(),
                command: process.cmd.unwrap_or_default(),
                user: process.user.filter(is_set),
                dir: (process.working_dir.filter(is_set)).map(|dir| Path::new("/").join(dir)),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(architecture: &str, process: &str) -> Result<Defaults, Problem> {
        let rest = r#""os": "linux", "rootfs": {"diff_ids": null}"#;
        let text = format!(r#"{{"architecture": "{architecture}", "config": {process}, {rest}}}"#);
        Config::parse(text.as_bytes()).map(|config| config.defaults)
    }

    #[test]
    fn what_is_null_or_empty_is_not_set() {
        for process in [
            "null",
            "{}",
            r#"{"Cmd": null, "User": "", "WorkingDir": ""}"#,
        ] {
            assert_eq!(parse("amd64", process).unwrap(), Defaults::default());
        }
    }

    #[test]
    fn values_keep_their_equals_signs_and_a_folder_starts_at_the_top() {
        let defaults = parse("amd64", r#"{"Env": ["A=b=c", "B"], "WorkingDir": "app"}"#).unwrap();
        assert_eq!(defaults.env, [("A".into(), "b=c".into())]);
        assert_eq!(defaults.dir, Some("/app".into()));
    }

    #[test]
    fn another_architecture_is_refused() {
        let message = parse("arm64", "{}").unwrap_err().to_string();
        assert!(message.contains("linux/arm64"), "{message}");
    }
}
