//! Shows a long step on stderr while that is a terminal, and leaves no trace of it.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const TICK: Duration = Duration::from_millis(200);

/// Zeroing less RAM than this is over before anyone waits for it.
pub const MUCH_RAM: u64 = 1 << 30;

/// Shown until it is dropped.
pub struct Step(ProgressBar);

impl Step {
    /// One whose end cannot be foreseen.
    pub fn new(what: String) -> Self {
        Self::start(ProgressBar::new_spinner(), "{elapsed} {wide_msg}", what)
    }

    pub fn of_bytes(what: String, total: u64) -> Self {
        let template = "{msg} {wide_bar} {bytes} of {total_bytes}";
        Self::start(ProgressBar::new(total), template, what)
    }

    fn start(bar: ProgressBar, template: &str, what: String) -> Self {
        let style = ProgressStyle::with_template(&format!("{{spinner}} {template}"));
        let bar = (bar.with_style(style.expect("the templates are ours")))
            .with_message(what.replace(char::is_control, " "))
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.tick();
            bar.enable_steady_tick(TICK);
        }
        Self(bar)
    }

    pub fn set_done(&self, bytes: u64) {
        self.0.set_position(bytes);
    }
}

impl Drop for Step {
    /// Its thread ends here, so that it takes no signal that the caller holds back later.
    fn drop(&mut self) {
        self.0.disable_steady_tick();
    }
}
