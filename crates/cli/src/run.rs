//! `cokern run`. `start.rs` takes it as far as a supervisor; here the guest's command is run.

use std::os::fd::OwnedFd;

use cokern_protocol::{Command, client};
use cokern_supervisor::{Ending, Order, Reply, Request, State};

use crate::error::{Error, Result, print};
use crate::run_options::Options;
use crate::supervisor::Supervisor;
use crate::{console, dry_run, guest, recipe, run_payload, start};

pub fn run(options: Options) -> Result<u8> {
    if options.dry_run {
        return dry_run::show(options.into_order(None)?);
    }
    // Before the rest, as no other cure helps without it.
    guest::registry()?;
    let recipe = recipe::of_this_command(&options);
    let order = options.into_order(recipe)?;
    let command = match &order {
        _ if order.basics().detach => {
            let name = order.basics().name.clone();
            start::start_detached(order)?;
            return print(name).map(|()| 0);
        }
        Order::Payload(_) => return run_payload::run_attached(start::spawn(order)?),
        Order::Linux(spec) => spec.command.clone(),
    };
    let supervisor = start::spawn(order)?;
    match (supervisor.await_boot()?, command) {
        ((Reply::Ready, _), Some(command)) => run_attached(supervisor, &command),
        ((Reply::Console, Some(stream)), _) => run_on_console(supervisor, stream),
        (news, _) => Err(supervisor.explain_end(news)),
    }
}

fn run_attached(supervisor: Supervisor, command: &Command) -> Result<u8> {
    let outcome = match supervisor.ask(Request::Session) {
        (Reply::Session, Some(stream)) => client::attach(stream, command),
        (Reply::Refused(why), _) => {
            let name = supervisor.name().clone();
            supervisor.await_exit();
            return Err(Error::Refused(name, why));
        }
        news => return Err(supervisor.explain_end(news)),
    };
    if let Err(gave_up @ client::Error::GaveUp) = outcome {
        supervisor.await_exit();
        return Err(gave_up.into());
    }
    let news = supervisor.ask(Request::Finish);
    let has_crashed = matches!(
        news.0,
        Reply::Ended(Ending {
            state: State::Crashed,
            ..
        })
    );
    if has_crashed || matches!(outcome, Err(client::Error::ConnectionLost)) {
        return Err(supervisor.explain_end(news));
    }
    supervisor.await_exit();
    Ok(outcome?)
}

/// Ctrl-] and signals stop the guest as `cokern stop` does.
fn run_on_console(supervisor: Supervisor, stream: OwnedFd) -> Result<u8> {
    console::follow_to_the_end(stream.into(), || supervisor.ask_to_stop())?;
    match supervisor.await_end() {
        (Reply::Ended(ending), _) if ending.exit_code == 0 => {
            supervisor.await_exit();
            Ok(0)
        }
        news => Err(supervisor.explain_end(news)),
    }
}
