//! Builds four-level page tables, for the loaders and for a payload's own use.

#![no_std]

use core::ops::Range;

/// cokern.ko's stub runs there, and Linux reads the BIOS data area.
pub const FIRST_MIB: Range<u64> = 0..1 << 20;
pub const PAGE: u64 = 4 << 10;
pub const LARGE_PAGE: u64 = 2 << 20;

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const UNCACHED: u64 = 0b11 << 3;
/// These two are set from the start, so that the CPU never stops to write them.
const ACCESSED: u64 = 1 << 5;
const DIRTY: u64 = 1 << 6;
const LARGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;

pub type Table = [u64; 512];

/// All but `Code` and `Any` need EFER.NXE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Code,
    Constant,
    Data,
    Device,
    Any,
}

impl Access {
    fn bits(self) -> u64 {
        match self {
            Self::Code => 0,
            Self::Constant => NO_EXECUTE,
            Self::Data => NO_EXECUTE | WRITABLE | DIRTY,
            Self::Device => NO_EXECUTE | WRITABLE | DIRTY | UNCACHED,
            Self::Any => WRITABLE | DIRTY,
        }
    }
}

/// Every page for tables is in use.
#[derive(Debug, PartialEq, Eq)]
pub struct Full;

/// Tables in consecutive pages, with the root first.
pub struct Tables<'a> {
    pub pages: &'a mut [Table],
    /// The physical address of the first.
    pub base: u64,
    /// At least 1. The rest are zeroed.
    pub used: usize,
}

impl Tables<'_> {
    /// Maps the pages that `memory` touches from `address` on, in large pages where it can. Both
    /// start on a page, and nothing else is mapped there.
    pub fn map(
        &mut self,
        mut address: u64,
        memory: Range<u64>,
        access: Access,
    ) -> Result<(), Full> {
        let mut frame = memory.start;
        while frame < memory.end {
            let fits =
                (address | frame).is_multiple_of(LARGE_PAGE) && memory.end - frame >= LARGE_PAGE;
            let (level, size, kind) = match fits {
                true => (1, LARGE_PAGE, LARGE),
                false => (0, PAGE, 0),
            };
            *self.entry(address, level)? = frame | kind | access.bits() | ACCESSED | PRESENT;
            (address, frame) = (address + size, frame + size);
        }
        Ok(())
    }

    fn entry(&mut self, address: u64, level: u32) -> Result<&mut u64, Full> {
        let index = |level: u32| (address >> (12 + 9 * level) & 0x1ff) as usize;
        let mut table = 0;
        for above in (level + 1..4).rev() {
            if self.pages[table][index(above)] == 0 {
                if self.used == self.pages.len() {
                    return Err(Full);
                }
                let fresh = self.base + self.used as u64 * PAGE;
                self.pages[table][index(above)] = fresh | ACCESSED | WRITABLE | PRESENT;
                self.used += 1;
            }
            let number = (self.pages[table][index(above)] - self.base) / PAGE;
            table = usize::try_from(number).expect("usize has 64 bits");
        }
        Ok(&mut self.pages[table][index(level)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_pages_need_no_table_and_running_out_is_an_error() {
        let mut tables = Tables {
            pages: &mut [[0; 512]; 3],
            base: 1 << 32,
            used: 1,
        };
        assert_eq!(tables.map(0, 0..512 * LARGE_PAGE, Access::Data), Ok(()));
        assert_eq!(tables.map(1 << 30, 0..PAGE, Access::Data), Err(Full));
    }
}
