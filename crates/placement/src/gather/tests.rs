use super::*;
use crate::memory::Span;
use proptest::prelude::*;
use std::collections::BTreeSet;

const MIB: u64 = 1 << 20;
const RUN: u64 = 80;

/// In MiB: node 1 has 4096 to 6144, and node 0 has 32 to 2046.
const SPANS: [(u32, Range<u64>); 2] = [(1, 4096..6144), (0, 32..2046)];

/// Gathers from a model of cokern.ko that checks each take. All figures are in MiB.
/// Returns the extents as pairs, and the number of takes.
fn simulate(
    size: u64,
    run: u64,
    nodes: &[u32],
    is_busy: impl Fn(u64) -> bool,
) -> Result<(Vec<(u64, u64)>, usize), GatherError> {
    let mut host = HostMemory::default();
    let spans = SPANS.map(|(node, mib)| Span {
        node,
        range: mib.start * MIB..mib.end * MIB,
    });
    host.spans = spans.to_vec();
    let (mut taken, mut takes) = (BTreeSet::new(), 0);
    let extents = gather(&host, size * MIB, run * MIB, nodes, |range| {
        takes += 1;
        assert!(range.start % BLOCK == 0 && range.end % BLOCK == 0 && !range.is_empty());
        let (start, end) = (range.start / MIB, range.end / MIB);
        assert!(
            end - start <= run.next_multiple_of(128) || (start % 1024, end - start) == (0, 1024)
        );
        assert!(
            SPANS
                .iter()
                .any(|(_, span)| span.start <= start && end <= span.end)
        );
        assert_eq!(taken.range(start..end).next(), None, "taken twice");
        let blocks = (start..end).step_by(2);
        let free = !blocks.clone().any(&is_busy);
        taken.extend(blocks.filter(|_| free));
        Ok(free)
    })?;
    let extents: Vec<_> = extents
        .iter()
        .map(|e| (e.start / MIB, e.end / MIB))
        .collect();
    let blocks = extents
        .iter()
        .flat_map(|&(start, end)| (start..end).step_by(2));
    assert!(blocks.eq(taken.iter().copied()));
    assert_eq!(taken.len() as u64 * 2, size);
    assert!(extents.len() <= MAX_EXTENTS);
    assert!(extents.windows(2).all(|pair| pair[0].1 < pair[1].0));
    assert!(extents.iter().any(|(start, end)| end - start >= run));
    Ok((extents, takes))
}

#[test]
fn idle_ram_gives_one_extent_in_few_takes() {
    assert_eq!(
        simulate(518, RUN, &[], |_| false).unwrap(),
        (vec![(5626, 6144)], 5)
    );
}

#[test]
fn the_given_node_comes_first() {
    assert_eq!(
        simulate(256, RUN, &[0], |_| false).unwrap().0,
        [(1664, 1920)]
    );
    assert_eq!(
        simulate(2142, RUN, &[0], |_| false).unwrap().0,
        [(32, 2046), (6016, 6144)]
    );
}

#[test]
fn nodes_give_in_proportion_to_their_cpus() {
    let (extents, _) = simulate(1024, RUN, &[0, 1, 1, 1], |_| false).unwrap();
    assert_eq!(extents, [(1664, 1920), (5376, 6144)]);
}

#[test]
fn a_whole_gibibyte_comes_before_sections() {
    let (extents, _) = simulate(1152, RUN, &[], |_| false).unwrap();
    assert_eq!(extents, [(4096, 5120), (6016, 6144)]);
}

#[test]
fn whole_sections_come_before_pieces() {
    let (extents, _) = simulate(256, RUN, &[], |mib| mib == 5900).unwrap();
    assert_eq!(extents, [(5760, 5888), (6016, 6144)]);
}

#[test]
fn the_run_is_found_in_the_only_gap_that_fits() {
    let is_busy = |mib| mib % 16 == 0 && !(1002..1082).contains(&mib) || mib == 1000 || mib == 1082;
    let (extents, _) = simulate(1024, RUN, &[1], is_busy).unwrap();
    assert!(extents.contains(&(1002, 1082)));
}

#[test]
fn crumbs_on_the_near_node_leave_extents_for_the_far_one() {
    simulate(2048, RUN, &[0], |mib| mib < 1792 && mib % 4 == 0).unwrap();
}

#[test]
fn refusals_say_what_was_found() {
    let no_run = simulate(512, RUN, &[], |mib| mib % 64 == 0).unwrap_err();
    assert!(
        no_run.to_string().contains("no 80M in one piece"),
        "{no_run}"
    );
    let crumbs = simulate(512, RUN, &[], |mib| mib < 6016 && mib % 4 == 2).unwrap_err();
    assert!(
        crumbs.to_string().contains("only 366M was found, in 120"),
        "{crumbs}"
    );
    assert!(matches!(
        simulate(128, 130, &[], |_| false),
        Err(GatherError::SmallerThanRun { .. })
    ));
}

#[test]
fn a_failed_take_ends_the_search() {
    let mut host = HostMemory::default();
    host.spans.push(Span {
        node: 0,
        range: SECTION..2 * SECTION,
    });
    let error = gather(&host, SECTION, BLOCK, &[], |_| Err(io::Error::other("no"))).unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot take the RAM at 0x8000000-0x10000000: no"
    );
}

proptest! {
    #![proptest_config(cokern_testing::seeded())]

    /// With so few busy blocks the extents cannot run out, so all that is free must be found.
    #[test]
    fn whatever_is_free_is_found(
        busy in prop::collection::btree_set((0..3072u64).prop_map(|block| block * 2), 0..110),
        blocks in 100..2040u64,
        run in 60..200u64,
        nodes in prop::collection::vec(0..3u32, 0..3),
    ) {
        let (mut free, mut longest) = (0, 0);
        for (_, span) in SPANS {
            let mut stretch = 0;
            for mib in span.step_by(2) {
                stretch = if busy.contains(&mib) { 0 } else { stretch + 2 };
                free += stretch.min(2);
                longest = longest.max(stretch);
            }
        }
        let result = simulate(blocks * 2, run, &nodes, |mib| busy.contains(&mib));
        prop_assert_eq!(result.is_ok(), blocks * 2 <= free && run <= longest);
    }
}
