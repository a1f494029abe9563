//! A session's wire format: a kind, a little-endian 32-bit length, and that many bytes.
//!
//! The agent says `Hello`, the client answers `Start`, and the agent's last frame is `Exit`; the
//! client then ends its half of the stream, and the agent closes it. Or the client answers `Export`,
//! and after the agent's `Exported` neither says more.
//!
//! A client has at most [`INPUT_WINDOW`] bytes of input under way,
//! so the agent can always read on, and a signal never waits behind input or output.

use std::io::{self, ErrorKind, Read};

use crate::export::{Export, Exported};
use crate::{Command, WindowSize};

/// The most input or output that one frame carries.
pub const MAX_DATA: usize = 256 << 10;
/// The longest encoded command: four times what Linux lets `execve` take by default.
pub const MAX_COMMAND: usize = 8 << 20;
/// How much input a client may send beyond what `Credit` frames have acknowledged.
pub const INPUT_WINDOW: usize = 1 << 20;

const HEADER_LENGTH: usize = 5;

const HELLO: u8 = 1;
const STDOUT: u8 = 2;
const STDERR: u8 = 3;
const CREDIT: u8 = 4;
const EXIT: u8 = 5;
const EXPORTED: u8 = 6;
const START: u8 = 16;
const INPUT: u8 = 17;
const END_OF_INPUT: u8 = 18;
const SIGNAL: u8 = 19;
const RESIZE: u8 = 20;
const CLOSE_STDOUT: u8 = 21;
const CLOSE_STDERR: u8 = 22;
const EXPORT: u8 = 23;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the stream ended")]
    Closed,
    #[error("cannot read the stream: {0}")]
    Read(#[source] io::Error),
    #[error("a frame of kind {kind} cannot hold these {length} bytes")]
    Malformed { kind: u8, length: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Stdout,
    Stderr,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// From the agent: its version.
    Hello(u32),
    /// From the agent: what the command wrote.
    Output(Output, &'a [u8]),
    /// From the agent: this many bytes of input have left its buffer.
    Credit(u32),
    /// From the agent: the exit status.
    Exit(u8),
    /// From the agent: where the disk is served, or why it is not.
    Exported(Result<Exported, String>),
    Start(Command),
    Export(Export),
    Input(&'a [u8]),
    EndOfInput,
    Signal(u8),
    Resize(WindowSize),
    /// Nobody reads this output any more.
    Close(Output),
}

fn postcard_of(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("every field has a postcard form")
}

impl<'a> Frame<'a> {
    /// Appends the frame to `bytes`. The caller keeps to [`MAX_DATA`] and [`MAX_COMMAND`].
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        let mut put = |kind: u8, payload: &[u8]| {
            // A length that does not fit is far past what any reader takes.
            let length = u32::try_from(payload.len()).unwrap_or(u32::MAX);
            bytes.push(kind);
            bytes.extend_from_slice(&length.to_le_bytes());
            bytes.extend_from_slice(payload);
        };
        match self {
            Self::Hello(version) => put(HELLO, &version.to_le_bytes()),
            Self::Output(Output::Stdout, data) => put(STDOUT, data),
            Self::Output(Output::Stderr, data) => put(STDERR, data),
            Self::Credit(count) => put(CREDIT, &count.to_le_bytes()),
            Self::Exit(status) => put(EXIT, &[*status]),
            Self::Exported(answer) => put(EXPORTED, &postcard_of(answer)),
            Self::Start(command) => put(START, &postcard_of(command)),
            Self::Export(export) => put(EXPORT, &postcard_of(export)),
            Self::Input(data) => put(INPUT, data),
            Self::EndOfInput => put(END_OF_INPUT, &[]),
            Self::Signal(number) => put(SIGNAL, &[*number]),
            Self::Resize(size) => put(
                RESIZE,
                [size.rows.to_le_bytes(), size.columns.to_le_bytes()].as_flattened(),
            ),
            Self::Close(Output::Stdout) => put(CLOSE_STDOUT, &[]),
            Self::Close(Output::Stderr) => put(CLOSE_STDERR, &[]),
        }
    }

    fn decode(kind: u8, payload: &'a [u8]) -> Option<Self> {
        Some(match (kind, payload) {
            (HELLO, _) => Self::Hello(u32::from_le_bytes(payload.try_into().ok()?)),
            (STDOUT, _) => Self::Output(Output::Stdout, payload),
            (STDERR, _) => Self::Output(Output::Stderr, payload),
            (CREDIT, _) => Self::Credit(u32::from_le_bytes(payload.try_into().ok()?)),
            (EXIT, &[status]) => Self::Exit(status),
            (START, _) => Self::Start(postcard::from_bytes(payload).ok()?),
            (EXPORT, _) => Self::Export(postcard::from_bytes(payload).ok()?),
            (EXPORTED, _) => Self::Exported(postcard::from_bytes(payload).ok()?),
            (INPUT, _) => Self::Input(payload),
            (END_OF_INPUT, []) => Self::EndOfInput,
            (SIGNAL, &[number]) => Self::Signal(number),
            (RESIZE, &[a, b, c, d]) => Self::Resize(WindowSize {
                rows: u16::from_le_bytes([a, b]),
                columns: u16::from_le_bytes([c, d]),
            }),
            (CLOSE_STDOUT, []) => Self::Close(Output::Stdout),
            (CLOSE_STDERR, []) => Self::Close(Output::Stderr),
            _ => return None,
        })
    }
}

/// Assembles frames from a stream, blocking or not.
#[derive(Debug)]
pub struct Reader {
    longest: usize,
    buffer: Vec<u8>,
    filled: usize,
}

impl Reader {
    /// A frame with more than `longest` bytes of payload is refused before any of it is read.
    pub fn new(longest: usize) -> Self {
        Self {
            longest,
            buffer: Vec::new(),
            filled: 0,
        }
    }

    /// The next frame, or `None` if the stream would block first.
    pub fn read(&mut self, mut stream: impl Read) -> Result<Option<Frame<'_>>, Error> {
        if !self.fill(&mut stream, HEADER_LENGTH)? {
            return Ok(None);
        }
        let [kind, length @ ..]: [u8; HEADER_LENGTH] =
            std::array::from_fn(|index| self.buffer[index]);
        let length = u32::from_le_bytes(length) as usize;
        if length > self.longest {
            return Err(Error::Malformed { kind, length });
        }
        if !self.fill(&mut stream, HEADER_LENGTH + length)? {
            return Ok(None);
        }
        self.filled = 0;
        Frame::decode(kind, &self.buffer[HEADER_LENGTH..][..length])
            .map(Some)
            .ok_or(Error::Malformed { kind, length })
    }

    fn fill(&mut self, stream: &mut impl Read, wanted: usize) -> Result<bool, Error> {
        if self.buffer.len() < wanted {
            self.buffer.resize(wanted, 0);
        }
        while self.filled < wanted {
            match stream.read(&mut self.buffer[self.filled..wanted]) {
                Ok(0) => return Err(Error::Closed),
                Ok(count) => self.filled += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::Read(error)),
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;

    use proptest::prelude::*;

    use super::*;

    /// Gives a few bytes, then would block, and so on.
    struct Trickle<'a> {
        bytes: &'a [u8],
        piece: usize,
        blocked: bool,
    }

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.blocked = !self.blocked;
            if self.blocked {
                return Err(ErrorKind::WouldBlock.into());
            }
            let length = buffer.len().min(self.piece);
            self.bytes.read(&mut buffer[..length])
        }
    }

    proptest! {
        #![proptest_config(cokern_testing::seeded())]

        #[test]
        fn every_frame_survives_any_cutting(data: Vec<u8>, number: u32, byte: u8, rows: u16, columns: u16, piece in 1..40usize) {
            let text = OsString::from_vec(data.clone());
            let size = WindowSize { rows, columns };
            let token = crate::Token::from_bytes([byte; 32]);
            let export = Export { path: text.clone(), read_only: true, address: number.into(), token };
            let command = Command {
                args: vec![text.clone()],
                env: vec![(text.clone(), text.clone())],
                dir: Some(text.into()),
                stdin: true,
                terminal: Some(size),
                main: false,
                user: Some(number.to_string()),
            };
            let frames = [
                Frame::Hello(number), Frame::Output(Output::Stdout, &data), Frame::Output(Output::Stderr, &data),
                Frame::Credit(number), Frame::Exit(byte), Frame::Start(command), Frame::Input(&data), Frame::EndOfInput,
                Frame::Signal(byte), Frame::Resize(size), Frame::Close(Output::Stdout), Frame::Close(Output::Stderr),
                Frame::Export(export), Frame::Exported(Ok(Exported { port: rows, size: number.into(), block_size: number })),
            ];
            let mut bytes = Vec::new();
            frames.iter().for_each(|frame| frame.encode(&mut bytes));
            let mut stream = Trickle { bytes: &bytes, piece, blocked: false };
            let mut reader = Reader::new(MAX_DATA);
            for expected in frames {
                loop {
                    if let Some(frame) = reader.read(&mut stream).unwrap() {
                        prop_assert_eq!(frame, expected);
                        break;
                    }
                }
            }
            prop_assert!(stream.bytes.is_empty());
        }

        #[test]
        fn garbage_never_grows_the_buffer(kind in 0..24u8, length in prop_oneof![0..80u32, any::<u32>()], rest: Vec<u8>) {
            let bytes = [&[kind][..], &length.to_le_bytes(), &rest].concat();
            let mut stream = &bytes[..];
            let mut reader = Reader::new(64);
            while reader.read(&mut stream).is_ok() {}
            prop_assert!(reader.buffer.len() <= HEADER_LENGTH + 64);
        }
    }
}
