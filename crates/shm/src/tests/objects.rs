//! What each kind of object promises, and what it refuses.

use std::sync::atomic::Ordering::Relaxed;

use super::world::{BRIEFLY, World, next};
use crate::Error::*;
use crate::{
    MAX_CAPACITY, MAX_NAME, MAX_OBJECTS, MAX_PARTIES, MIN_SIZE, Region, SEMAPHORE_MAX, Semaphore,
    Wait, Word,
};

#[test]
fn a_region_must_be_blank_or_of_this_version() {
    for (first, error) in [(b"my data!", Foreign), (b"cokern\0\x02", Version)] {
        let member = World::new(MIN_SIZE).member();
        let bytes = crate::memory::Memory::of(&member);
        bytes.bytes(0, 8).write(0, first).unwrap();
        assert_eq!(Region::attach(member.clone()).err(), Some(error));
        assert_eq!(bytes.u64(0).load(Relaxed).to_le_bytes(), *first);
    }
    assert_eq!(
        Region::attach(World::new(MIN_SIZE / 2).member()).err(),
        Some(BadSize)
    );
}

#[test]
fn a_name_finds_one_object_of_one_kind() {
    let world = World::new(1 << 20);
    let (first, second) = (world.join(), world.join());
    first.allocate(5000).unwrap().bytes().fill(0xff).unwrap();
    let area = first.area("a", 5000).unwrap();
    let mut bytes = [1; 5000];
    area.bytes().read(0, &mut bytes).unwrap();
    assert_eq!(bytes, [0; 5000]);
    // SAFETY: no other thread has this region.
    (unsafe { area.bytes().as_mut_slice() })[4998..].copy_from_slice(b"ab");
    // SAFETY: as above.
    assert_eq!(&unsafe { area.bytes().as_slice() }[4997..], b"\0ab");
    assert_eq!(second.area("a", 0).unwrap().offset(), area.offset());
    for (result, error) in [
        (second.area("a", 1).err(), Mismatch),
        (second.mutex("a").err(), Mismatch),
        (second.area("b", 0).err(), NotFound),
        (second.area("", 1).err(), BadName),
        (second.area("a\0", 1).err(), BadName),
        (second.area([b'x'; MAX_NAME + 1], 1).err(), BadName),
        (second.area("b", usize::MAX).err(), NoMemory),
        (second.sender("b", MAX_CAPACITY + 1).err(), TooLarge),
        (second.barrier("b", MAX_PARTIES + 1).err(), TooLarge),
        (second.semaphore("b", SEMAPHORE_MAX + 1).err(), Overflow),
        (area.bytes().write(4999, b"ab").err(), OutOfRange),
        (area.bytes().atomic_u64(4).err(), OutOfRange),
        (second.adopt(area.offset()).err(), NotOwner),
        (second.reclaim(usize::MAX).err(), NotOwner),
    ] {
        assert_eq!(result, Some(error));
    }
}

#[test]
fn the_directory_has_its_limit() {
    let region = World::new(1 << 20).join();
    for number in 0..MAX_OBJECTS {
        region.mutex(number.to_string()).unwrap();
    }
    assert_eq!(region.mutex("more").err(), Some(TooManyObjects));
    assert!(region.mutex("1023").is_ok());
}

#[test]
fn a_kept_buffer_outlives_its_maker_and_is_adopted_once() {
    let world = World::new(MIN_SIZE);
    let (maker, heir) = (world.join(), world.join());
    let offset = maker.allocate(100).unwrap().keep().unwrap();
    let lost = maker.allocate(4096).unwrap().into_offset();
    assert_eq!(heir.reclaim(lost).err(), Some(NotOwner));
    maker.platform().die();
    assert_eq!(heir.recover(), Ok(4096));
    let buffer = heir.adopt(offset).unwrap();
    assert_eq!(heir.adopt(offset).err(), Some(NotOwner));
    assert_eq!((buffer.free(), heir.usage().unwrap().used), (Ok(()), 0));
}

#[test]
fn a_receiver_hears_of_each_end_once_and_after_the_messages() {
    let world = World::new(MIN_SIZE);
    let (own, dying, closing) = (world.join(), world.join(), world.join());
    let mut receiver = own.receiver("c", 4).unwrap();
    assert_eq!(closing.receiver("c", 4).err(), Some(Busy));
    let senders = [&dying, &closing].map(|region| region.sender("c", 0).unwrap());
    senders[0].send(&[7; 100], Wait::NONE).unwrap();
    dying.platform().die();
    assert_eq!(receiver.senders(), Ok(1));
    let heard = [(); 3].map(|()| next(&mut receiver));
    assert_eq!(heard, [Ok(vec![7; 100]), Err(PeerDied), Err(TimedOut)]);
    senders[1].send(b"", Wait::NONE).unwrap();
    drop(senders);
    let heard = [(); 3].map(|()| next(&mut receiver));
    assert_eq!(heard, [Ok(vec![]), Err(Closed), Err(TimedOut)]);
}

