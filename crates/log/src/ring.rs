//! The layout of Linux's printk ring, from 6.1 on, and the reading of one record.
//!
//! A ring is three arrays: descriptors (an id, a state, and where the text lies), one info for
//! each descriptor (sequence number, time, length, level), and text blocks that start with the id.
//! Every value here comes from the guest, so arithmetic wraps and reads may fail.

use crate::ram::{Ram, read_words};
use std::sync::atomic::{Ordering, fence};

/// The words of `struct printk_ringbuffer` up to the pointer to its text.
pub(crate) const HEADER_WORDS: usize = 8;
pub(crate) const MAX_COUNT_BITS: u64 = 26;
const HEAD_OFFSET: u64 = 24;

/// A descriptor's first word is its id, with its state in the two bits above.
const ID_BITS: u32 = 62;
const ID_MASK: u64 = (1 << ID_BITS) - 1;
const DESCRIPTOR_SIZE: u64 = 24;

/// Ids start at minus the number of descriptors. Linux 6.12 negates that as a 32-bit value, and
/// 7.3 as a 64-bit one, so the first lap ends either here or at zero.
const NARROW_LAP_END: u64 = 1 << 32;

/// The size of `struct printk_info` in 6.1 and 6.12, and the sizes that later kernels may have.
const USUAL_INFO_SIZE: u64 = 88;
const INFO_SIZES: std::ops::RangeInclusive<u64> = 24..=512;

/// Twice the longest text that Linux stores.
const MAX_TEXT: u16 = 2048;

/// The text position of a record that is an empty line. Any other odd one has lost its text.
const EMPTY_LINE: u64 = 3;

/// The fixed fields of a `struct printk_ringbuffer`. Its pointers are virtual.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    count: u64,
    text_size: u64,
    pub descriptors: u64,
    infos: u64,
    text: u64,
}

