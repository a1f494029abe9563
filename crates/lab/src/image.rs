//! The files that QEMU boots, held in memory so that none is ever left behind.

use std::fs::File;
use std::io::{self, Seek, Write};

use cokern_kernels::{Config, Kernel};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Error, Result};

pub fn memory_file(bytes: &[u8]) -> Result<File> {
    let fill = || -> io::Result<_> {
        let mut file = File::from(memfd_create("cokern-lab", MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        file.rewind()?;
        Ok(file)
    };
    fill().map_err(Error::MemoryFile)
}

/// The ELF file within the bzImage, if QEMU can boot that and its unpacker is installed. An
/// emulated CPU takes seconds to unpack it.
pub fn unpacked(kernel: &Kernel) -> Result<Option<File>> {
    let file = memory_file(&[])?;
    Ok((Config::of(kernel)?.has("PVH") && kernel.unpack_into(&file)?).then_some(file))
}