#[test]
fn a_busy_receiver_hears_of_a_death_too() {
    let world = World::new(MIN_SIZE);
    let (own, dying) = (world.join(), world.join());
    let (mut receiver, sender) = (own.receiver("c", 4).unwrap(), own.sender("c", 4).unwrap());
    let _dead = dying.sender("c", 4).unwrap();
    dying.platform().die();
    let error = (0..2000).find_map(|_| {
        sender.send(b"x", Wait::NONE).unwrap();
        next(&mut receiver).err()
    });
    assert_eq!(error, Some(PeerDied));
}

#[test]
fn a_full_channel_gives_the_buffer_back_and_tells_of_a_dead_receiver() {
    let world = World::new(MIN_SIZE);
    let (own, dying) = (world.join(), world.join());
    let (sender, _dead) = (own.sender("c", 1).unwrap(), dying.receiver("c", 1).unwrap());
    sender.send(b"first", Wait::NONE).unwrap();
    let unsent = (sender.send_buffer(own.allocate(9).unwrap(), BRIEFLY)).unwrap_err();
    assert_eq!(
        (unsent.error, unsent.buffer.unwrap().free()),
        (TimedOut, Ok(()))
    );
    dying.platform().die();
    assert_eq!(
        [(); 2].map(|()| sender.send(b"", BRIEFLY)),
        [Err(PeerDied), Err(TimedOut)]
    );
    assert_eq!(next(&mut own.receiver("c", 0).unwrap()).unwrap(), b"first");
}

#[test]
fn a_mutex_passes_from_the_dead_and_says_so() {
    let world = World::new(MIN_SIZE);
    let (own, dying) = (world.join(), world.join());
    let (ours, theirs) = (own.mutex("m").unwrap(), dying.mutex("m").unwrap());
    let lock = || ours.lock(BRIEFLY).map(|guard| guard.recovered());
    let _held = theirs.lock(Wait::NONE).unwrap();
    assert_eq!((lock(), ours.unlock()), (Err(TimedOut), Err(NotOwner)));
    dying.platform().die();
    // It has the dead member's index, and must not be taken for it.
    let _successor = world.join();
    assert_eq!([lock(), lock()], [Ok(true), Ok(false)]);
    std::mem::forget(ours.lock(Wait::NONE));
    ours.abandon().unwrap();
    assert_eq!(lock(), Ok(true));
}

#[test]
fn a_semaphore_counts_and_tells_of_its_own_users_only() {
    let world = World::new(MIN_SIZE);
    let (own, user, stranger) = (world.join(), world.join(), world.join());
    let (ours, theirs) = (
        own.semaphore("s", 1).unwrap(),
        user.semaphore("s", 9).unwrap(),
    );
    stranger.platform().die();
    assert_eq!(
        [(); 2].map(|()| ours.wait(BRIEFLY)),
        [Ok(()), Err(TimedOut)]
    );
    theirs.post().unwrap();
    user.platform().die();
    assert_eq!(
        [(); 3].map(|()| ours.wait(BRIEFLY)),
        [Ok(()), Err(PeerDied), Err(TimedOut)]
    );
    let full = own.semaphore("full", SEMAPHORE_MAX).unwrap();
    assert_eq!(
        [full.post(), full.wait(Wait::NONE), full.post()],
        [Err(Overflow), Ok(()), Ok(())]
    );
}

#[test]
fn raw_words_tell_of_any_departure() {
    let world = World::new(4096);
    let word = Word::at(world.member(), 8).unwrap();
    let semaphore = Semaphore::at(world.member(), 8).unwrap();
    world.member().die();
    assert_eq!(
        [(); 2].map(|()| word.wait_while(0, BRIEFLY)),
        [Err(Departed), Err(TimedOut)]
    );
    assert_eq!(semaphore.wait(BRIEFLY), Err(Departed));
    semaphore.post().unwrap();
    assert_eq!(word.wait_while(0, BRIEFLY), Ok(1));
    for offset in [2, 4096, usize::MAX] {
        assert_eq!(Word::at(world.member(), offset).err(), Some(OutOfRange));
    }
}

#[test]
fn a_successor_takes_a_party_s_place_at_a_barrier() {
    let world = World::new(MIN_SIZE);
    let (own, dying) = (world.join(), world.join());
    let (mut ours, mut theirs) = (own.barrier("b", 2).unwrap(), dying.barrier("b", 2).unwrap());
    assert_eq!(own.barrier("b", 2).err(), Some(Busy));
    assert_eq!(ours.wait(BRIEFLY), Err(TimedOut));
    assert_eq!([theirs.wait(BRIEFLY), ours.wait(BRIEFLY)], [Ok(1), Ok(1)]);
    dying.platform().die();
    assert_eq!(
        [(); 2].map(|()| ours.wait(BRIEFLY)),
        [Err(PeerDied), Err(TimedOut)]
    );
    let mut successor = world.join().barrier("b", 0).unwrap();
    assert_eq!(
        [successor.wait(BRIEFLY), ours.wait(BRIEFLY)],
        [Ok(2), Ok(2)]
    );
    drop(successor);
    assert_eq!(
        [(); 2].map(|()| ours.wait(BRIEFLY)),
        [Err(Closed), Err(TimedOut)]
    );
}
