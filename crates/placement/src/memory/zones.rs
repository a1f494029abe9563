//! What /proc says of the RAM.

use std::ops::Range;

use super::{BLOCK, Span};

pub const PAGE: u64 = 4096;
/// RAM below this address is left to old devices and the host's own image.
const FLOOR: u64 = 32 << 20;

pub struct Zone {
    pub node: u32,
    range: Range<u64>,
    pub vacatable: u64,
}

impl Zone {
    pub fn spans(&self, ram: &[Range<u64>]) -> Vec<Span> {
        // /proc/iomem shows its addresses only to root.
        let ram = if ram.is_empty() {
            std::slice::from_ref(&self.range)
        } else {
            ram
        };
        let spans = ram.iter().map(|ram| {
            let start = ram.start.max(self.range.start).max(FLOOR);
            let end = ram.end.min(self.range.end);
            Span {
                node: self.node,
                range: start.next_multiple_of(BLOCK)..end / BLOCK * BLOCK,
            }
        });
        spans.filter(|span| !span.range.is_empty()).collect()
    }
}

/// Parses what follows `Node ` in /proc/zoneinfo. An empty zone has no `start_pfn`.
pub fn usable_zone(text: &str) -> Option<Zone> {
    let (node, name) = text.lines().next()?.split_once(", zone")?;
    if !matches!(name.trim(), "DMA32" | "Normal") {
        return None;
    }
    let start = field(text, "start_pfn:")? * PAGE;
    let vacatable = [
        "pages free",
        "nr_zone_inactive_anon",
        "nr_zone_active_anon",
        "nr_zone_inactive_file",
        "nr_zone_active_file",
        "nr_zone_unevictable",
    ];
    Some(Zone {
        node: node.parse().ok()?,
        range: start..start + field(text, "spanned")? * PAGE,
        vacatable: vacatable
            .iter()
            .filter_map(|name| field(text, name))
            .sum::<u64>()
            * PAGE,
    })
}

/// The number after `name` on the first line that starts with it.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let rest = text
        .lines()
        .find_map(|line| line.trim_start().strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}

pub fn system_ram(iomem: &str) -> Vec<Range<u64>> {
    // A nested line is indented, so its first address does not parse.
    let parse = |line: &str| {
        let (first, last) = line.strip_suffix(" : System RAM")?.split_once('-')?;
        let [first, last] = [first, last].map(|hex| u64::from_str_radix(hex, 16).ok());
        Some(first?..last.filter(|&last| last != 0)? + 1)
    };
    iomem.lines().filter_map(parse).collect()
}
