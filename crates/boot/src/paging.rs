//! The page tables with which the guest's first CPU enters the kernel.

use std::ops::Range;

use cokern_paging::{Access, Table, Tables};

use crate::{LARGE_PAGE, PAGE};

const PRESENT_AND_WRITABLE: u64 = 3;

/// Four-level tables, to be put at `base` with the root first, that identity-map `ranges`.
pub fn identity_map(base: u64, ranges: &[Range<u64>]) -> Vec<Table> {
    let large_pages: Vec<_> = ranges
        .iter()
        .flat_map(|range| range.start / LARGE_PAGE..range.end.div_ceil(LARGE_PAGE))
        .map(|number| number * LARGE_PAGE)
        .collect();
    let mut pages = vec![[0; 512]; 1 + 2 * large_pages.len()];
    let mut tables = Tables {
        pages: &mut pages,
        base,
        used: 1,
    };
    for address in large_pages {
        (tables.map(address, address..address + LARGE_PAGE, Access::Any))
            .expect("each needs at most two more tables");
    }
    tables.pages[..tables.used].to_vec()
}

/// The same, under a fifth level.
pub fn identity_map_la57(base: u64, ranges: &[Range<u64>]) -> Vec<Table> {
    let mut root = [0; 512];
    root[0] = (base + PAGE) | PRESENT_AND_WRITABLE;
    [vec![root], identity_map(base + PAGE, ranges)].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BASE: u64 = 0x1_2345_6000;
    const LARGE: u64 = 1 << 7;

    fn translate(tables: &[Table], address: u64) -> Option<u64> {
        let mut entry = BASE;
        for shift in [39, 30, 21] {
            let table = usize::try_from((entry - BASE) / crate::PAGE).unwrap();
            entry = tables[table][(address >> shift & 511) as usize];
            if entry & 1 == 0 {
                return None;
            }
        }
        (entry & LARGE != 0).then_some(entry & !0xfff | address & 0x1f_ffff)
    }

    proptest! {
        #![proptest_config(cokern_testing::seeded())]

        #[test]
        fn ranges_anywhere_map_to_themselves(start in 1u64 << 30..1 << 46, size in 1..1u64 << 30) {
            let tables = identity_map(BASE, &[0..1 << 20, start..start + size]);
            for address in [0, 0xf_ffff, start, start + size / 2, start + size - 1] {
                prop_assert_eq!(translate(&tables, address), Some(address));
            }
            prop_assert_eq!(translate(&tables, start + size + LARGE_PAGE), None);
            prop_assert!(tables.len() <= 7);
        }
    }
}
