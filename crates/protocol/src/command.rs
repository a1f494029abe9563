//! What a session runs.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A command's `PATH`, unless [`Command::env`] sets another.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments. Empty means a shell.
    pub args: Vec<OsString>,
    /// Applied in order, after `PATH`, `HOME`, `HOSTNAME` and, with a terminal, `TERM`.
    pub env: Vec<(OsString, OsString)>,
    /// Where it starts, if not in [`BootConfig::dir`](crate::BootConfig::dir).
    #[serde(with = "optional_path")]
    pub dir: Option<PathBuf>,
    /// Whether the client's input reaches it.
    pub stdin: bool,
    /// Run it on a terminal of this size, in place of pipes.
    pub terminal: Option<WindowSize>,
    /// Whether this is the command that the guest was started for.
    pub main: bool,
    /// `USER[:GROUP]`, if not [`BootConfig::user`](crate::BootConfig::user).
    pub user: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

impl Default for WindowSize {
    fn default() -> Self {
        Self {
            rows: 24,
            columns: 80,
        }
    }
}

impl WindowSize {
    /// The size of this process's terminal, or the default where it has none.
    pub fn current() -> Self {
        rustix::termios::tcgetwinsize(io::stdout())
            .or_else(|_| rustix::termios::tcgetwinsize(io::stdin()))
            .ok()
            .filter(|size| size.ws_row != 0 && size.ws_col != 0)
            .map_or_else(Self::default, |size| Self {
                rows: size.ws_row,
                columns: size.ws_col,
            })
    }
}

/// serde's own form of a path must be UTF-8.
mod optional_path {
    use super::{Deserialize, OsString, PathBuf, Serialize};

    pub fn serialize<S: serde::Serializer>(
        path: &Option<PathBuf>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        path.as_ref().map(|path| path.as_os_str()).serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        from: D,
    ) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::<OsString>::deserialize(from)?.map(PathBuf::from))
    }
}
