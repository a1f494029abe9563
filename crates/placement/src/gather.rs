//! Collects a guest's RAM from a host whose free ranges can be learnt only by taking them.
//!
//! A take cannot be undone, so the order matters: the kernel's run while there is room for it,
//! then large pieces, so that the extents do not run out on small ones.

use crate::{BLOCK, HostMemory, MIN_MEMORY, format_size};
use std::{collections::BTreeMap, io, ops::Range};

/// The most extents a guest gets, which leaves a few of the 128 e820 slots for other uses.
pub const MAX_EXTENTS: usize = 120;

/// A guest pays 2 MiB of page descriptors for each aligned range of this size that it touches.
const SECTION: u64 = 128 << 20;

/// Taken whole where it can be, so that the guest can have huge pages of this size.
const GIGANTIC_PAGE: u64 = 1 << 30;

/// The sizes tried where whole sections are busy.
const PIECES: [u64; 6] = [64 << 20, 32 << 20, 16 << 20, 8 << 20, 4 << 20, BLOCK];

const COMPACT: &str = "write 3 to /proc/sys/vm/drop_caches and 1 to /proc/sys/vm/compact_memory";

/// Why RAM could not be collected. The caller gives back whatever was taken.
#[derive(Debug, thiserror::Error)]
pub enum GatherError {
    #[error(
        "cannot run a guest in {} of RAM: its kernel needs {} to unpack; ask for more memory",
        format_size(*size), format_size(*run)
    )]
    SmallerThanRun { size: u64, run: u64 },
    #[error(
        "cannot lend RAM: the host's is so fragmented that it has no {} in one piece for the \
         guest's kernel; stop a guest, or {COMPACT}",
        format_size(*.0)
    )]
    NoRun(u64),
    #[error(
        "cannot lend {} of RAM: the host's is fragmented, and only {} was found, in {extents} of \
         at most {MAX_EXTENTS} pieces; {}, or {COMPACT}",
        format_size(*size), format_size(*found),
        if *found < MIN_MEMORY { "stop a guest" } else { "ask for less" }
    )]
    Short {
        size: u64,
        found: u64,
        extents: usize,
    },
    #[error("cannot take the RAM at {:#x}-{:#x}: {source}", range.start, range.end)]
    Take {
        range: Range<u64>,
        source: io::Error,
    },
}

/// Takes `size` bytes, rounded up to whole blocks, and returns them as sorted, merged extents of
/// which one is at least `run` long. `nodes` has the node of each of the guest's CPUs, and as far
/// as they can those nodes give in that proportion.
///
/// `take` lends one range, or returns false if the range is busy.
pub fn gather(
    host: &HostMemory,
    size: u64,
    run: u64,
    nodes: &[u32],
    take: impl FnMut(Range<u64>) -> io::Result<bool>,
) -> Result<Vec<Range<u64>>, GatherError> {
    let [size, run] = [size, run.max(1)].map(|bytes| bytes.div_ceil(BLOCK).saturating_mul(BLOCK));
    if size < run {
        return Err(GatherError::SmallerThanRun { size, run });
    }
    let [near, far] = [true, false].map(|near| {
        let spans = host
            .spans
            .iter()
            .filter(|span| nodes.contains(&span.node) == near);
        spans.map(|span| span.range.clone()).collect::<Vec<_>>()
    });
    let mut haul = Haul {
        take,
        extents: Vec::new(),
        extent_limit: MAX_EXTENTS,
        missing: size,
        busy: BTreeMap::new(),
    };
    if !haul.secure_run(&near, run)? && !haul.secure_run(&far, run)? {
        return Err(GatherError::NoRun(run));
    }
    // Crumbs of the near nodes must not use up the extents that far ones would fill better.
    haul.extent_limit = MAX_EXTENTS / 2;
    for (node, share) in shares(size, nodes) {
        let own = host.spans.iter().filter(|span| span.node == node);
        haul.fill_to(
            &own.map(|span| span.range.clone()).collect::<Vec<_>>(),
            share,
        )?;
    }
    if !far.is_empty() {
        haul.fill(&near)?;
    }
    haul.extent_limit = MAX_EXTENTS;
    haul.fill(&[near, far].concat())?;
    match haul.missing {
        0 => Ok(haul.extents),
        missing => Err(GatherError::Short {
            size,
            found: size - missing,
            extents: haul.extents.len(),
        }),
    }
}

/// There are none where one node is to give all.
fn shares(size: u64, nodes: &[u32]) -> BTreeMap<u32, u64> {
    let mut shares = BTreeMap::new();
    for &node in nodes
        .iter()
        .filter(|_| nodes.iter().any(|&it| it != nodes[0]))
    {
        *shares.entry(node).or_default() += size / nodes.len() as u64;
    }
    (shares.values_mut()).for_each(|share: &mut u64| *share = share.next_multiple_of(BLOCK));
    shares
}

