//! `cokern console`: this terminal, joined to the guest's /dev/hvc0.

use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cokern_protocol::client::RawMode;
use cokern_supervisor::{HeldSignals, Name, State};
use rustix::event::{PollFd, PollFlags, poll};

use crate::error::{Error, Result, failed, report};
use crate::guest::Guest;
use crate::signals::hold_signals;

/// Ctrl-], as in telnet and virsh.
const DETACH_KEY: u8 = 0x1d;
/// After the end of piped input, the answer is taken to be over when the guest is this long silent.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Options {
    name: Name,
}

enum Event {
    Output(Vec<u8>),
    InputEnded,
    Detached,
    Closed,
}

fn chunks(mut source: impl Read) -> impl Iterator<Item = Vec<u8>> {
    std::iter::from_fn(move || {
        let mut chunk = [0; 4096];
        let count = source.read(&mut chunk).ok().filter(|&count| count > 0)?;
        Some(chunk[..count].to_vec())
    })
}

fn pass_input(mut console: UnixStream) -> Event {
    for chunk in chunks(io::stdin()) {
        let detach = chunk.iter().position(|&byte| byte == DETACH_KEY);
        if console
            .write_all(&chunk[..detach.unwrap_or(chunk.len())])
            .is_err()
        {
            return Event::Closed;
        }
        if detach.is_some() {
            return Event::Detached;
        }
    }
    Event::InputEnded
}

/// Returns whether it was the far end that closed. After piped input, `silence` ends it too.
/// `on_detach` says whether to go on.
fn relay(
    console: UnixStream,
    signals: &HeldSignals,
    silence: Duration,
    on_detach: impl Fn() -> bool,
) -> Result<bool> {
    let attach = failed("attach to the console");
    let _raw_mode = io::stdin()
        .is_terminal()
        .then(RawMode::enter)
        .transpose()
        .map_err(failed("set up the terminal"))?;
    let (signalled, input_console) = (signals.as_fd().try_clone_to_owned())
        .and_then(|signalled| Ok((signalled, console.try_clone()?)))
        .map_err(attach)?;

    let (sender, events) = mpsc::sync_channel(16);
    let (input_sender, signal_sender) = (sender.clone(), sender.clone());
    thread::spawn(move || input_sender.send(pass_input(input_console)));
    thread::spawn(move || {
        let _ =
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&signalled, PollFlags::IN)], None));
        signal_sender.send(Event::Detached)
    });
    thread::spawn(move || {
        chunks(console)
            .map(Event::Output)
            .chain([Event::Closed])
            .try_for_each(|event| sender.send(event))
    });

    let (mut stdout, mut patience) = (io::stdout(), Duration::MAX);
    loop {
        match events.recv_timeout(patience) {
            Ok(Event::Output(chunk)) => stdout
                .write_all(&chunk)
                .and_then(|()| stdout.flush())
                .map_err(Error::Output)?,
            Ok(Event::InputEnded) => patience = silence,
            Ok(Event::Closed) => return Ok(true),
            Ok(Event::Detached) if on_detach() => {}
            Ok(Event::Detached) | Err(_) => return Ok(false),
        }
    }
}

/// Relays until the console closes. Ctrl-] and signals call `stop`, and do nothing else.
pub fn follow_to_the_end(console: UnixStream, stop: impl Fn()) -> Result<()> {
    let signals = std::mem::ManuallyDrop::new(hold_signals()?);
    let go_on = || {
        stop();
        true
    };
    relay(console, &signals, Duration::MAX, go_on).map(drop)
}

pub fn console(Options { name }: &Options) -> Result<u8> {
    let guest = Guest::find_running_linux(name, "attach to")?;
    let console = guest.reach(|folder| UnixStream::connect(folder.console_socket()));
    let (console, connection) = console
        .zip(guest.connection())
        .ok_or_else(|| guest.not_running())?;
    if io::stdin().is_terminal() {
        let _ = writeln!(
            io::stderr(),
            "Attached to {name}. Enter starts a shell, and Ctrl-] detaches."
        );
    }
    // A signal takes its course only once the terminal is restored.
    if !relay(console, &hold_signals()?, SILENCE, || false)? {
        return Ok(0);
    }
    match guest.explain_break(&connection) {
        Some(ending) if ending.state == State::Exited => {
            report(&Error::Ended(name.clone(), ending));
            Ok(0)
        }
        Some(ending) => Err(Error::Ended(name.clone(), ending)),
        None => Err(Error::ConsoleClosed(name.clone())),
    }
}
