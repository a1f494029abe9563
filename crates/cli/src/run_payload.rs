//! `cokern run --payload`. In the foreground, the payload's log is the output.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::thread;

use cokern_log::LogReader;
use cokern_supervisor::{HeldSignals, KILLED, Process, Reply, State};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::Signal;

use crate::error::{Result, failed};
use crate::logs::print_log;
use crate::signals::hold_signals;
use crate::supervisor::Supervisor;

pub fn run_attached(supervisor: Supervisor) -> Result<u8> {
    let log = match supervisor.await_boot()? {
        (Reply::Ready, Some(log)) => log,
        news => return Err(supervisor.explain_end(news)),
    };
    if let Err(error) = follow(supervisor.process(), &log) {
        supervisor.await_exit();
        return Err(error);
    }
    match supervisor.await_end().0 {
        Reply::Ended(ending) if ending.state == State::Exited && ending.exit_code != KILLED => {
            supervisor.await_exit();
            Ok(ending.exit_code)
        }
        // Without the log, which has been shown.
        reply => Err(supervisor.explain_end((reply, None))),
    }
}

fn follow(supervisor: Process, log: &OwnedFd) -> Result<()> {
    // If the payload was quick, the file has lost its name already.
    let log = LogReader::open(format!("/proc/self/fd/{}", log.as_raw_fd()))
        .map_err(failed("open the payload's log"))?;
    let signals = hold_signals()?;
    thread::spawn(move || stop_on_signal(signals, supervisor));
    print_log(log, supervisor.open())
}

/// The first acts as `cokern stop` does. A second ends this process, and so the payload.
fn stop_on_signal(signals: HeldSignals, supervisor: Process) -> io::Result<()> {
    retry_on_intr(|| poll(&mut [PollFd::new(&signals, PollFlags::IN)], None))?;
    rustix::io::read(&signals, &mut [0; size_of::<libc::signalfd_siginfo>()])?;
    drop(signals);
    supervisor.signal(Signal::TERM);
    // Every other thread holds them back still.
    loop {
        thread::park();
    }
}
