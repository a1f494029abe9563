use std::collections::BTreeMap;

use cpio::newc::{Entry, Reader};

use super::*;
use crate::fixtures::{Scratch, assert_refused, lab_kernel};

/// Checks on the way that each entry's folder came before it.
fn unpack(initramfs: Initramfs) -> BTreeMap<String, (Entry, Vec<u8>)> {
    let archive = initramfs.finish();
    assert_eq!(archive.len() % 4, 0);
    let (mut rest, mut entries) = (&archive[..], BTreeMap::new());
    loop {
        let reader = Reader::new(rest).unwrap();
        let (entry, mut contents) = (reader.entry().clone(), Vec::new());
        if entry.is_trailer() {
            return entries;
        }
        rest = reader.to_writer(&mut contents).unwrap();
        if let Some((folder, _)) = entry.name().rsplit_once('/') {
            assert!(entries.contains_key(folder), "{}", entry.name());
        }
        entries.insert(entry.name().to_owned(), (entry, contents));
    }
}

fn base(scratch: &Scratch, modules: &[PathBuf]) -> Result<Initramfs> {
    let mut initramfs = Initramfs::with_agent(&scratch.write("agent", "agent"), "/init")?;
    initramfs.add_modules_with(&scratch.cache(), "/modules", modules)?;
    Ok(initramfs)
}

#[test]
fn it_holds_init_the_devices_and_added_files() {
    let mut initramfs = base(&Scratch::new(), &[]).unwrap();
    initramfs.add_file("/etc/cokern/settings", b"odd");
    let entries = unpack(initramfs);
    assert_eq!(entries["init"].0.mode(), 0o100_755);
    assert_eq!(entries["init"].1, b"agent");
    assert_eq!(entries["modules"].0.mode(), 0o040_755);
    assert_eq!(entries["etc/cokern/settings"].1, b"odd");
    for (path, major, minor) in [("dev/console", 5, 1), ("dev/kmsg", 1, 11)] {
        let node = &entries[path].0;
        assert_eq!(
            (node.mode(), node.rdev_major(), node.rdev_minor()),
            (0o020_600, major, minor)
        );
    }
}

#[test]
fn name_order_is_load_order_however_many_modules() {
    let scratch = Scratch::new();
    let modules: Vec<_> = (0..120_u8)
        .map(|index| scratch.write(&format!("m{}.ko", 200 - index), [index]))
        .collect();
    let loaded = unpack(base(&scratch, &modules).unwrap())
        .into_iter()
        .filter(|(name, _)| name.starts_with("modules/"))
        .map(|(_, (_, contents))| contents[0]);
    assert!(loaded.eq(0..120));
}

#[test]
fn modules_are_decompressed() {
    let scratch = Scratch::new();
    let overlay = lab_kernel("6.12")
        .modules
        .unwrap()
        .join("kernel/fs/overlayfs/overlay.ko.xz");
    let gzip = Command::new("gzip")
        .arg(scratch.write("small.ko", "small"))
        .status();
    assert!(gzip.unwrap().success());
    let entries = unpack(base(&scratch, &[overlay, scratch.path("small.ko.gz")]).unwrap());
    assert!(entries["modules/00-overlay.ko"].1.starts_with(b"\x7fELF"));
    assert_eq!(entries["modules/01-small.ko"].1, b"small");

    let damaged = scratch.write("damaged.ko.xz", "no xz");
    assert_refused(base(&scratch, &[damaged]), "cannot decompress");
}

#[test]
fn only_a_whole_signature_is_dropped() {
    let signed = |length: u8| {
        let description = [0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, length];
        [
            b"codesig",
            &description[..],
            b"~Module signature appended~\n",
        ]
        .concat()
    };
    assert_eq!(unsigned(&signed(3)), b"code");
    assert_eq!(unsigned(&signed(8)), signed(8));
    assert_eq!(unsigned(b"code"), b"code");
}
