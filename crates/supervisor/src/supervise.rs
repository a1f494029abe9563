//! The life of a supervisor: claim a name, then launch, watch and stop, as often as it restarts.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use cokern_host::PartitionError;
use cokern_net::Network;

use crate::clients::{Clients, OWNER};
use crate::error::{LaunchError, failed};
use crate::launch::{Guest, launch};
use crate::post::Post;
use crate::sequel::{Sequel, keep};
use crate::watch::{Cause, Watch};
use crate::{
    Connection, Ending, FAILED, Order, Record, Registry, Reply, Spec, State, payload, pinning,
};

/// Returns once the guest has ended and everything is back. All news, errors too, goes to `owner`,
/// the connection to our parent.
pub fn supervise(order: Order, owner: Connection) {
    let owner = Arc::new(owner);
    if let Err(error) = claim_and_run(order, &owner) {
        owner.send(&Reply::Refused(error.to_string()), None);
    }
}

fn claim_and_run(order: Order, owner: &Arc<Connection>) -> Result<(), LaunchError> {
    let registry = Registry::default();
    let mut record = Record::new(&order).map_err(failed("read /proc"))?;
    // A retry of that `cokern run` may already be on its way to this name.
    if order.basics().owner.is_doomed() {
        return Ok(());
    }
    let folder = registry.claim(&mut record, order.basics().predecessor)?;
    // So that a panic of ours is in the log.
    if let Ok(log) = File::options().append(true).open(folder.log()) {
        let _ = rustix::stdio::dup2_stderr(log);
    }
    let forget_unless_detached = |record: &Record| match record.owner {
        Some(_) => registry.remove(&record.name, record.supervisor),
        None => Ok(()),
    };

    let mut post = Clients::listen(&folder.control_socket(), Arc::clone(owner))
        .and_then(|clients| Post::new(&registry, record.clone(), clients))
        .map_err(|cause| {
            let _ = forget_unless_detached(&record);
            LaunchError::Io("make the supervisor's socket", cause)
        })?;
    let outcome = run_to_the_end(order, &mut post);
    forget_unless_detached(&post.record)?;
    // For those who came while the CPUs and RAM went back.
    post.clients.announce(&post.record, &folder);
    outcome
}

fn run_to_the_end(mut order: Order, post: &mut Post<'_>) -> Result<(), LaunchError> {
    let basics = order.basics().clone();
    (basics.recipe.iter()).try_for_each(|recipe| post.folder().save_recipe(recipe))?;
    let mut sequel = Sequel::new(&basics);
    let mut outcome = run(&order, post, &mut sequel);
    loop {
        let pause = match outcome {
            // There is a record to keep, so this is an ending like any other.
            Err(error) if post.record.restarts > 0 && post.record.ending.is_none() => {
                sequel.conclude(Ending::exited(error, FAILED), post)?
            }
            outcome => outcome?,
        };
        if !pause.map_or(Ok(false), |time| sequel.pause(time, post))? {
            return Ok(());
        }
        post.record.restarts += 1;
        outcome = (order.renew()).and_then(|()| run(&order, post, &mut sequel));
    }
}

/// Returns the pause before the next run, if there is one.
fn run(
    order: &Order,
    post: &mut Post<'_>,
    sequel: &mut Sequel<'_>,
) -> Result<Option<Duration>, LaunchError> {
    if let Some(cpus) = &order.basics().backend_cpus {
        pinning::pin_supervisor(cpus).map_err(failed("move to the --backend-cpus"))?;
    }
    match order {
        Order::Linux(spec) => run_linux(spec, post, sequel),
        Order::Payload(spec) => payload::run(spec, post, sequel),
    }
}

fn run_linux(
    spec: &Spec,
    post: &mut Post<'_>,
    sequel: &mut Sequel<'_>,
) -> Result<Option<Duration>, LaunchError> {
    let mut guest = launch(spec, post)?;
    // Loading took megabytes, which the allocator would keep for the guest's whole life.
    // SAFETY: it only returns free memory to the kernel.
    unsafe { libc::malloc_trim(0) };
    let of_network = guest.network.iter().flat_map(Network::warnings);
    for warning in of_network.chain(guest.pci.iter().flat_map(|bus| bus.warnings.clone())) {
        guest.log.note(&warning);
        post.clients.tell(OWNER, &Reply::Warning(warning));
    }
    if spec.runs_on_console() {
        let console = UnixStream::connect(post.folder().console_socket())
            .map_err(failed("attach to the console"))?;
        let owner = post.clients.get(OWNER);
        owner.inspect(|owner| owner.send(&Reply::Console, Some(console.as_fd())));
    }

    let cause = Watch::new(spec, post, &mut guest).run();
    let ending = stop(&mut guest, cause);
    post.record.guard_exits = guest.remains.partition.guard_exits();
    let can_keep = ending.state == State::Crashed && !ending.stuck && !post.record.told_to_end;
    if spec.keep_crashed && can_keep {
        return keep(&guest.into_remains()?, ending, post).map(|()| None);
    }
    // Before the devices go, so that whoever loses a session has the reason already.
    sequel.conclude(ending, post)
}

fn stop(guest: &mut Guest, cause: Cause) -> Ending {
    let partition = &guest.remains.partition;
    let stopped = partition.stop();
    guest.log.finish();
    let ending = match (partition.breach(), cause) {
        (Some(breach), _) => Ending::crashed(breach),
        (None, Cause::Panic) => Ending::crashed(guest.log.cause_of_panic()),
        (None, Cause::Other(ending)) => ending,
    };
    let ending = match guest.transport.close_disks() {
        Ok(()) => ending,
        Err(error) => Ending::crashed(format_args!("{}; {error}", ending.reason)),
    };
    unless_stuck(ending, stopped)
}

pub(crate) fn unless_stuck(ending: Ending, stopped: Result<(), PartitionError>) -> Ending {
    match stopped {
        Ok(()) => ending,
        Err(stuck) => Ending {
            stuck: true,
            ..Ending::crashed(format_args!("{}; {stuck}", ending.reason))
        },
    }
}
