use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use super::*;
use crate::frame::{Frame, Output};

/// Records a session with an agent that sends `frames`, then `garbage`, then nothing.
fn record_from(frames: &[Frame<'_>], garbage: &[u8]) -> (Result<u8, Error>, Vec<u8>) {
    let (mut agent, client) = UnixStream::pair().unwrap();
    let mut bytes = Vec::new();
    frames.iter().for_each(|frame| frame.encode(&mut bytes));
    agent.write_all(&[&bytes, garbage].concat()).unwrap();
    agent.shutdown(Shutdown::Write).unwrap();
    let log = tempfile::NamedTempFile::new().unwrap();
    let result = record(client.into(), &Command::default(), log.reopen().unwrap());
    (result, std::fs::read(log.path()).unwrap())
}

const HELLO: Frame<'_> = Frame::Hello(VERSION);

#[test]
fn both_outputs_and_the_status_are_recorded() {
    let frames = [
        HELLO,
        Frame::Output(Output::Stdout, b"a\0"),
        Frame::Output(Output::Stderr, b"\xff"),
        Frame::Exit(3),
    ];
    let (result, log) = record_from(&frames, &[]);
    assert_eq!((result.unwrap(), &log[..]), (3, &b"a\0\xff"[..]));
}

#[test]
fn an_early_end_is_a_lost_connection() {
    assert!(matches!(
        record_from(&[], &[]).0,
        Err(Error::ConnectionLost)
    ));
    assert!(matches!(
        record_from(&[HELLO], &[2, 9, 0, 0, 0, 1]).0,
        Err(Error::ConnectionLost)
    ));
}

#[test]
fn a_broken_agent_is_refused() {
    assert!(matches!(
        record_from(&[Frame::Hello(99)], &[]).0,
        Err(Error::Version(99))
    ));
    assert!(matches!(
        record_from(&[Frame::Exit(0)], &[]).0,
        Err(Error::OutOfTurn)
    ));
    assert!(matches!(
        record_from(&[HELLO, Frame::Signal(9)], &[]).0,
        Err(Error::OutOfTurn)
    ));
    assert!(matches!(
        record_from(&[HELLO], &[2, 255, 255, 255, 255]).0,
        Err(Error::Malformed(_))
    ));
}

#[test]
fn the_agent_closes_first() {
    let (mut agent, client) = UnixStream::pair().unwrap();
    let mut bytes = Vec::new();
    [HELLO, Frame::Exit(0)]
        .iter()
        .for_each(|frame| frame.encode(&mut bytes));
    agent.write_all(&bytes).unwrap();
    let client = std::thread::spawn(|| {
        record(
            client.into(),
            &Command::default(),
            tempfile::tempfile().unwrap(),
        )
    });
    io::copy(&mut agent, &mut io::sink()).unwrap();
    // An empty write fails once the client has closed its reading half too.
    assert_eq!(agent.write(&[]).unwrap(), 0);
    drop(agent);
    assert_eq!(client.join().unwrap().unwrap(), 0);
}
