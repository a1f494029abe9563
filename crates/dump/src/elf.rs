//! All of a core that comes before the RAM: its headers and its note.

use std::ops::Range;

use elf::abi::{EM_X86_64, ET_CORE, PF_R, PF_W, PF_X, PT_LOAD, PT_NOTE};
use zerocopy::{Immutable, IntoBytes};

use crate::PAGE;
use crate::vmcoreinfo::{self, Vmcoreinfo};

/// 64 bits, little-endian, version 1.
const IDENTITY: [u8; 16] = *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0";
const HEADER_SIZE: u16 = 64;
const SEGMENT_SIZE: u16 = 56;

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    identity: [u8; 16],
    kind: u16,
    machine: u16,
    version: u32,
    entry: u64,
    segments_offset: u64,
    sections_offset: u64,
    flags: u32,
    header_size: u16,
    segment_size: u16,
    segment_count: u16,
    of_sections: [u16; 3],
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    virtual_address: u64,
    physical_address: u64,
    file_size: u64,
    memory_size: u64,
    alignment: u64,
}

fn load(range: &Range<u64>, offset: u64, virtual_address: u64) -> Segment {
    Segment {
        kind: PT_LOAD,
        flags: PF_R | PF_W | PF_X,
        offset,
        virtual_address,
        physical_address: range.start,
        file_size: range.end - range.start,
        memory_size: range.end - range.start,
        alignment: 0,
    }
}

/// After a segment for the note, one for the kernel, and one for each extent.
fn start_of_note(extent_count: usize) -> usize {
    size_of::<Header>() + (2 + extent_count) * size_of::<Segment>()
}

/// The extents follow each other from here.
pub fn start_of_ram(extent_count: usize) -> u64 {
    (start_of_note(extent_count) + vmcoreinfo::LARGEST).next_multiple_of(PAGE) as u64
}

/// Only the kernel's image has its virtual address. A debugger finds the page tables there.
pub fn head(extents: &[Range<u64>], kernel: &Range<u64>, info: Option<&Vmcoreinfo>) -> Vec<u8> {
    let note = info.map_or(&[][..], |info| &info.note);
    let mut segments = vec![Segment {
        kind: PT_NOTE,
        offset: start_of_note(extents.len()) as u64,
        file_size: note.len() as u64,
        ..Segment::default()
    }];
    let mut offset = start_of_ram(extents.len());
    for extent in extents {
        segments.push(load(extent, offset, extent.start));
        if let Some(info) = info.filter(|_| extent.contains(&kernel.start)) {
            let offset = offset + (kernel.start - extent.start);
            segments.insert(1, load(kernel, offset, info.virtual_address(kernel.start)));
        }
        offset += extent.end - extent.start;
    }
    let header = Header {
        identity: IDENTITY,
        kind: ET_CORE,
        machine: EM_X86_64,
        version: 1,
        segments_offset: HEADER_SIZE.into(),
        header_size: HEADER_SIZE,
        segment_size: SEGMENT_SIZE,
        segment_count: segments.len().try_into().expect("a guest has few extents"),
        ..Header::default()
    };
    let mut bytes = [header.as_bytes(), segments.as_bytes()].concat();
    bytes.resize(start_of_note(extents.len()), 0);
    [&bytes, note].concat()
}
