//! A stand-in for a kernel that writes to its printk ring, for tests.

use crate::{KernelLog, Ram};
use std::{cell::Cell, io, ops::Range};

/// Above 4 GiB, and across a GiB boundary.
pub const RAM: Range<u64> = 0x1_3fc0_0000..0x1_4020_0000;
pub const IMAGE: Range<u64> = RAM.start..RAM.start + (4 << 20);
const IMAGE_OFFSET: u64 = 0xffff_ffff_9a20_0000 - IMAGE.start;
const RAM_OFFSET: u64 = 0xffff_9c41_c000_0000;

/// It straddles two chunks of a scan.
pub const BUILT_IN: u64 = IMAGE.start + 0x1_0000 - 16;
pub const BUILT_IN_ARRAYS: u64 = IMAGE.start + 0x21_0000;

pub const RESERVED: u64 = 0;
pub const COMMITTED: u64 = 1;
pub const FINALIZED: u64 = 2;
const REUSABLE: u64 = 3;

pub struct Memory {
    bytes: Vec<u8>,
    pub bytes_read: Cell<usize>,
}

fn index(address: u64) -> usize {
    usize::try_from(address.wrapping_sub(RAM.start)).unwrap()
}

impl Memory {
    pub fn new() -> (Self, KernelLog) {
        let memory = Self {
            bytes: vec![0; index(RAM.end)],
            bytes_read: Cell::new(0),
        };
        (memory, KernelLog::new(IMAGE, vec![0x1_0000..0x1_8000, RAM]))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[index(address)..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn write_words(&mut self, address: u64, words: &[u64]) {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.write(address, &bytes);
    }
}

impl Ram for Memory {
    fn read(&self, address: u64, into: &mut [u8]) -> io::Result<()> {
        self.bytes_read.set(self.bytes_read.get() + into.len());
        let bytes = self
            .bytes
            .get(index(address)..)
            .and_then(|rest| rest.get(..into.len()));
        into.copy_from_slice(bytes.ok_or(io::ErrorKind::InvalidInput)?);
        Ok(())
    }
}

/// A ring of 16 records and 512 bytes of text.
pub struct Writer {
    header: u64,
    arrays: u64,
    info_size: u64,
    first_id: u64,
    /// The text positions of each record so far.
    blocks: Vec<Range<u64>>,
}

const COUNT: u64 = 16;
const TEXT_SIZE: u64 = 512;
const TEXT: u64 = 0x200;
const INFOS: u64 = 0x400;

/// Minus `COUNT`, as Linux 6.12 and 7.3 work it out.
const NARROW_FIRST_ID: u64 = 0xffff_fff0;
const WIDE_FIRST_ID: u64 = COUNT.wrapping_neg();

impl Writer {
    pub fn built_in(memory: &mut Memory, info_size: u64) -> Self {
        Self::new(memory, BUILT_IN, BUILT_IN_ARRAYS, IMAGE_OFFSET, info_size)
    }

    pub fn allocated(memory: &mut Memory) -> Self {
        Self::new(memory, IMAGE.end - 64, IMAGE.end + 0x1040, RAM_OFFSET, 88)
    }

    fn new(memory: &mut Memory, header: u64, arrays: u64, offset: u64, info_size: u64) -> Self {
        let (start, none) = (arrays + offset, NARROW_FIRST_ID - 1);
        memory.write_words(
            header,
            &[4, start, start + INFOS, none, none, 0, 9, start + TEXT],
        );
        Self {
            header,
            arrays,
            info_size,
            first_id: NARROW_FIRST_ID,
            blocks: Vec::new(),
        }
    }

    /// Before anything is printed.
    pub fn with_wide_ids(self) -> Self {
        Self {
            first_id: WIDE_FIRST_ID,
            ..self
        }
    }

    fn id(&self, seq: u64) -> u64 {
        self.first_id.wrapping_add(seq) & (u64::MAX >> 2)
    }

    /// Sets the kernel's pointer to its current ring.
    pub fn make_current(&self, memory: &mut Memory) {
        memory.write_words(BUILT_IN - 32, &[self.header + IMAGE_OFFSET]);
    }

    pub fn print(&mut self, memory: &mut Memory, text: &str, state: u64) {
        let seq = self.blocks.len() as u64;
        let begin = self.blocks.last().map_or(0, |block| block.end);
        let size = 8 + text.len().next_multiple_of(8) as u64;
        let wraps = begin % TEXT_SIZE + size >= TEXT_SIZE;
        let start = if wraps {
            begin.next_multiple_of(TEXT_SIZE)
        } else {
            begin
        };
        self.blocks.push(begin..start + size);
        let descriptor = |seq| self.arrays + seq % COUNT * 24;
        for (old, block) in (0..).zip(&self.blocks) {
            if old + COUNT > seq && block.start + TEXT_SIZE < start + size {
                memory.write_words(descriptor(old), &[REUSABLE << 62 | self.id(old)]);
            }
        }
        let [begin, next] = [begin, start + size].map(|at| at.wrapping_sub(TEXT_SIZE));
        memory.write_words(descriptor(seq), &[state << 62 | self.id(seq), begin, next]);
        let info = [seq, seq * 1000, 6 << 29 | text.len() as u64];
        memory.write_words(self.arrays + INFOS + seq % COUNT * self.info_size, &info);
        let block = [&self.id(seq).to_le_bytes(), text.as_bytes()].concat();
        memory.write(self.arrays + TEXT + start % TEXT_SIZE, &block);
        memory.write_words(self.header + 24, &[self.id(seq)]);
    }

    /// Replaces the newest record, as a continuation does.
    pub fn amend(&mut self, memory: &mut Memory, text: &str, state: u64) {
        self.blocks.pop();
        self.print(memory, text, state);
    }
}