impl Header {
    /// Accepts words that have the shape of a ring.
    pub fn parse(words: [u64; HEADER_WORDS]) -> Option<Self> {
        let [
            count_bits,
            descriptors,
            infos,
            head,
            tail,
            _,
            text_bits,
            text,
        ] = words;
        let is_pointer = |word: u64| word >> 56 == 0xff && word.is_multiple_of(8);
        let has_shape = (1..=MAX_COUNT_BITS).contains(&count_bits)
            && (count_bits + 1..=31).contains(&text_bits)
            && [descriptors, infos, text].into_iter().all(is_pointer)
            && head.max(tail) <= ID_MASK;
        has_shape.then(|| Self {
            count: 1 << count_bits,
            text_size: 1 << text_bits,
            descriptors,
            infos,
            text,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// A writer is at work on it.
    Reserved,
    /// Readable, but a continuation may yet be added.
    Committed,
    Finalized,
    /// Its text has been given to newer records.
    Reusable,
}

/// A record as the ring holds it.
pub(crate) struct Entry {
    pub nanoseconds: u64,
    pub level: u8,
    pub text: Vec<u8>,
}

/// A ring whose place in physical memory is known.
pub(crate) struct Ring {
    header: Header,
    /// The physical address of the header.
    pub address: u64,
    /// A virtual address of the arrays, less the physical one.
    pub offset: u64,
    first_id: u64,
    info_size: Option<u64>,
}

impl Ring {
    /// Accepts `offset` if it leads to one of the newest two descriptors, as the newest may be
    /// half written. An empty ring is refused: unpacking the kernel can leave stale copies of one.
    pub fn place(ram: &impl Ram, header: Header, address: u64, offset: u64) -> Option<Self> {
        let [head] = read_words(ram, address.wrapping_add(HEAD_OFFSET))?;
        let is_narrow = (NARROW_LAP_END / 2..NARROW_LAP_END * 2).contains(&head);
        let lap_end = if is_narrow { NARROW_LAP_END } else { 0 };
        let ring = Self {
            first_id: lap_end.wrapping_sub(header.count),
            header,
            address,
            offset,
            info_size: None,
        };
        let mut newest = ring.seqs(ram)?.rev().take(2);
        let is_written = |seq| {
            let state = ring
                .descriptor(ram, seq)
                .and_then(|[word, ..]| ring.state(seq, word));
            matches!(state, Some(State::Committed | State::Finalized))
        };
        newest.any(is_written).then_some(ring)
    }

    /// The sequence numbers that have descriptors.
    pub fn seqs(&self, ram: &impl Ram) -> Option<std::ops::Range<u64>> {
        let [head] = read_words(ram, self.address.wrapping_add(HEAD_OFFSET))?;
        let end = head.wrapping_add(1).wrapping_sub(self.id(0)) & ID_MASK;
        Some(end.saturating_sub(self.header.count)..end)
    }

    /// The state of record `seq` and, if it could be read whole, the record. There is no state
    /// where the descriptor belongs to another record, or would not hold still.
    ///
    /// A record that is still being written is read only once the kernel has `finished`.
    pub fn read(
        &mut self,
        ram: &impl Ram,
        seq: u64,
        finished: bool,
    ) -> (Option<State>, Option<Entry>) {
        // A record seldom changes under a reader, and a hostile one must not hold us here.
        for _ in 0..3 {
            let Some(before @ [word, begin, next]) = self.descriptor(ram, seq) else {
                break;
            };
            let Some(state) = self.state(seq, word) else {
                break;
            };
            if state == State::Reusable || (state == State::Reserved && !finished) {
                return (Some(state), None);
            }
            fence(Ordering::Acquire);
            let entry = self.entry(ram, seq, begin, next);
            fence(Ordering::Acquire);
            if self.descriptor(ram, seq) == Some(before) {
                return (Some(state), entry);
            }
        }
        (None, None)
    }

    /// Ids advance in step with sequence numbers.
    fn id(&self, seq: u64) -> u64 {
        seq.wrapping_add(self.first_id) & ID_MASK
    }

    fn physical(&self, array: u64, byte: u64) -> u64 {
        array.wrapping_sub(self.offset).wrapping_add(byte)
    }

    fn descriptor(&self, ram: &impl Ram, seq: u64) -> Option<[u64; 3]> {
        let byte = seq % self.header.count * DESCRIPTOR_SIZE;
        read_words(ram, self.physical(self.header.descriptors, byte))
    }

    fn state(&self, seq: u64, word: u64) -> Option<State> {
        (word & ID_MASK == self.id(seq)).then_some(match word >> ID_BITS {
            0 => State::Reserved,
            1 => State::Committed,
            2 => State::Finalized,
            _ => State::Reusable,
        })
    }

    /// The time and the packed fields of record `seq`, supposing that infos are `size` apart.
    fn info_at(&self, ram: &impl Ram, seq: u64, size: u64) -> Option<[u64; 2]> {
        let address = self.physical(self.header.infos, seq % self.header.count * size);
        let [stored_seq, nanoseconds, fields] = read_words(ram, address)?;
        (stored_seq == seq).then_some([nanoseconds, fields])
    }

    fn info(&mut self, ram: &impl Ram, seq: u64) -> Option<[u64; 2]> {
        // The first info of the array is found with any size, so it tells nothing of the size.
        if self.info_size.is_none() && !seq.is_multiple_of(self.header.count) {
            let mut sizes = [USUAL_INFO_SIZE].into_iter().chain(INFO_SIZES.step_by(8));
            let holds = |seq, size| self.info_at(ram, seq, size).is_some();
            let fits =
                |&size: &u64| holds(seq, size) && (holds(seq - 1, size) || holds(seq + 1, size));
            self.info_size = Some(sizes.find(fits).unwrap_or(USUAL_INFO_SIZE));
        }
        self.info_at(ram, seq, self.info_size.unwrap_or(USUAL_INFO_SIZE))
    }

    fn entry(&mut self, ram: &impl Ram, seq: u64, begin: u64, next: u64) -> Option<Entry> {
        let [nanoseconds, fields] = self.info(ram, seq)?;
        let [length_low, length_high, _facility, flags, ..] = fields.to_le_bytes();
        let length = u16::from_le_bytes([length_low, length_high]).min(MAX_TEXT);
        let text = match (begin, next) {
            (EMPTY_LINE, EMPTY_LINE) => Vec::new(),
            _ => self.text(ram, seq, begin, next, length)?,
        };
        Some(Entry {
            nanoseconds,
            level: flags >> 5,
            text,
        })
    }

    fn text(
        &self,
        ram: &impl Ram,
        seq: u64,
        begin: u64,
        next: u64,
        length: u16,
    ) -> Option<Vec<u8>> {
        let size = self.header.text_size;
        let (start, span) = (begin % size, next.wrapping_sub(begin));
        // A block that would cross the end of the array lies at its start instead.
        let (start, room) = if span <= size - start {
            (start, span)
        } else {
            (0, next % size)
        };
        if span > size || room < 8 + u64::from(length) {
            return None;
        }
        let mut block = vec![0; 8 + usize::from(length)];
        ram.read(self.physical(self.header.text, start), &mut block)
            .ok()?;
        block
            .strip_prefix(&self.id(seq).to_le_bytes())
            .map(<[u8]>::to_vec)
    }
}
