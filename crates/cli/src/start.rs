//! From an order to its supervisor: refuse what cannot be, prepare what is slow, and hand over.

use cokern_kernels::{Config, Prefix};
use cokern_supervisor::{
    Basics, Drivers, Name, Order, Placement, Plan, Record, RegistryError, Reply, Request, Spec,
    State, check_links, payload, region, served, volume,
};

use crate::error::{Error, Result};
use crate::guest::{Guest, registry};
use crate::supervisor::Supervisor;

/// Changes nothing. The supervisor plans again, under a lock; this is so that a refusal comes at once.
pub fn check(order: &mut Order) -> Result<Placement> {
    let others = check_needs(order)?;
    match order {
        Order::Linux(spec) => {
            cokern_pci::check(&spec.pci, spec.guard)?;
            let plan = Plan::new(spec, &others)?;
            spec.network.check()?;
            Ok(plan.placement)
        }
        Order::Payload(spec) => Ok(payload::Plan::new(spec, &spec.read()?, &others)?.placement),
    }
}

/// All but what a predecessor would still hold. Returns the other guests.
pub fn check_needs(order: &mut Order) -> Result<Vec<Record>> {
    match order {
        Order::Linux(spec) => check_linux(spec),
        Order::Payload(spec) => spec
            .read()
            .map_err(Into::into)
            .and_then(|_| check_basics(&spec.basics)),
    }
}

/// Returns the other guests, which only root can see.
fn check_basics(basics: &Basics) -> Result<Vec<Record>> {
    if basics.guard {
        cokern_host::check_guard()?;
    }
    region::check(&basics.regions)?;
    let mut others = registry().map_or(Ok(Vec::new()), |registry| registry.settle())?;
    others.retain(|other| Some(other.supervisor) != basics.predecessor);
    if others.iter().any(|other| other.name == basics.name) {
        return Err(RegistryError::Taken(basics.name.clone()).into());
    }
    Ok(others)
}

/// Those that have to be up first.
fn needed_peers(spec: &Spec) -> Vec<Name> {
    let is_needed = |peer: &&Name| spec.predecessor.is_none() || spec.is_served_by(peer);
    spec.links.iter().filter(is_needed).cloned().collect()
}

fn check_linux(spec: &mut Spec) -> Result<Vec<Record>> {
    Drivers::check(spec, &Config::of(&spec.kernel)?)?;
    volume::check(&mut spec.volumes)?;
    let others = check_basics(spec)?;
    check_links(&spec.name, &needed_peers(spec), &others)?;
    served::check_router(spec.router.as_ref(), &others)?;
    let is_reserved = |name: &&str| name.eq_ignore_ascii_case(spec.name.as_str());
    if spec.network.is_nat() && ["host", "localhost"].iter().any(is_reserved) {
        return Err(Error::ReservedName(spec.name.clone()));
    }
    Ok(others)
}

/// This is slow where a module has to be built.
pub fn prepare(order: &mut Order) -> Result<()> {
    let prefix = Prefix::of_running_program()?;
    cokern_host::load_modules(&prefix)?;
    if let Order::Linux(spec) = order {
        spec.drivers = Drivers::find(spec, &Config::of(&spec.kernel)?, &prefix)?;
        for peer in needed_peers(spec) {
            Guest::find(&peer)?.await_boot()?;
        }
    }
    Ok(())
}

/// The guest is on its way up once this returns.
pub fn spawn(mut order: Order) -> Result<Supervisor> {
    check(&mut order)?;
    prepare(&mut order)?;
    Supervisor::spawn(&Prefix::of_running_program()?, &order)
}

/// Returns once `exec` would work.
pub fn start_detached(order: Order) -> Result<()> {
    let supervisor = spawn(order)?;
    let news = match supervisor.await_boot()? {
        (Reply::Ready, _) => match supervisor.ask(Request::Detach) {
            (Reply::Detached, _) => return Ok(()),
            // Its command was quick. It stays in `ls -a` like any other.
            (Reply::Ended(ending), _) if ending.state == State::Exited => None,
            news => Some(news),
        },
        // Its init was quick.
        (Reply::Ended(ending), _) if ending.exit_code == 0 => None,
        news => Some(news),
    };
    match news {
        Some(news) => Err(supervisor.explain_end(news)),
        None => {
            supervisor.await_exit();
            Ok(())
        }
    }
}
