//! Kernels and folders for tests.

use std::fs;
use std::path::{Path, PathBuf};

use linux_loader::bootparam::{LOADED_HIGH, XLF_KERNEL_64, setup_header};
use tempfile::TempDir;
use vm_memory::ByteValued;

use crate::cache::Cache;
use crate::{Kernel, Prefix, files};

pub const VERSION: &str = "#1 SMP Thu Jan  1 00:00:00 UTC 2026";

/// A folder that goes when the test ends.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(relative)
    }

    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        files::write(&path, contents.as_ref()).unwrap();
        path
    }

    pub fn cache(&self) -> Cache {
        Cache::at(&self.path("cache"))
    }
}

/// 1 KiB of setup, then 4 KiB of payload.
pub fn bzimage(release: &str, adjust: impl FnOnce(&mut setup_header)) -> Vec<u8> {
    let mut header = setup_header {
        setup_sects: 1,
        syssize: 256,
        header: u32::from_le_bytes(*b"HdrS"),
        kernel_version: 0x100,
        loadflags: LOADED_HIGH,
        kernel_alignment: 2 << 20,
        relocatable_kernel: 1,
        xloadflags: XLF_KERNEL_64,
        init_size: 1 << 20,
        ..Default::default()
    };
    adjust(&mut header);
    let text = format!("{release} (someone@somewhere) {VERSION}");
    let mut image = vec![0; 5 << 10];
    image[0x1f1..][..size_of_val(&header)].copy_from_slice(header.as_slice());
    image[0x300..][..text.len()].copy_from_slice(text.as_bytes());
    image
}

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// One of Debian's kernels, as set-up unpacked it.
pub fn lab_kernel(wanted: &str) -> Kernel {
    let sysroot = Prefix::new(checkout().join("build")).lab_root();
    assert!(fs::exists(&sysroot).unwrap(), "run `make setup` first");
    Kernel::find(&sysroot, Some(wanted.as_ref()), None).unwrap()
}

#[track_caller]
pub fn assert_refused<T, E: ToString>(outcome: Result<T, E>, expected: &str) {
    let Err(error) = outcome else {
        panic!("accepted, where {expected:?} was expected");
    };
    let message = error.to_string();
    assert!(message.contains(expected), "{message}");
    assert!(!message.contains(char::is_control), "{message:?}");
}
