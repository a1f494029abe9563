//! The host's RAM: where it is, and how much of it can be spared.

use crate::{
    CpuList, format_size,
    system_file::{ReadError, read},
};
use std::{collections::BTreeMap, ops::Range, path::Path};

mod zones;

use zones::{PAGE, field, system_ram, usable_zone};

/// RAM is lent in aligned multiples of this size.
pub const BLOCK: u64 = 2 << 20;

/// The least RAM in which a guest boots.
pub const MIN_MEMORY: u64 = 128 << 20;

const MIN_RESERVE: u64 = 192 << 20;
/// Of each node, since not all of its pages can be had in whole blocks.
const NODE_RESERVE: u64 = 64 << 20;

/// Why a guest cannot have so much, or so little, RAM.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MemoryError {
    #[error(
        "cannot run a guest in {} of RAM: it needs at least {}{}",
        format_size(*.0), format_size(MIN_MEMORY), unit_hint(*.0)
    )]
    TooLittle(u64),
    #[error(
        "cannot lend {} of RAM: the host has {} available and keeps {} for itself; {}",
        format_size(*asked), format_size(*available), format_size(*reserve), offer(*fits)
    )]
    TooMuch {
        asked: u64,
        available: u64,
        reserve: u64,
        fits: u64,
    },
    #[error(
        "cannot lend {} of RAM: the rest of the host's is held by its kernel or is in \
         ZONE_MOVABLE, which cannot be lent; {}",
        format_size(*asked), offer(*fits)
    )]
    WrongZone { asked: u64, fits: u64 },
    #[error(
        "cannot lend {} of RAM from node {node}: it can spare {}; ask for less, or leave --node out",
        format_size(*asked), format_size(*fits)
    )]
    NodeFull { node: u32, asked: u64, fits: u64 },
    #[error("cannot use --node {0}: this machine has RAM on node {1} only; see `cokern topology`")]
    NoSuchNode(u32, CpuList),
}

fn unit_hint(size: u64) -> String {
    let unit = match size {
        1..128 => 'G',
        128..0x10_0000 => 'M',
        _ => return String::new(),
    };
    format!("; a bare number is bytes, so did you mean {size}{unit}?")
}

pub(crate) fn offer(fits: u64) -> String {
    if fits < MIN_MEMORY {
        "no guest would fit, so stop a guest or a program first".to_owned()
    } else {
        format!("at most {} would fit", format_size(fits))
    }
}

/// Whole blocks of RAM, in one zone and with no known hole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub node: u32,
    pub range: Range<u64>,
}

/// What the host could lend at one moment.
#[derive(Clone, Debug, Default)]
pub struct HostMemory {
    /// From the highest address down.
    pub(crate) spans: Vec<Span>,
    total: u64,
    available: u64,
    /// The pages of the usable zones that are free, or could be moved or dropped.
    vacatable: u64,
    /// The same of each node. Pages that no zone counts yet may be any node's.
    vacatable_on: BTreeMap<u32, u64>,
}

impl HostMemory {
    /// Reads `proc` under `root`, which is `/` outside tests. It needs no privilege.
    pub fn read(root: &Path) -> Result<Self, ReadError> {
        let meminfo_path = root.join("proc/meminfo");
        let meminfo = read(&meminfo_path)?;
        let bytes = |name| match field(&meminfo, name) {
            Some(kibibytes) => Ok(kibibytes * 1024),
            None => Err(ReadError::invalid(
                &meminfo_path,
                format!("it has no {name} line"),
            )),
        };
        let zoneinfo = read(&root.join("proc/zoneinfo"))?;
        let zones: Vec<_> = zoneinfo.split("Node ").filter_map(usable_zone).collect();
        let ram = system_ram(&read(&root.join("proc/iomem"))?);
        let mut spans: Vec<_> = zones.iter().flat_map(|zone| zone.spans(&ram)).collect();
        spans.sort_by_key(|span| std::cmp::Reverse(span.range.end));
        // A kernel that initialises its pages lazily counts them as free before any zone does.
        let zoned = zoneinfo
            .split("Node ")
            .filter_map(|zone| field(zone, "pages free"));
        let unzoned = bytes("MemFree:")?.saturating_sub(zoned.sum::<u64>() * PAGE);
        let mut vacatable_on = BTreeMap::new();
        for zone in &zones {
            *vacatable_on.entry(zone.node).or_insert(unzoned) += zone.vacatable;
        }
        Ok(Self {
            spans,
            vacatable_on,
            total: bytes("MemTotal:")?,
            available: bytes("MemAvailable:")?,
            vacatable: unzoned + zones.iter().map(|zone| zone.vacatable).sum::<u64>(),
        })
    }

