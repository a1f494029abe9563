//! Where each thing goes in the guest's RAM.
//!
//! One extent, the run, holds them all: a reserved area, the initramfs, then the kernel.

use std::ops::Range;

use cokern_abi::COKERN_CONTROL_SIZE;
use cokern_kernels::Image;

use crate::{LARGE_PAGE, PAGE};

/// Offsets in the reserved area, which the guest never uses as RAM.
const CONTROL: u64 = 0;
const ZERO_PAGE: u64 = CONTROL + COKERN_CONTROL_SIZE as u64;
const SETUP_DATA: u64 = ZERO_PAGE + PAGE;
const COMMAND_LINE: u64 = SETUP_DATA + PAGE;
const PAGE_TABLES: u64 = COMMAND_LINE + 16 * PAGE;
const ACPI: u64 = PAGE_TABLES + 16 * PAGE;
/// Has room for 8,192 CPUs on 128 nodes.
pub const ACPI_SIZE: u64 = 90 * PAGE;
const RESERVED_SIZE: u64 = ACPI + ACPI_SIZE;

const GIGANTIC_PAGE: u64 = 1 << 30;

/// The first page tables map only what four levels can.
const ADDRESS_LIMIT: u64 = 1 << 47;

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot place the kernel: it needs {0} MiB in one piece above its link address, and no lent \
     extent has that; ask for more --memory, or build it with a lower CONFIG_PHYSICAL_START"
)]
pub struct LayoutError(u64);

/// The sizes that decide a layout.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    kernel: u64,
    alignment: u64,
    /// The decompressor moves a kernel that is loaded lower.
    lowest_address: u64,
    initramfs: u64,
}

impl Needs {
    pub fn new(image: &Image, initramfs_size: usize) -> Self {
        Self {
            kernel: u64::from(image.header.init_size).next_multiple_of(LARGE_PAGE),
            alignment: u64::from(image.header.kernel_alignment).max(LARGE_PAGE),
            lowest_address: image.header.pref_address,
            initramfs: initramfs_size as u64,
        }
    }

    fn before_kernel(&self) -> u64 {
        (RESERVED_SIZE + self.initramfs).next_multiple_of(LARGE_PAGE)
    }

    /// How long one extent has to be.
    pub fn run(&self) -> u64 {
        self.before_kernel() + (self.alignment - LARGE_PAGE) + self.kernel
    }

    /// The addresses within `extent` at which the kernel could start.
    fn kernel_starts(&self, extent: &Range<u64>) -> Option<Range<u64>> {
        let first = (extent.start + self.before_kernel())
            .max(self.lowest_address)
            .checked_next_multiple_of(self.alignment)?;
        let last = extent.end.min(ADDRESS_LIMIT).checked_sub(self.kernel)?;
        (first <= last).then_some(first..last + 1)
    }
}

/// The parts of `extents` in which the kernel would spoil no huge page of 1 GiB.
fn beside_gigantic_pages(extents: &[Range<u64>]) -> Vec<Range<u64>> {
    let ends = |&Range { start, end }: &Range<u64>| {
        let whole = start.next_multiple_of(GIGANTIC_PAGE)..end / GIGANTIC_PAGE * GIGANTIC_PAGE;
        match whole.is_empty() {
            true => [start..end, end..end],
            false => [start..whole.start, whole.end..end],
        }
    };
    extents.iter().flat_map(ends).collect()
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub reserved: Range<u64>,
    pub initramfs: Range<u64>,
    /// Where the kernel is loaded and stays. A bzImage unpacks itself there.
    pub kernel: Range<u64>,
}

