//! The SRAT and the SLIT, which tell a guest that spans NUMA nodes what lies where.

use std::ops::Range;

use acpi_tables::sdt::Sdt;
use cokern_paging::FIRST_MIB;
use zerocopy::{Immutable, IntoBytes};

use crate::acpi::table;

const ENABLED: u32 = 1;

/// The guest's part of one of the host's nodes. The guest numbers them from 0, in order.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub apic_ids: Vec<u32>,
    /// Sorted.
    pub memory: Vec<Range<u64>>,
    /// To each of the guest's nodes.
    pub distances: Vec<u8>,
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct ApicAffinity {
    kind: u8,
    length: u8,
    domain_low: u8,
    apic_id: u8,
    flags: u32,
    sapic_id: u8,
    domain_high: [u8; 3],
    clock_domain: u32,
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct X2apicAffinity {
    kind: u8,
    length: u8,
    reserved: u16,
    domain: u32,
    apic_id: u32,
    flags: u32,
    clock_domain: u32,
    reserved_too: u32,
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C, packed)]
struct MemoryAffinity {
    kind: u8,
    length: u8,
    domain: u32,
    reserved: u16,
    start: u64,
    size: u64,
    reserved_too: u32,
    flags: u32,
    reserved_last: u64,
}

fn cpu_entry(domain: u32, apic_id: u32) -> Vec<u8> {
    let [domain_low, domain_high @ ..] = domain.to_le_bytes();
    match u8::try_from(apic_id) {
        Ok(apic_id) if apic_id != u8::MAX => ApicAffinity {
            length: 16,
            domain_low,
            apic_id,
            flags: ENABLED,
            domain_high,
            ..Default::default()
        }
        .as_bytes()
        .into(),
        _ => X2apicAffinity {
            kind: 2,
            length: 24,
            domain,
            apic_id,
            flags: ENABLED,
            ..Default::default()
        }
        .as_bytes()
        .into(),
    }
}

fn memory_entry(domain: u32, range: &Range<u64>) -> MemoryAffinity {
    MemoryAffinity {
        kind: 1,
        length: 40,
        domain,
        start: range.start,
        size: range.end - range.start,
        flags: ENABLED,
        ..Default::default()
    }
}

pub fn srat(nodes: &[Node]) -> Sdt {
    // The first of these reserved words has to be 1.
    let mut body = [1u32, 0, 0].as_bytes().to_vec();
    let numbered = || (0..).zip(nodes);
    for (domain, node) in numbered() {
        body.extend(node.apic_ids.iter().flat_map(|&id| cpu_entry(domain, id)));
    }
    // The trampoline's RAM needs a node too, and on this one it overlaps no other.
    let starts = numbered().filter_map(|(domain, node)| Some((node.memory.first()?.start, domain)));
    let lowest = starts.min().map_or(0, |(_, domain)| domain);
    body.extend(memory_entry(lowest, &FIRST_MIB).as_bytes());
    for (domain, node) in numbered() {
        for range in &node.memory {
            body.extend(memory_entry(domain, range).as_bytes());
        }
    }
    table(b"SRAT", 3, &body)
}

pub fn slit(nodes: &[Node]) -> Sdt {
    let mut body = (nodes.len() as u64).as_bytes().to_vec();
    body.extend(nodes.iter().flat_map(|node| &node.distances));
    table(b"SLIT", 1, &body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cpu_and_range_is_listed_with_its_node() {
        let node = |apic_ids: &[u32], gib: u64, distances: [u8; 2]| Node {
            apic_ids: apic_ids.into(),
            memory: std::iter::once(gib << 30..(gib + 1) << 30).collect(),
            distances: distances.into(),
        };
        let nodes = [node(&[4], 8, [10, 21]), node(&[254, 255], 2, [21, 10])];
        let table = srat(&nodes);
        let mut rest = &table.as_slice()[48..];
        let mut found = Vec::new();
        while let [kind, length, ..] = *rest {
            let word = |at: usize| u32::from_le_bytes(rest[at..at + 4].try_into().unwrap());
            // The node, then the APIC id or the GiB at which it starts, then the flags.
            found.push(match kind {
                0 => ("apic", rest[2].into(), rest[3].into(), word(4)),
                1 => ("ram", word(2), word(12) << 2 | word(8) >> 30, word(28)),
                _ => ("x2apic", word(4), word(8), word(12)),
            });
            rest = &rest[length.into()..];
        }
        let cpus = [
            ("apic", 0, 4, 1),
            ("apic", 1, 254, 1),
            ("x2apic", 1, 255, 1),
        ];
        let memory = [("ram", 1, 0, 1), ("ram", 0, 8, 1), ("ram", 1, 2, 1)];
        assert_eq!(found, [cpus, memory].concat());
        let distances = [2, 0, 0, 0, 0, 0, 0, 0, 10, 21, 21, 10];
        assert_eq!(slit(&nodes).as_slice()[36..], distances);
    }
}
