//! Access to a guest's RAM.

use std::{fs::File, io, os::unix::fs::FileExt};

/// A guest's RAM, by physical address. It may change between any two reads.
pub trait Ram {
    /// Fills `into`, or fails if any of the range is not the guest's.
    fn read(&self, address: u64, into: &mut [u8]) -> io::Result<()>;
}

/// The offset in the file is the physical address.
impl Ram for File {
    fn read(&self, address: u64, into: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(into, address)
    }
}

pub(crate) fn read_words<const N: usize>(ram: &impl Ram, address: u64) -> Option<[u64; N]> {
    let mut words = [[0; 8]; N];
    ram.read(address, words.as_flattened_mut()).ok()?;
    Some(words.map(u64::from_le_bytes))
}
