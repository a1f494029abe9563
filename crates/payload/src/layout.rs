//! Where each thing goes in a payload's RAM, and the page tables that show it at its address.
//!
//! One extent, the run, starts with the program, and what the loader adds follows. The rest is spare.

use std::borrow::Cow;
use std::ops::Range;

use cokern_abi as abi;
use cokern_paging::{Access, FIRST_MIB, Full, LARGE_PAGE, PAGE, Table, Tables};
use zerocopy::IntoBytes;

use crate::info::info;
use crate::program::MOST_SEGMENTS;
use crate::{Arguments, Program};

pub const STACK_SIZE: u64 = 512 << 10;
const HANDLER_STACK_SIZE: u64 = 16 << 10;

/// A root, and three levels each for the stub, the entry point and the bridge.
const BOOT_TABLES: u64 = 10;
/// For the segments' ends and the fixed addresses.
const OWN_TABLES: u64 = 2 * MOST_SEGMENTS as u64 + 32;
/// For the payload to map its regions with: four each, and one for each GiB.
const REGION_TABLES: u64 = 256;

/// What the machine and the user add to a program.
pub struct Setting<'a> {
    /// Whole large pages, of which one extent is as long as [`needed_run`].
    pub extents: &'a [Range<u64>],
    pub tsc_khz: u32,
    pub arguments: &'a Arguments,
}

pub struct Layout<'a> {
    /// What to write at which physical address. The rest stays zeroed.
    pub parts: Vec<(u64, Cow<'a, [u8]>)>,
    pub start: abi::cokern_start,
    /// The physical address of `struct cokern_payload_report`.
    pub report: u64,
}

/// In physical memory, in this order.
struct Places {
    image: Range<u64>,
    control: Range<u64>,
    report: Range<u64>,
    info: Range<u64>,
    stacks: [Range<u64>; 3],
    boot_tables: Range<u64>,
    tables: Range<u64>,
}

/// It starts on a large page, as the run does, so that a large segment gets large pages.
fn image_addresses(program: &Program<'_>) -> Range<u64> {
    let segments = &program.segments;
    segments[0].address / LARGE_PAGE * LARGE_PAGE..segments[segments.len() - 1].pages.end
}

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

impl Places {
    fn new(program: &Program<'_>, memory: u64, mut next: u64) -> Self {
        let mut take = |size: u64| {
            let start = next;
            next += size.next_multiple_of(PAGE);
            start..next
        };
        Self {
            image: take(length(&image_addresses(program))),
            control: take(abi::COKERN_CONTROL_SIZE.into()),
            report: take(size_of::<abi::cokern_payload_report>() as u64),
            info: take(size_of::<abi::cokern_payload_info>() as u64),
            stacks: [STACK_SIZE, HANDLER_STACK_SIZE, HANDLER_STACK_SIZE].map(&mut take),
            boot_tables: take(BOOT_TABLES * PAGE),
            tables: take((OWN_TABLES + REGION_TABLES + 2 * (memory >> 30)) * PAGE),
        }
    }

    fn map(&self, tables: &mut Tables<'_>) -> Result<(), Full> {
        let tops = [
            abi::COKERN_PAYLOAD_STACK,
            abi::COKERN_PAYLOAD_NMI_STACK,
            abi::COKERN_PAYLOAD_TRAP_STACK,
        ];
        for (top, stack) in tops.into_iter().zip(&self.stacks) {
            tables.map(top - length(stack), stack.clone(), Access::Data)?;
        }
        [
            (abi::COKERN_PAYLOAD_INFO, &self.info, Access::Constant),
            (abi::COKERN_PAYLOAD_CONTROL, &self.control, Access::Data),
            (abi::COKERN_PAYLOAD_REPORT, &self.report, Access::Data),
            (abi::COKERN_PAYLOAD_TABLES, &self.tables, Access::Data),
        ]
        .into_iter()
        .try_for_each(|(address, place, access)| tables.map(address, place.clone(), access))
    }
}

/// How long one extent has to be, of `memory` bytes in all.
pub fn needed_run(program: &Program<'_>, memory: u64) -> u64 {
    (Places::new(program, memory, 0).tables.end).next_multiple_of(LARGE_PAGE)
}

fn blank_tables(place: &Range<u64>) -> Vec<Table> {
    (place.clone().step_by(size_of::<Table>()).map(|_| [0; 512])).collect()
}

impl<'a> Layout<'a> {
    pub fn new(program: &Program<'a>, setting: &Setting<'_>) -> Self {
        Self::within_tables(program, setting).expect("there are tables for the worst case")
    }

    fn within_tables(program: &Program<'a>, setting: &Setting<'_>) -> Result<Self, Full> {
        let extents = setting.extents;
        let run = extents.iter().max_by_key(|extent| length(extent));
        let run = run.expect("some RAM is lent");
        let places = Places::new(program, extents.iter().map(length).sum(), run.start);
        assert!(places.tables.end <= run.end, "no extent is long enough");
        let frame_of = |address| places.image.start + (address - image_addresses(program).start);
        let entry = frame_of(program.entry);

        // The stub needs addresses that the program must not have, so it gets tables of its own.
        let mut boot_tables = Tables {
            pages: &mut blank_tables(&places.boot_tables),
            base: places.boot_tables.start,
            used: 1,
        };
        boot_tables.map(FIRST_MIB.start, FIRST_MIB, Access::Any)?;
        boot_tables.map(entry, entry..entry + PAGE, Access::Code)?;
        boot_tables.map(
            abi::COKERN_PAYLOAD_BRIDGE,
            entry..entry + PAGE,
            Access::Code,
        )?;

        let mut tables = Tables {
            pages: &mut blank_tables(&places.tables),
            base: places.tables.start,
            used: 1,
        };
        tables.map(
            abi::COKERN_PAYLOAD_BRIDGE,
            entry..entry + PAGE,
            Access::Code,
        )?;
        places.map(&mut tables)?;
        let mut parts = Vec::new();
        for segment in &program.segments {
            let Range { start, end } = segment.pages;
            tables.map(start, frame_of(start)..frame_of(end), segment.access)?;
            parts.push((frame_of(segment.address), segment.bytes.into()));
        }

        let rest_of_run = places.tables.end..run.end;
        let first_spare = abi::COKERN_PAYLOAD_SPARE + rest_of_run.start % LARGE_PAGE;
        let mut spare = first_spare..first_spare;
        let others = extents.iter().filter(|&extent| extent != run);
        for piece in [&rest_of_run].into_iter().chain(others) {
            tables.map(spare.end, piece.clone(), Access::Data)?;
            spare.end += length(piece);
        }

        let info = info(program.entry, setting, &tables, spare);
        parts.push((places.info.start, info.into()));
        for tables in [&boot_tables, &tables] {
            let bytes = tables.pages[..tables.used].as_bytes();
            parts.push((tables.base, bytes.to_vec().into()));
        }
        Ok(Self {
            parts,
            start: abi::cokern_start {
                control: places.control.start,
                page_table: boot_tables.base,
                entry,
                argument: tables.base,
                flags: 0,
            },
            report: places.report.start,
        })
    }
}

#[cfg(test)]
mod tests;