struct Haul<F> {
    take: F,
    /// Sorted and merged.
    extents: Vec<Range<u64>>,
    extent_limit: usize,
    missing: u64,
    /// The start and end of ranges found busy: whatever contains one is not worth a take.
    busy: BTreeMap<u64, u64>,
}

impl<F: FnMut(Range<u64>) -> io::Result<bool>> Haul<F> {
    fn secure_run(&mut self, spans: &[Range<u64>], run: u64) -> Result<bool, GatherError> {
        let sections = run.div_ceil(SECTION).saturating_mul(SECTION);
        for (length, stride) in [(sections, SECTION), (run, 8 * BLOCK), (run, BLOCK)] {
            for window in windows(spans, length, stride) {
                if self.attempt(spans, window)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Stops once `spans` have given `share` in all.
    fn fill_to(&mut self, spans: &[Range<u64>], share: u64) -> Result<(), GatherError> {
        let overlap =
            |a: &Range<u64>, b: &Range<u64>| a.end.min(b.end).saturating_sub(a.start.max(b.start));
        let given = (spans.iter()).flat_map(|span| self.extents.iter().map(|it| overlap(span, it)));
        let for_others = self
            .missing
            .saturating_sub(share.saturating_sub(given.sum()));
        self.missing -= for_others;
        self.fill(spans)?;
        self.missing += for_others;
        Ok(())
    }

    fn fill(&mut self, spans: &[Range<u64>]) -> Result<(), GatherError> {
        for length in [GIGANTIC_PAGE, SECTION] {
            for window in windows(spans, length, length) {
                self.attempt(spans, window)?;
            }
        }
        for extent in self.extents.clone().iter().rev() {
            self.grow(spans, extent.start)?;
        }
        for piece in PIECES {
            for window in windows(spans, piece, piece) {
                if self.missing == 0 {
                    return Ok(());
                }
                let start = window.end - piece.min(self.missing);
                if self.attempt(spans, start..window.end)? {
                    self.grow(spans, start)?;
                }
            }
        }
        Ok(())
    }

    /// Extends the extent that holds `address` in both directions, as far as it will go.
    fn grow(&mut self, spans: &[Range<u64>], address: u64) -> Result<(), GatherError> {
        loop {
            let missing_before = self.missing;
            for upwards in [false, true] {
                for piece in PIECES {
                    let length = piece.min(self.missing);
                    let extent = &self.extents[self.first_ending_after(address)];
                    let start = if upwards {
                        extent.end
                    } else {
                        extent.start.saturating_sub(length)
                    };
                    self.attempt(spans, start..start + length)?;
                }
            }
            if self.missing == missing_before {
                return Ok(());
            }
        }
    }

    fn first_ending_after(&self, address: u64) -> usize {
        self.extents.partition_point(|extent| extent.end <= address)
    }

    /// Takes `range` if it is wanted, allowed and free.
    fn attempt(&mut self, spans: &[Range<u64>], range: Range<u64>) -> Result<bool, GatherError> {
        let Range { start, end } = range;
        let index = self.first_ending_after(start);
        let (below, above) = (self.extents[..index].last(), self.extents.get(index));
        let joins = below.is_some_and(|extent| extent.end == start)
            || above.is_some_and(|extent| extent.start == end);
        let worth_a_take = (1..=self.missing).contains(&(end - start))
            && above.is_none_or(|extent| extent.start >= end)
            && (joins || self.extents.len() < self.extent_limit)
            && spans
                .iter()
                .any(|span| span.start <= start && end <= span.end)
            && !self
                .busy
                .range(start..end)
                .any(|(_, &busy_end)| busy_end <= end);
        if !worth_a_take {
            return Ok(false);
        }
        if !(self.take)(start..end).map_err(|source| GatherError::Take { range, source })? {
            self.busy.insert(start, end);
            return Ok(false);
        }
        self.missing -= end - start;
        self.extents.insert(index, start..end);
        self.extents.dedup_by(|upper, lower| {
            let touching = lower.end == upper.start;
            if touching {
                lower.end = upper.end;
            }
            touching
        });
        Ok(true)
    }
}

/// Every range of `length` that starts on a multiple of `stride`, from the top of each span.
fn windows(spans: &[Range<u64>], length: u64, stride: u64) -> impl Iterator<Item = Range<u64>> {
    spans
        .iter()
        .filter(move |span| span.end >= length)
        .flat_map(move |span| {
            let steps = span.start.div_ceil(stride)..=(span.end - length) / stride;
            steps
                .rev()
                .map(move |step| step * stride..step * stride + length)
        })
}

#[cfg(test)]
mod tests;
