//! `--payload`: a bare-metal program in place of Linux. It has no agent and no device.

mod launch;
mod log;
mod plan;
mod watch;

use std::time::Duration;

pub use plan::{Error, Plan, Spec};

use crate::clients::OWNER;
use crate::error::LaunchError;
use crate::post::Post;
use crate::sequel::Sequel;
use crate::supervise::unless_stuck;
use crate::{Ending, Reply};

/// Returns the pause before the next run, if there is one.
pub(crate) fn run(
    spec: &Spec,
    post: &mut Post<'_>,
    sequel: &mut Sequel<'_>,
) -> Result<Option<Duration>, LaunchError> {
    let mut payload = launch::launch(spec, post)?;
    let ending = watch::Watch::new(post, &mut payload).run(spec.basics.boot_timeout);

    let stopped = payload.partition.stop();
    let ending = payload.partition.breach().map_or(ending, Ending::crashed);
    let ending = unless_stuck(ending, stopped);
    post.record.guard_exits = payload.partition.guard_exits();
    // Garbage there changes nothing now.
    let _ = payload.log.copy_from(&mut payload.report);
    if let Some(warning) = payload.log.untold_loss() {
        post.clients.tell(OWNER, &Reply::Warning(warning));
    }
    sequel.conclude(ending, post)
}
