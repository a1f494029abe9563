//! Finds the printk ring in a kernel's image, with no symbols and under virtual KASLR.

use crate::{
    ram::{Ram, read_words},
    ring::{HEADER_WORDS, Header, MAX_COUNT_BITS, Ring},
};
use std::ops::Range;

/// Virtual addresses from here up are in the kernel's image; lower ones are in its map of all RAM.
const IMAGE_MAP: u64 = 0xffff_ffff_8000_0000;

/// KASLR moves each of the two by a multiple of these.
const IMAGE_ALIGNMENT: u64 = 2 << 20;
const RAM_MAP_ALIGNMENT: u64 = 1 << 30;

const CHUNK: u64 = 64 << 10;

/// A kernel has two rings and few stale copies, so more than this is not worth resolving.
const MAX_CANDIDATES: usize = 32;

/// The kernel's pointer to its current ring is defined beside the built-in ring.
const POINTER_DISTANCE: u64 = 1024;

/// What is known of the ring that the kernel writes to.
pub(crate) struct Found {
    pub ring: Ring,
    successor: Successor,
}

/// How to learn that the kernel has left its built-in ring for a larger one, which it does once.
enum Successor {
    /// This is the larger ring.
    Never,
    /// The pointer at this physical address changes.
    Pointer(u64),
    /// Only a scan can tell.
    Unknown,
}

/// Where a kernel lies in physical memory.
pub(crate) struct Layout {
    pub image: Range<u64>,
    pub ram: Vec<Range<u64>>,
}

impl Found {
    /// Whether a scan might find a newer ring that [`Layout::follow`] would not.
    pub fn may_be_stale(&self) -> bool {
        matches!(self.successor, Successor::Unknown)
    }
}

impl Layout {
    /// The ring with the newest record.
    pub fn scan(&self, ram: &impl Ram) -> Option<Found> {
        let mut best: Option<(u64, Found)> = None;
        for (address, header) in self.headers(ram).take(MAX_CANDIDATES) {
            let Some(found) = self.resolve(ram, address, header) else {
                continue;
            };
            let end = found.ring.seqs(ram).map_or(0, |seqs| seqs.end);
            if matches!(found.successor, Successor::Pointer(_)) {
                return Some(found);
            }
            if best.as_ref().is_none_or(|(best_end, _)| end >= *best_end) {
                best = Some((end, found));
            }
        }
        best.map(|(_, found)| found)
    }

    /// The ring that has replaced `found`, if the kernel's pointer shows one.
    pub fn follow(&self, ram: &impl Ram, found: &Found) -> Option<Found> {
        let Successor::Pointer(pointer) = found.successor else {
            return None;
        };
        let [target] = read_words(ram, pointer)?;
        let address = target.wrapping_sub(found.ring.offset);
        if address == found.ring.address || !self.image.contains(&address) {
            return None;
        }
        self.resolve(ram, address, Header::parse(read_words(ram, address)?)?)
    }

    /// Everything in the image that has the shape of a ring, with its address.
    fn headers(&self, ram: &impl Ram) -> impl Iterator<Item = (u64, Header)> {
        let mut buffer = Vec::new();
        (0..self
            .image
            .end
            .saturating_sub(self.image.start)
            .div_ceil(CHUNK))
            .flat_map(move |chunk| {
                let start = self.image.start + chunk * CHUNK;
                // Chunks overlap, so that a header on a boundary is whole in one of them.
                let words = (CHUNK / 8 + HEADER_WORDS as u64 - 1).min((self.image.end - start) / 8);
                buffer.resize(usize::try_from(words).unwrap_or(0), [0; 8]);
                match ram.read(start, buffer.as_flattened_mut()) {
                    Ok(()) => headers_in(&buffer, start),
                    Err(_) => Vec::new(),
                }
            })
    }

    fn resolve(&self, ram: &impl Ram, address: u64, header: Header) -> Option<Found> {
        let built_in = header.descriptors >= IMAGE_MAP;
        let (places, alignment) = if built_in {
            (std::slice::from_ref(&self.image), IMAGE_ALIGNMENT)
        } else {
            (&self.ram[..], RAM_MAP_ALIGNMENT)
        };
        let mut candidates = places.iter().flat_map(|place| {
            let steps = place.start / alignment..place.end.div_ceil(alignment);
            let congruent = steps.map(|step| step * alignment + header.descriptors % alignment);
            congruent.filter(|physical| place.contains(physical))
        });
        let ring = candidates.find_map(|physical| {
            Ring::place(
                ram,
                header,
                address,
                header.descriptors.wrapping_sub(physical),
            )
        })?;
        let successor = if built_in {
            find_pointer(ram, &ring).map_or(Successor::Unknown, Successor::Pointer)
        } else {
            Successor::Never
        };
        Some(Found { ring, successor })
    }
}

fn headers_in(words: &[[u8; 8]], start: u64) -> Vec<(u64, Header)> {
    let mut headers = Vec::new();
    for (index, window) in words.array_windows::<HEADER_WORDS>().enumerate() {
        // This runs for each word of the image, and one comparison rules out nearly all of them.
        if u64::from_le_bytes(window[0]).wrapping_sub(1) < MAX_COUNT_BITS
            && let Some(header) = Header::parse(window.map(u64::from_le_bytes))
        {
            headers.push((start + 8 * index as u64, header));
        }
    }
    headers
}

fn find_pointer(ram: &impl Ram, ring: &Ring) -> Option<u64> {
    let start = ring.address.checked_sub(POINTER_DISTANCE)?;
    let nearby: [u64; 256] = read_words(ram, start)?;
    let target = ring.address.wrapping_add(ring.offset);
    let index = nearby.iter().position(|&word| word == target)?;
    Some(start + 8 * index as u64)
}