impl Layout {
    /// `random` chooses the kernel's place, which it is not left to choose itself.
    pub fn new(needs: &Needs, extents: &[Range<u64>], random: u64) -> Result<Self, LayoutError> {
        let roomiest = |places: &[Range<u64>]| {
            (places.iter())
                .filter_map(|place| Some((place.start, needs.kernel_starts(place)?)))
                .max_by_key(|(_, starts)| starts.end - starts.start)
        };
        // Linux takes its first memory from the top, so a gigantic page there is lost anyway.
        let tops =
            (extents.iter()).map(|it| it.start.max(it.end.saturating_sub(GIGANTIC_PAGE))..it.end);
        let (base, starts) = roomiest(&beside_gigantic_pages(extents))
            .or_else(|| roomiest(&tops.collect::<Vec<_>>()))
            .or_else(|| roomiest(extents))
            .ok_or(LayoutError(needs.run() >> 20))?;
        let choices = (starts.end - starts.start).div_ceil(needs.alignment);
        let kernel = starts.start + random % choices * needs.alignment;
        let initramfs = base + RESERVED_SIZE;
        Ok(Self {
            reserved: base..initramfs,
            initramfs: initramfs..initramfs + needs.initramfs,
            kernel: kernel..kernel + needs.kernel,
        })
    }

    fn part(&self, start: u64, end: u64) -> Range<u64> {
        self.reserved.start + start..self.reserved.start + end
    }

    pub fn control(&self) -> Range<u64> {
        self.part(CONTROL, ZERO_PAGE)
    }

    pub(crate) fn zero_page(&self) -> Range<u64> {
        self.part(ZERO_PAGE, SETUP_DATA)
    }

    pub(crate) fn setup_data(&self) -> Range<u64> {
        self.part(SETUP_DATA, COMMAND_LINE)
    }

    pub(crate) fn command_line(&self) -> Range<u64> {
        self.part(COMMAND_LINE, PAGE_TABLES)
    }

    pub(crate) fn page_tables(&self) -> Range<u64> {
        self.part(PAGE_TABLES, ACPI)
    }

    pub(crate) fn acpi(&self) -> Range<u64> {
        self.part(ACPI, RESERVED_SIZE)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(cokern_testing::seeded())]

        #[test]
        fn a_run_always_holds_everything_in_order(
            kernel in 1..100u64,
            alignment in 0..4u32,
            initramfs in 0..80u64 << 20,
            start in 16..1u64 << 24,
            slack in 0..200u64,
            random: u64,
        ) {
            let needs = Needs {
                kernel: kernel * LARGE_PAGE,
                alignment: LARGE_PAGE << alignment,
                lowest_address: 16 << 20,
                initramfs,
            };
            let run = start * LARGE_PAGE..(start + slack) * LARGE_PAGE + needs.run();
            let layout = Layout::new(&needs, &[0..LARGE_PAGE, run.clone()], random).unwrap();
            prop_assert_eq!(layout.reserved.start, run.start);
            prop_assert!(layout.reserved.end <= layout.initramfs.start);
            prop_assert!(layout.initramfs.end <= layout.kernel.start);
            prop_assert!(layout.kernel.end <= run.end);
            prop_assert_eq!(layout.kernel.start % needs.alignment, 0);
            prop_assert_eq!(layout.kernel.end - layout.kernel.start, needs.kernel);
        }
    }

    #[test]
    fn the_kernel_spoils_as_few_gigantic_pages_as_it_can() {
        let needs = Needs {
            kernel: 64 << 20,
            alignment: LARGE_PAGE,
            lowest_address: 0,
            initramfs: 1,
        };
        for (extent, place) in [(4096..6272, 6144..6272), (4096..7168, 6144..7168)] {
            for random in [0, 17, u64::MAX] {
                let extent = extent.start << 20..extent.end << 20;
                let layout = Layout::new(&needs, std::slice::from_ref(&extent), random).unwrap();
                assert_eq!(layout.reserved.start >> 20, place.start);
                assert!(layout.kernel.end >> 20 <= place.end);
            }
        }
    }

    #[test]
    fn a_kernel_is_never_put_below_its_link_address() {
        let needs = Needs {
            kernel: 64 << 20,
            alignment: LARGE_PAGE,
            lowest_address: 1 << 30,
            initramfs: 1,
        };
        let low = 32 << 20..512 << 20;
        assert!(Layout::new(&needs, std::slice::from_ref(&low), 0).is_err());
        let layout = Layout::new(&needs, &[low, 1000 << 20..1100 << 20], 0).unwrap();
        assert_eq!(layout.kernel.start, 1 << 30);
    }
}
