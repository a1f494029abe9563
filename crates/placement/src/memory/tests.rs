use super::*;
use crate::system_file::write;

const MIB: u64 = 1 << 20;

fn host(iomem: &str, available: u64) -> HostMemory {
    host_with_free(iomem, available, 0)
}

fn host_with_free(iomem: &str, available: u64, free: u64) -> HostMemory {
    let zone = |node, name, start: u64, size: u64| {
        let (start, pages) = (start * 256, size * 256);
        let (free, cached) = (pages / 2, pages / 4);
        format!(
            "Node {node}, zone {name:>8}\n  pages free     {free}\n        spanned  {pages}\n      \
                 nr_zone_active_file {cached}\n  start_pfn:           {start}\n"
        )
    };
    let zones = [
        zone(0, "DMA", 0, 16),
        zone(0, "DMA32", 16, 4080),
        "Node 0, zone   Normal\n  pages free     0\n        spanned  0\n".to_owned(),
        zone(1, "Normal", 4096, 1024),
        zone(1, "Movable", 5120, 8192),
    ];
    let root = tempfile::tempdir().unwrap();
    let meminfo = format!(
        "MemTotal: 8388608 kB\nMemFree: {} kB\nMemAvailable: {} kB\n",
        free * 1024,
        available * 1024
    );
    write(root.path(), "proc/meminfo", &meminfo);
    write(root.path(), "proc/zoneinfo", &zones.concat());
    write(root.path(), "proc/iomem", iomem);
    HostMemory::read(root.path()).unwrap()
}

fn spans(host: &HostMemory) -> Vec<(u32, u64, u64)> {
    let spans = host.spans.iter();
    spans
        .map(|span| (span.node, span.range.start / MIB, span.range.end / MIB))
        .collect()
}

#[test]
fn spans_avoid_holes_low_ram_and_movable_zones() {
    let iomem = "00100000-7ffdffff : System RAM\n  90000000-9fffffff : System RAM\n\
                     b0000000-bfffffff : Reserved\n100000000-33fffffff : System RAM\n";
    assert_eq!(spans(&host(iomem, 1024)), [(1, 4096, 5120), (0, 32, 2046)]);
}

#[test]
fn an_extent_is_cut_where_its_node_changes() {
    let parts = host("", 1024).divide(&[64 * MIB..66 * MIB, 4000 * MIB..4200 * MIB]);
    assert_eq!(parts[&0], [64 * MIB..66 * MIB, 4000 * MIB..4096 * MIB]);
    assert_eq!(
        (parts[&1].len(), &parts[&1][0]),
        (1, &(4096 * MIB..4200 * MIB))
    );
}

#[test]
fn a_node_lends_only_what_it_has() {
    let mut host = host("", 8000);
    assert_eq!(host.roomy_nodes(1024 * MIB), [0]);
    let mut refusal = |node| host.keep_to(node, 1024 * MIB).unwrap_err().to_string();
    assert!(refusal(1).contains("it can spare 704M"));
    assert!(refusal(2).contains("on node 0-1 only"));
    host.keep_to(1, 704 * MIB).unwrap();
    assert_eq!(spans(&host), [(1, 4096, 5120)]);
}

#[test]
fn hidden_addresses_leave_whole_zones() {
    let host = host("00000000-00000000 : System RAM\n", 1024);
    assert_eq!(spans(&host), [(1, 4096, 5120), (0, 32, 4096)]);
}

#[test]
fn free_pages_that_no_zone_counts_yet_can_be_lent() {
    let zoned = 6656;
    assert!(host_with_free("", 8000, zoned).check(4096 * MIB).is_err());
    assert!(
        host_with_free("", 8000, zoned + 1024)
            .check(4096 * MIB)
            .is_ok()
    );
}

#[test]
fn sizes_are_rounded_or_refused_with_what_fits() {
    let refusal = |available, size| host("", available).check(size).unwrap_err().to_string();
    assert_eq!(host("", 1024).check(831 * MIB), Ok(832 * MIB));
    assert!(refusal(1024, 512).contains("did you mean 512M?"));
    assert!(refusal(1024, 64 * MIB).ends_with("at least 128M"));
    assert!(refusal(1024, 832 * MIB + 1).ends_with("at most 832M would fit"));
    assert!(refusal(200, u64::MAX).contains("no guest would fit"));
    let movable = refusal(8000, 4096 * MIB);
    assert!(
        movable.contains("ZONE_MOVABLE") && movable.contains("3.55G"),
        "{movable}"
    );
}
