//! `cokern console`: this terminal, joined to the guest's /dev/hvc0.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cokern_protocol::client::RawMode;
use cokern_supervisor::Name;

use crate::error::{Error, Result, failed};
use crate::guest::Guest;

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
    Over,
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
            || detach.is_some()
        {
            return Event::Over;
        }
    }
    Event::InputEnded
}

pub fn console(options: &Options) -> Result<u8> {
    let guest = Guest::find_running(&options.name)?;
    let Some(console) = guest.reach(|folder| UnixStream::connect(folder.console_socket())) else {
        return Err(Error::NotRunning(
            options.name.clone(),
            guest.await_end(None),
        ));
    };
    let on_terminal = io::stdin().is_terminal();
    if on_terminal {
        let _ = writeln!(
            io::stderr(),
            "Attached to {}. Enter starts a shell, and Ctrl-] detaches.",
            options.name
        );
    }
    let _raw_mode = on_terminal
        .then(RawMode::enter)
        .transpose()
        .map_err(failed("set up the terminal"))?;

    let (sender, events) = mpsc::sync_channel(16);
    let (input_sender, input_console) = (
        sender.clone(),
        console
            .try_clone()
            .map_err(failed("attach to the console"))?,
    );
    thread::spawn(move || input_sender.send(pass_input(input_console)));
    thread::spawn(move || {
        chunks(console)
            .map(Event::Output)
            .chain([Event::Over])
            .try_for_each(|event| sender.send(event))
    });

    let (mut stdout, mut patience) = (io::stdout(), Duration::MAX);
    loop {
        match events.recv_timeout(patience) {
            Ok(Event::Output(chunk)) => stdout
                .write_all(&chunk)
                .and_then(|()| stdout.flush())
                .map_err(Error::Output)?,
            Ok(Event::InputEnded) => patience = SILENCE,
            Ok(Event::Over) | Err(_) => return Ok(0),
        }
    }
}
