//! How a detached guest was asked for, as `recipe.json`, so that it can be started again.
//!
//! It holds the command line and not a spec: every later cokern understands that.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe {
    pub version: u32,
    /// Those of `cokern run`.
    pub arguments: Vec<OsString>,
    /// Where relative paths start.
    pub folder: OsString,
    /// Its `-e`s, with the values that the caller's environment gave them.
    pub env: Vec<(OsString, Option<OsString>)>,
    /// The `cokern.toml` that it comes from.
    pub file: Option<OsString>,
}

impl Recipe {
    pub const VERSION: u32 = 1;

    pub fn is_from(&self, file: &Path) -> bool {
        self.file.as_deref() == Some(file.as_os_str())
    }
}
