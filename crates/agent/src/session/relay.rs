//! Moves bytes between a client and its command, never blocking on either.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use cokern_protocol::frame::{Frame, INPUT_WINDOW, MAX_DATA, Output, Reader};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};

use crate::children::Child;
use crate::launch::{self, Streams};

const OUTPUTS: [Output; 2] = [Output::Stdout, Output::Stderr];
/// More than a terminal can hold. Unlike a pipe, it cannot say how much it does.
const TERMINAL_CAPACITY: usize = 1 << 20;
const END_OF_FILE_KEY: u8 = 4;

pub struct Relay<'a> {
    stream: &'a File,
    child: &'a Child,
    streams: Streams,
    status: Option<u8>,
    /// Once the command has ended, how much more to take from each output. A process that it left
    /// behind may write for ever.
    left_to_drain: [usize; 2],
    input: VecDeque<u8>,
    input_ended: bool,
    mid_line: bool,
    credit_owed: usize,
    outgoing: Vec<u8>,
    sent: usize,
    scratch: Vec<u8>,
}

impl<'a> Relay<'a> {
    pub fn new(stream: &'a File, child: &'a Child, streams: Streams) -> Self {
        Self {
            stream,
            child,
            streams,
            status: None,
            left_to_drain: [0; 2],
            input: VecDeque::new(),
            input_ended: false,
            mid_line: false,
            credit_owed: 0,
            outgoing: Vec::new(),
            sent: 0,
            scratch: vec![0; MAX_DATA],
        }
    }

    pub fn status(&self) -> Option<u8> {
        self.status
    }

    /// Runs until the command has ended and its output is sent. An error means the client is gone.
    pub fn run(&mut self) -> io::Result<()> {
        let mut reader = Reader::new(MAX_DATA);
        loop {
            let [client, ended, stdout, stderr, _] = self.wait()?;
            if client && let Some(frame) = reader.read(self.stream).map_err(io::Error::other)? {
                self.obey(frame)?;
            }
            if ended {
                self.note_end()?;
            }
            self.feed_input()?;
            for (output, ready) in OUTPUTS.into_iter().zip([stdout, stderr]) {
                if ready || self.is_draining() {
                    self.collect(output);
                }
            }
            self.flush()?;
            if self.is_draining() && self.streams.stdout.is_none() && self.streams.stderr.is_none()
            {
                return Ok(());
            }
        }
    }

    fn is_draining(&self) -> bool {
        self.status.is_some() && self.outgoing.is_empty()
    }

    /// Sleeps until one of the client, the command's end, stdout, stderr and stdin is ready.
    fn wait(&self) -> io::Result<[bool; 5]> {
        fn watch(
            file: &Option<File>,
            wanted: bool,
            flags: PollFlags,
        ) -> Option<(BorrowedFd<'_>, PollFlags)> {
            file.as_ref()
                .filter(|_| wanted)
                .map(|file| (file.as_fd(), flags))
        }
        let (running, idle) = (self.status.is_none(), self.outgoing.is_empty());
        let client = if running && idle {
            PollFlags::IN
        } else {
            PollFlags::IN | PollFlags::OUT
        };
        let sources = [
            Some((self.stream.as_fd(), client)),
            running.then(|| (self.child.as_fd(), PollFlags::IN)),
            watch(&self.streams.stdout, idle, PollFlags::IN),
            watch(&self.streams.stderr, idle, PollFlags::IN),
            watch(&self.streams.stdin, !self.input.is_empty(), PollFlags::OUT),
        ];
        let mut polled: Vec<_> = sources
            .iter()
            .flatten()
            .map(|&(fd, flags)| PollFd::from_borrowed_fd(fd, flags))
            .collect();
        retry_on_intr(|| poll(&mut polled, None))?;
        let mut results = polled.iter().map(|result| !result.revents().is_empty());
        Ok(sources.map(|source| source.is_some() && results.next() == Some(true)))
    }

    fn obey(&mut self, frame: Frame<'_>) -> io::Result<()> {
        match frame {
            Frame::Input(data) if self.input.len() + data.len() <= INPUT_WINDOW => {
                self.mid_line = !matches!(data.last(), Some(b'\n' | b'\r'));
                self.input.extend(data);
            }
            Frame::EndOfInput if self.streams.terminal.is_some() => {
                // In the middle of a line, the first press only delivers the line.
                self.input.extend(std::iter::repeat_n(
                    END_OF_FILE_KEY,
                    1 + usize::from(self.mid_line),
                ));
            }
            Frame::EndOfInput => self.input_ended = true,
            Frame::Signal(number) => {
                match number.into() {
                    // These come from a keyboard, which means the whole job.
                    signal @ (libc::SIGINT | libc::SIGQUIT) => self.child.signal_group(signal),
                    signal => self.child.signal(signal),
                };
            }
            Frame::Resize(size) => {
                if let Some(terminal) = &self.streams.terminal {
                    // This fails once the command has hung its terminal up.
                    let _ = launch::resize(terminal, size);
                }
            }
            // Closing our every end of a terminal hangs it up.
            Frame::Close(_) if self.streams.terminal.is_some() => self.streams = Streams::default(),
            Frame::Close(Output::Stdout) => self.streams.stdout = None,
            Frame::Close(Output::Stderr) => self.streams.stderr = None,
            _ => return Err(io::Error::other("the client broke the protocol")),
        }
        Ok(())
    }

    fn note_end(&mut self) -> io::Result<()> {
        self.status = Some(self.child.wait()?);
        for (left, file) in self
            .left_to_drain
            .iter_mut()
            .zip([&self.streams.stdout, &self.streams.stderr])
        {
            *left = match file {
                Some(_) if self.streams.terminal.is_some() => TERMINAL_CAPACITY,
                Some(pipe) => ioctl_fionread(pipe)?.try_into().map_err(io::Error::other)?,
                None => 0,
            };
        }
        Ok(())
    }

    /// Input that the command has closed earns no credit, so the client stops reading its own.
    fn feed_input(&mut self) -> io::Result<()> {
        if let Some(stdin) = &mut self.streams.stdin
            && !self.input.is_empty()
        {
            match stdin.write(self.input.as_slices().0) {
                Ok(count) => {
                    self.input.drain(..count);
                    self.credit_owed += count;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => self.streams.stdin = None,
            }
        }
        if self.input_ended && self.input.is_empty() {
            self.streams.stdin = None;
        }
        if self.credit_owed >= INPUT_WINDOW / 4 {
            let credit = std::mem::take(&mut self.credit_owed)
                .try_into()
                .map_err(io::Error::other)?;
            Frame::Credit(credit).encode(&mut self.outgoing);
        }
        Ok(())
    }

    fn collect(&mut self, output: Output) {
        let (source, left) = match output {
            Output::Stdout => (&mut self.streams.stdout, &mut self.left_to_drain[0]),
            Output::Stderr => (&mut self.streams.stderr, &mut self.left_to_drain[1]),
        };
        let Some(file) = source else { return };
        let running = self.status.is_none();
        let most = if running {
            MAX_DATA
        } else {
            MAX_DATA.min(*left)
        };
        match file.read(&mut self.scratch[..most]) {
            Err(error) if running && error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => *source = None,
            Ok(count) => {
                *left = left.saturating_sub(count);
                Frame::Output(output, &self.scratch[..count]).encode(&mut self.outgoing);
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.sent < self.outgoing.len() {
            match self.stream.write(&self.outgoing[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        self.outgoing.clear();
        self.sent = 0;
        Ok(())
    }
}
