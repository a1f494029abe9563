//! Puts an unpacked kernel in place, and moves it to a random virtual address, as the bzImage's
//! own decompressor would.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use elf::ElfStream;
use elf::abi::{PF_W, PT_LOAD};
use elf::endian::LittleEndian;
use linux_loader::bootparam::setup_header;
use zerocopy::IntoBytes;

/// The low half of the virtual address at which physical address 0 is linked.
const IMAGE_MAP: u64 = 0x8000_0000;
/// A kernel with KASLR must end within this of there.
const IMAGE_MAP_SIZE: u64 = 1 << 30;
/// Small enough to stay in a cache between reading and writing.
const CHUNK: u64 = 256 << 10;

struct Segment {
    in_file: u64,
    /// From the kernel's start.
    place: Range<u64>,
}

/// The words of one kind that depend on the kernel's virtual address.
struct Relocations {
    width: usize,
    /// The word is a distance from the kernel to something that does not move.
    is_inverse: bool,
    /// From the kernel's start, in order.
    places: Vec<u32>,
}

impl Relocations {
    fn before(&self, place: u64) -> usize {
        self.places.partition_point(|&it| u64::from(it) < place)
    }

    /// The first place from `end` on that is not in the middle of a word.
    fn boundary(&self, end: u64) -> u64 {
        let last = self.places[..self.before(end)].last();
        last.map_or(end, |&it| end.max(u64::from(it) + self.width as u64))
    }

    /// `bytes` begin at `start`.
    fn apply(&self, bytes: &mut [u8], start: u32, shift: u32) {
        let end = u64::from(start) + bytes.len() as u64;
        let shift = match self.is_inverse {
            true => shift.wrapping_neg(),
            false => shift,
        };
        for place in &self.places[self.before(start.into())..self.before(end)] {
            let rest = &mut bytes[(place - start) as usize..];
            if self.width == 4 {
                if let Some(word) = rest.first_chunk_mut() {
                    *word = u32::from_le_bytes(*word).wrapping_add(shift).to_le_bytes();
                }
            } else if let Some(word) = rest.first_chunk_mut() {
                *word = (u64::from_le_bytes(*word).wrapping_add(shift.into())).to_le_bytes();
            }
        }
    }
}

pub struct Vmlinux {
    file: File,
    /// From the kernel's start.
    pub(crate) entry: u64,
    /// From there to its first variable, past its code and constants.
    pub data: u64,
    segments: Vec<Segment>,
    relocations: Vec<Relocations>,
    /// The multiples of `alignment` by which it can move; none without KASLR.
    shifts: u64,
    alignment: u64,
}

impl Vmlinux {
    /// `None` if any of it is not as we know it. The bzImage's own decompressor still knows.
    pub fn parse(file: File, header: &setup_header) -> Option<Self> {
        let (link_address, size) = (header.pref_address, u64::from(header.init_size));
        let elf = ElfStream::<LittleEndian, _>::open_stream(&file).ok()?;
        let from_start = |address: u64| address.checked_sub(link_address).filter(|it| *it < size);
        let segments = (elf.segments().iter())
            .filter(|segment| segment.p_type == PT_LOAD)
            .map(|segment| {
                let start = from_start(segment.p_paddr)?;
                (segment.p_filesz <= size - start).then(|| Segment {
                    in_file: segment.p_offset,
                    place: start..start + segment.p_filesz,
                })
            })
            .collect::<Option<_>>()?;
        let entry = from_start(elf.ehdr.e_entry)?;
        let data = (elf.segments().iter())
            .find(|segment| segment.p_type == PT_LOAD && segment.p_flags & PF_W != 0)
            .map_or(Some(0), |segment| from_start(segment.p_paddr))?;

        // The section headers end the ELF file.
        let headers = u64::from(elf.ehdr.e_shnum) * u64::from(elf.ehdr.e_shentsize);
        let end = elf.ehdr.e_shoff.checked_add(headers)?;
        let length = file.metadata().ok()?.len().checked_sub(end)?;
        let mut words = vec![0u32; usize::try_from(length / 4).ok()?];
        file.read_exact_at(words.as_mut_bytes(), end).ok()?;
        let relocations = relocations(&words, link_address, size)?;

        let alignment = u64::from(header.kernel_alignment);
        let shifts = match relocations.is_empty() {
            true => 0,
            false => 1 + IMAGE_MAP_SIZE.checked_sub(link_address.checked_add(size)?)? / alignment,
        };
        Some(Self {
            file,
            entry,
            data,
            segments,
            relocations,
            shifts,
            alignment,
        })
    }

    /// How far `random` moves it, if it was built with KASLR.
    pub(crate) fn shift(&self, random: u64) -> Option<u32> {
        u32::try_from(random.checked_rem(self.shifts)? * self.alignment).ok()
    }

    /// `write` takes bytes, and where they go from the kernel's start.
    pub(crate) fn copy(
        &self,
        shift: u32,
        mut write: impl FnMut(&[u8], u64) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut bytes = Vec::new();
        for Segment { in_file, place } in &self.segments {
            let mut start = place.start;
            while start < place.end {
                let ends = self.relocations.iter().map(|it| it.boundary(start + CHUNK));
                let end = ends.max().unwrap_or(start + CHUNK).min(place.end);
                bytes.resize(usize::try_from(end - start).map_err(io::Error::other)?, 0);
                let offset = in_file.saturating_add(start - place.start);
                self.file.read_exact_at(&mut bytes, offset)?;
                let first = u32::try_from(start).map_err(io::Error::other)?;
                for relocations in self.relocations.iter().filter(|_| shift != 0) {
                    relocations.apply(&mut bytes, first, shift);
                }
                write(&bytes, start)?;
                start = end;
            }
        }
        Ok(())
    }
}

/// Each list follows a zero, and holds the low halves of virtual addresses.
fn relocations(words: &[u32], link_address: u64, size: u64) -> Option<Vec<Relocations>> {
    let lists: Vec<_> = words.split(|&word| word == 0).collect();
    let kinds = match lists[..] {
        [[]] => vec![],
        // Since Linux 6.15.
        [[], wide, narrow] => vec![(8, false, wide), (4, false, narrow)],
        [[], wide, inverse, narrow] => {
            vec![(8, false, wide), (4, true, inverse), (4, false, narrow)]
        }
        _ => return None,
    };
    let start = u32::try_from(IMAGE_MAP.checked_add(link_address)?).ok()?;
    let check = |(width, is_inverse, list): (usize, bool, &[u32])| {
        let places: Vec<_> = list.iter().map(|it| it.wrapping_sub(start)).collect();
        let fits = places.last().is_none_or(|&last| u64::from(last) < size);
        (fits && places.is_sorted()).then_some(Relocations {
            width,
            is_inverse,
            places,
        })
    };
    kinds.into_iter().map(check).collect()
}

#[cfg(test)]
mod tests;
