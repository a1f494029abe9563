use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::files;
use crate::fixtures::{Scratch, assert_refused};

#[test]
fn callers_at_once_share_one_fill() {
    let scratch = Scratch::new();
    let (fills, start) = (AtomicUsize::new(0), Barrier::new(8));
    let caller = || {
        start.wait();
        let entry = scratch
            .cache()
            .entry::<crate::Error>("kind", Key::default(), |draft| {
                fills.fetch_add(1, Ordering::Relaxed);
                Ok(files::write(&draft.join("file"), b"whole")?)
            });
        assert_eq!(fs::read(entry.unwrap().join("file")).unwrap(), b"whole");
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(caller);
        }
    });
    assert_eq!(fills.into_inner(), 1);
}

#[test]
fn an_abandoned_draft_is_cleared_and_never_used() {
    let scratch = Scratch::new();
    let cache = scratch.cache();
    let mut abandoned = PathBuf::new();
    let crash = std::panic::AssertUnwindSafe(|| {
        cache.entry::<crate::Error>("kind", Key::default(), |draft| {
            abandoned = draft.join("half");
            files::write(&abandoned, b"")?;
            panic!("as if killed")
        })
    });
    std::panic::catch_unwind(crash).unwrap_err();
    assert!(abandoned.exists());

    let entry = cache
        .entry::<crate::Error>("kind", Key::default(), |_| Ok(()))
        .unwrap();
    assert!(!entry.join("half").exists() && !abandoned.exists());
}

#[test]
fn a_failure_is_not_remembered() {
    let scratch = Scratch::new();
    let cache = scratch.cache();
    assert!(
        (cache.entry::<crate::Error>("kind", Key::default(), |_| Err(Error::Homeless.into())))
            .is_err()
    );
    let entry = cache.entry::<crate::Error>("kind", Key::default(), |draft| {
        Ok(files::write(&draft.join("file"), b"")?)
    });
    assert!(entry.unwrap().join("file").exists());
}

#[test]
fn a_key_follows_its_file_and_keeps_its_parts_apart() {
    let scratch = Scratch::new();
    let entry = |key| {
        scratch
            .cache()
            .entry::<crate::Error>("kind", key, |_| Ok(()))
            .unwrap()
    };
    let file = scratch.write("file", "one");
    let before = entry(Key::default().file(&file));
    assert_eq!(before, entry(Key::default().file(&file)));
    let handle = File::open(&file).unwrap();
    handle.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_ne!(before, entry(Key::default().file(&file)));
    assert_ne!(
        entry(Key::default().text("ab").text("c")),
        entry(Key::default().text("a").text("bc"))
    );
}

#[test]
fn an_unwritable_cache_gives_the_cure() {
    let scratch = Scratch::new();
    scratch.write("cache", "a file where the folder should be");
    let outcome = scratch
        .cache()
        .entry::<crate::Error>("kind", Key::default(), |_| Ok(()));
    assert_refused(outcome, "set COKERN_CACHE");
}
