//! Reads and checks the setup header of a bzImage, as Linux's x86 boot protocol defines it.

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use linux_loader::bootparam::{LOADED_HIGH, XLF_KERNEL_64, setup_header};
use vm_memory::ByteValued;

use crate::{files, release};

const HEADER_OFFSET: usize = 0x1f1;
const SECTOR: usize = 512;
/// The boot sector, and as many setup sectors as a byte can count.
const SETUP_LIMIT: u64 = 256 * 512;
/// The unit of `syssize`.
const PARAGRAPH: u64 = 16;
pub const OLDEST_VERSION: (u32, u32) = (6, 1);

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?} as a kernel: {flaw}")]
pub struct Error {
    path: PathBuf,
    #[source]
    flaw: Flaw,
}

#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("{0}; give a bzImage that you can read, such as /boot/vmlinuz-RELEASE")]
    Unreadable(#[from] io::Error),
    #[error(
        "it is a folder without arch/x86/boot/bzImage; run `make bzImage` if it is a build tree, or give a bzImage"
    )]
    Folder,
    #[error(
        "it is an ELF file, such as vmlinux; give the bzImage, which a build leaves at arch/x86/boot/bzImage"
    )]
    Elf,
    #[error(
        "it is not an x86 bzImage; give one, such as /boot/vmlinuz-RELEASE or a build's arch/x86/boot/bzImage"
    )]
    NotBzImage,
    #[error("it is cut short, at {length} of {needed} bytes; copy or build it again")]
    Truncated { length: u64, needed: u64 },
    #[error("its header names no Linux release; copy or build it again")]
    NoRelease,
    #[error("it is Linux {0}; use 6.1 or later")]
    TooOld(String),
    #[error("it is a 32-bit kernel; build it with CONFIG_X86_64=y")]
    Not64Bit,
    #[error("it runs only at a fixed address; build it with CONFIG_RELOCATABLE=y")]
    NotRelocatable,
    #[error("its header has an impossible {0}; copy or build it again")]
    Damaged(&'static str),
}

impl Flaw {
    pub fn of(self, path: &Path) -> Error {
        Error {
            path: path.to_owned(),
            flaw: self,
        }
    }
}

/// A 64-bit, relocatable bzImage of Linux 6.1 or later.
#[derive(Clone, Debug)]
pub struct Image {
    /// Its `kernel_alignment` is a power of two, and its `init_size` covers the payload.
    pub header: setup_header,
    /// Where the protected-mode part lies in the file, without any signature after it.
    pub payload: Range<u64>,
}

/// Which build of Linux an image holds, as `uname -r` and `uname -v` would say.
#[derive(Debug, PartialEq)]
pub struct Identity {
    pub release: String,
    pub version: String,
}

pub fn read(path: &Path) -> Result<(Image, Identity), Error> {
    let inspect = || {
        let file = files::open_regular(path)?;
        let length = file.metadata()?.len();
        let mut start = Vec::new();
        file.take(SETUP_LIMIT).read_to_end(&mut start)?;
        parse(&start, length)
    };
    inspect().map_err(|flaw| flaw.of(path))
}

/// `start` is the beginning of a file of `length` bytes.
fn parse(start: &[u8], length: u64) -> Result<(Image, Identity), Flaw> {
    if start.starts_with(b"\x7fELF") {
        return Err(Flaw::Elf);
    }
    let header = *start
        .get(HEADER_OFFSET..HEADER_OFFSET + size_of::<setup_header>())
        .and_then(setup_header::from_slice)
        .ok_or(Flaw::NotBzImage)?;
    if header.header.to_le_bytes() != *b"HdrS" || header.loadflags & LOADED_HIGH == 0 {
        return Err(Flaw::NotBzImage);
    }

    let setup_sectors = match header.setup_sects {
        0 => 4,
        count => usize::from(count),
    };
    let setup_size = (1 + setup_sectors) * SECTOR;
    let payload_size = u64::from(header.syssize) * PARAGRAPH;
    let needed = setup_size as u64 + payload_size;
    // `syssize` is rounded up, so the last paragraph may be partial.
    let setup = start
        .get(..setup_size)
        .filter(|_| length + PARAGRAPH > needed)
        .ok_or(Flaw::Truncated { length, needed })?;

    // The age comes first: an old header lacks the fields that follow.
    let identity = identity(setup, &header).ok_or(Flaw::NoRelease)?;
    if release::version(&identity.release).ok_or(Flaw::NoRelease)? < OLDEST_VERSION {
        return Err(Flaw::TooOld(identity.release));
    }
    if header.xloadflags & XLF_KERNEL_64 == 0 {
        return Err(Flaw::Not64Bit);
    }
    if header.relocatable_kernel == 0 {
        return Err(Flaw::NotRelocatable);
    }
    if !header.kernel_alignment.is_power_of_two() {
        return Err(Flaw::Damaged("alignment"));
    }
    if payload_size == 0 || payload_size > u64::from(header.init_size) {
        return Err(Flaw::Damaged("size"));
    }
    let payload = setup_size as u64..needed.min(length);
    Ok((Image { header, payload }, identity))
}

/// The header points at a string of the form `RELEASE (USER@HOST) VERSION`.
fn identity(setup: &[u8], header: &setup_header) -> Option<Identity> {
    let text = setup.get(SECTOR + usize::from(header.kernel_version)..)?;
    let text = std::ffi::CStr::from_bytes_until_nul(text).ok()?;
    let text = text.to_string_lossy();
    let (release, rest) = text.split_once(' ')?;
    let version = rest.find(") #").map_or(rest, |at| &rest[at + 2..]);
    Some(Identity {
        release: release.to_owned(),
        version: version.to_owned(),
    })
}

#[cfg(test)]
mod tests;
