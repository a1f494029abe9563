//! The back end as its supervisor, its guest and its clients see it.

mod rig;

use rig::*;
use std::{
    io::{Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    thread,
};

fn expect(client: &mut UnixStream, expected: &[u8]) {
    let mut bytes = vec![0; expected.len()];
    client.read_exact(&mut bytes).unwrap();
    assert!(bytes == expected, "{}", bytes.escape_ascii());
}

#[test]
fn output_reaches_the_log_and_every_client() {
    let mut rig = Rig::start();
    let [mut open, mut half_closed] = [(); 2].map(|()| rig.attach());
    half_closed.shutdown(Shutdown::Write).unwrap();
    rig.guest_prints(b"one\r");
    rig.guest_prints(b"\ntwo\r");
    expect(&mut open, b"one\r\ntwo\r");
    rig.child
        .stdin
        .as_ref()
        .unwrap()
        .write_all(b"panic\n")
        .unwrap();
    rig.disconnect();
    expect(&mut half_closed, b"one\r\ntwo\rpanic\r\n");
    assert_eq!(rig.exit_code(open), Some(0));
    assert_eq!(rig.file("log"), "one\ntwo\r");
    assert_eq!(rig.file("stderr"), "");
}

#[test]
fn input_waits_for_buffers_even_after_its_client_leaves() {
    let mut rig = Rig::start();
    let sent: Vec<u8> = (0..=250).cycle().take(1 << 20).collect();
    let (mut client, copy) = (rig.connect(), sent.clone());
    let typist = thread::spawn(move || client.write_all(&copy).unwrap());
    let mut received = Vec::new();
    while received.len() < sent.len() {
        rig.guest_prints(b"echo");
        received.extend(rig.guest_reads());
    }
    typist.join().unwrap();
    assert!(received == sent);
}

#[test]
fn a_client_that_does_not_read_never_stalls_the_guest() {
    let mut rig = Rig::start();
    let mut asleep = rig.attach();
    for _ in 0..128 {
        rig.guest_prints(&[b'x'; 32 << 10]);
    }
    assert_eq!(rig.file("log").len(), 4 << 20);
    expect(&mut asleep, &vec![b'x'; 1 << 20]);
}

#[test]
fn a_client_too_many_is_told_and_a_place_is_reused() {
    let mut rig = Rig::start();
    let clients: Vec<_> = (0..8).map(|_| rig.attach()).collect();
    expect(&mut rig.connect(), b"cokern: this console has 8 clients");
    // Not a drop: a child that another test is starting may hold the socket open for a moment.
    clients[0].shutdown(Shutdown::Both).unwrap();
    rig.attach();
}

#[test]
fn a_malformed_ring_ends_it_with_one_line() {
    let sound = (BUFFER, 4, 0, 0);
    for (queue, descriptor, head, step, expected) in [
        (TRANSMIT, sound, QUEUE_SIZE, 1, "leaves the table"),
        (TRANSMIT, sound, 0, QUEUE_SIZE + 1, "ring index"),
        (TRANSMIT, (BUFFER, 4, NEXT, 0), 0, 1, "loops"),
        (TRANSMIT, (BUFFER, 4, NEXT, 999), 0, 1, "leaves the table"),
        (
            TRANSMIT,
            (REGION_SIZE - 2, 4, 0, 0),
            0,
            1,
            "outside its RAM",
        ),
        (TRANSMIT, (u64::MAX, 4, 0, 0), 0, 1, "outside its RAM"),
        (TRANSMIT, (HOLE, 4, 0, 0), 0, 1, "outside its RAM"),
        (TRANSMIT, (BUFFER, 4, WRITE, 0), 0, 1, "wrong way"),
        (TRANSMIT, (BUFFER, u32::MAX, 0, 0), 0, 1, "longer than"),
        (RECEIVE, sound, 0, 1, "wrong way"),
        (RECEIVE, (BUFFER, 0, WRITE, 0), 0, 1, "no room"),
    ] {
        let mut rig = Rig::start();
        let client = rig.attach();
        rig.describe(queue, 0, descriptor);
        rig.offer(queue, head, step);
        assert_eq!(rig.exit_code(client), Some(1), "{expected}");
        let stderr = rig.file("stderr");
        assert!(
            stderr.contains(expected) && stderr.lines().count() == 1,
            "{stderr}"
        );
    }
}
