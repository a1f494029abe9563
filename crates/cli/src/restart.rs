//! `cokern restart`.

use std::env::set_current_dir;
use std::time::Duration;

use cokern_supervisor::{Name, Order};

use crate::cgroup::Visit;
use crate::end::{self, StopOptions};
use crate::error::{Error, Result, failed, print, report};
use crate::guest::Guest;
use crate::{recipe, start};

/// One after the other, so that each finds its peers up.
pub fn restart(options: &StopOptions) -> Result<u8> {
    let restart = |name: Name| restart_one(&name, options.time).and_then(|()| print(name));
    options.names.for_each(|name| Ok(name.clone()), restart)
}

fn restart_one(name: &Name, grace: Option<Duration>) -> Result<()> {
    let guest = Guest::find(name)?;
    let folder = guest.registry.folder(name);
    let recipe = (folder.recipe()?).ok_or_else(|| Error::Foreground(name.clone()))?;
    if set_current_dir(&recipe.folder).is_err() {
        report(&format_args!(
            "the folder {:?} is gone, and with it any relative path of {name}",
            recipe.folder
        ));
        set_current_dir(folder.path()).map_err(failed("leave the current folder"))?;
    }
    let order = recipe::follow(recipe, name)?;
    let supervisor = Some(guest.record.supervisor).filter(|it| !it.has_ended());
    let _visit = supervisor.and_then(|it| Visit::to(it.pid));
    start_in_place_of(guest, order, grace)
}

/// It keeps the old guest's log, and its addresses.
pub fn start_in_place_of(old: Guest, mut order: Order, grace: Option<Duration>) -> Result<()> {
    order.basics_mut().predecessor = Some(old.record.supervisor);
    // First, so that a guest whose kernel, root or volume is gone is left running.
    start::check_needs(&mut order)?;
    start::prepare(&mut order)?;
    end::Leaving::stop(old, grace).see_off()?;
    // It checks and prepares again, since the kernel or a peer may have changed during the stop.
    start::start_detached(order)
}
