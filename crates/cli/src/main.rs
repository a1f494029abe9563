//! The `cokern` command. Start with `run.rs`.

mod cgroup;
mod check;
mod console;
mod dry_run;
mod dump;
mod end;
mod error;
mod exec;
mod guest;
mod inspect;
mod logs;
mod manual;
mod output;
mod recipe;
mod restart;
mod run;
mod run_options;
mod run_payload;
mod session;
mod shm;
mod signals;
mod start;
mod stats;
mod supervisor;
mod topology;
mod up;
mod values;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use error::{Error, Result};

/// As a shell reports SIGPIPE.
const BROKEN_PIPE: u8 = 141;

/// Run stock Linux kernels side by side, each directly on its own cores and RAM
#[derive(Parser)]
#[command(name = "cokern", version, args_override_self = true)]
struct Arguments {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Boot a guest, run a command in it, and reclaim everything
    Run(Box<run_options::Options>),
    /// Run a command in a running guest
    Exec(exec::Options),
    /// List guests
    #[command(visible_alias = "ps")]
    Ls(inspect::ListOptions),
    /// Show what a guest has, and how it ended
    Inspect(inspect::Options),
    /// Show guests' use of CPU, memory, disks, network and doorbells, and their exits to the guard
    Stats(stats::Options),
    /// Draw this machine's sockets, nodes, cores, memory and devices, and who has each
    Topology(output::Json),
    /// Say whether this machine can run guests, the guard and PCI lending, and what would mend it
    Check(output::Json),
    /// Print a guest's log: its kernel's messages, its console and a detached command's output
    Logs(logs::Options),
    /// Attach to a guest's console; Ctrl-] detaches
    Console(console::Options),
    /// Ask guests to end, and kill those that do not
    Stop(end::StopOptions),
    /// Stop guests' CPUs at once
    Kill(end::Names),
    /// Stop detached guests, and start them again as they were asked for
    Restart(end::StopOptions),
    /// Wait until guests have ended, and print their exit codes
    Wait(end::Names),
    /// Forget guests that have ended, and their logs
    Rm(end::RemoveOptions),
    /// Write a guest's RAM as an ELF core, for drgn
    Dump(dump::Options),
    /// Create the regions and start the guests of cokern.toml that are missing
    Up(up::Options),
    /// Stop and remove the guests and regions of cokern.toml
    Down(up::DownOptions),
    /// Manage regions: memory that the host and guests map together
    #[command(subcommand)]
    Shm(shm::Verb),
    /// Run a command as root in an emulated machine, where cokern cannot harm this one
    Lab(cokern_lab::Options),
    /// Print the script with which a shell completes cokern's verbs and options
    Completion(manual::CompletionOptions),
    #[command(hide = true)]
    Manual(manual::ManualOptions),
    #[command(name = supervisor::VERB, hide = true)]
    Supervise,
}

fn dispatch(verb: Verb) -> Result<u8> {
    match verb {
        Verb::Run(options) => run::run(*options),
        Verb::Exec(options) => exec::exec(options),
        Verb::Ls(options) => inspect::list(&options),
        Verb::Inspect(options) => inspect::inspect(&options),
        Verb::Stats(options) => stats::stats(&options),
        Verb::Topology(options) => topology::topology(&options),
        Verb::Check(options) => check::check(&options),
        Verb::Logs(options) => logs::logs(&options),
        Verb::Console(options) => console::console(&options),
        Verb::Stop(options) => end::stop(&options),
        Verb::Kill(names) => end::kill(&names),
        Verb::Restart(options) => restart::restart(&options),
        Verb::Wait(names) => end::wait(&names),
        Verb::Rm(options) => end::remove(&options),
        Verb::Dump(options) => dump::dump(&options),
        Verb::Up(options) => up::up(&options),
        Verb::Down(options) => up::down(&options),
        Verb::Shm(verb) => shm::shm(verb),
        Verb::Lab(options) => Ok(cokern_lab::run(options)?),
        Verb::Completion(options) => manual::completion(&options),
        Verb::Manual(options) => manual::manual(&options),
        Verb::Supervise => supervisor::become_supervisor(),
    }
}

fn main() -> ExitCode {
    let verb = Arguments::parse().verb;
    let may_outlast_a_guest = !matches!(
        verb,
        Verb::Check(_) | Verb::Lab(_) | Verb::Completion(_) | Verb::Manual(_) | Verb::Supervise
    );
    let outcome = dispatch(verb);
    if may_outlast_a_guest && rustix::process::geteuid().is_root() {
        guest::sweep();
    }
    ExitCode::from(match outcome {
        Ok(status) => status,
        Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => BROKEN_PIPE,
        Err(error) => {
            error::report(&error);
            error.exit_status()
        }
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_options_are_consistent() {
        super::Arguments::command().debug_assert();
    }
}