    fn reserve(&self) -> u64 {
        MIN_RESERVE.max(self.total / 50)
    }

    fn beyond_reserve(&self, bytes: u64) -> u64 {
        bytes.saturating_sub(self.reserve()) / BLOCK * BLOCK
    }

    /// The most that the host can part with.
    pub fn spare(&self) -> u64 {
        self.beyond_reserve(self.available.min(self.vacatable))
    }

    fn spare_on(&self, node: u32) -> Option<u64> {
        Some(self.vacatable_on.get(&node)?.saturating_sub(NODE_RESERVE) / BLOCK * BLOCK)
    }

    /// Those that could spare `size` alone.
    pub fn roomy_nodes(&self, size: u64) -> Vec<u32> {
        let nodes = self.vacatable_on.keys().copied();
        nodes
            .filter(|&node| self.spare_on(node) >= Some(size))
            .collect()
    }

    /// Leaves every other node's RAM out, if `node` can spare `size`.
    pub fn keep_to(&mut self, node: u32, size: u64) -> Result<(), MemoryError> {
        let existing = || self.vacatable_on.keys().copied().collect();
        let fits =
            (self.spare_on(node)).ok_or_else(|| MemoryError::NoSuchNode(node, existing()))?;
        if size > fits {
            return Err(MemoryError::NodeFull {
                node,
                asked: size,
                fits,
            });
        }
        self.spans.retain(|span| span.node == node);
        Ok(())
    }

    /// The parts of `extents` that lie on each node.
    pub fn divide(&self, extents: &[Range<u64>]) -> BTreeMap<u32, Vec<Range<u64>>> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for extent in extents {
            let edges = self
                .spans
                .iter()
                .flat_map(|span| [span.range.start, span.range.end]);
            let mut cuts: Vec<_> = edges.filter(|edge| extent.contains(edge)).collect();
            cuts.extend([extent.start, extent.end]);
            cuts.sort_unstable();
            cuts.dedup();
            for &[start, end] in cuts.array_windows() {
                // Where nodes interleave, one's zone spans another's.
                let around = self.spans.iter().filter(|span| span.range.contains(&start));
                let narrowest = around.min_by_key(|span| span.range.end - span.range.start);
                let node = narrowest.map_or(0, |span| span.node);
                parts.entry(node).or_default().push(start..end);
            }
        }
        parts
    }

    /// As [`Self::check_spare`], if Linux can also boot in `size`.
    pub fn check(&self, size: u64) -> Result<u64, MemoryError> {
        if size < MIN_MEMORY {
            return Err(MemoryError::TooLittle(size));
        }
        self.check_spare(size)
    }

    /// Rounds `size` up to whole blocks, if the host can spare it without running short.
    pub fn check_spare(&self, size: u64) -> Result<u64, MemoryError> {
        let (asked, available) = (size, self.available);
        let (reserve, fits) = (self.reserve(), self.spare());
        if size > self.beyond_reserve(available) {
            Err(MemoryError::TooMuch {
                asked,
                available,
                reserve,
                fits,
            })
        } else if size > fits {
            Err(MemoryError::WrongZone { asked, fits })
        } else {
            Ok(size.next_multiple_of(BLOCK))
        }
    }
}

#[cfg(test)]
mod tests;
