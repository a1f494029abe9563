//! How a guest ended.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// The exit status where cokern or the guest's kernel failed.
pub const FAILED: u8 = 125;
/// As a shell reports SIGKILL.
pub const KILLED: u8 = 137;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Exited,
    Crashed,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Exited => "exited",
            Self::Crashed => "crashed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub state: State,
    pub reason: String,
    pub exit_code: u8,
    /// A CPU did not stop, so nothing has come back.
    pub stuck: bool,
    /// Its supervisor lives on, and holds its RAM. All else is back.
    #[serde(default)]
    pub kept: bool,
    #[serde(default)]
    pub rebooted: bool,
}

impl Ending {
    pub fn exited(reason: impl Display, exit_code: u8) -> Self {
        Self {
            state: State::Exited,
            reason: reason.to_string(),
            exit_code,
            stuck: false,
            kept: false,
            rebooted: false,
        }
    }

    pub fn killed(reason: impl Display) -> Self {
        Self::exited(reason, KILLED)
    }

    pub fn crashed(reason: impl Display) -> Self {
        Self {
            state: State::Crashed,
            ..Self::exited(reason, FAILED)
        }
    }

    pub fn supervisor_died() -> Self {
        Self::crashed("its supervisor died")
    }
}
