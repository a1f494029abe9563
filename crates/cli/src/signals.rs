//! The signals that would end a command, held until it has tidied up.

use cokern_supervisor::HeldSignals;

use crate::error::{Result, failed};

pub fn hold_signals() -> Result<HeldSignals> {
    HeldSignals::hold(&[libc::SIGHUP, libc::SIGINT, libc::SIGTERM]).map_err(failed("catch signals"))
}
