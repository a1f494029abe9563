//! The host's NUMA nodes, as sysfs describes them.

use std::collections::BTreeMap;
use std::path::Path;

use crate::system_file::{ReadError, numbered, read};

/// ACPI's distance from a node to itself.
const LOCAL_DISTANCE: u8 = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// In bytes, with what is lent.
    pub memory: u64,
    pub free: u64,
    /// To each node, by its number.
    pub distances: BTreeMap<u32, u8>,
}

/// By number. A kernel without NUMA has node 0 alone.
pub fn read_nodes(root: &Path) -> Result<BTreeMap<u32, Node>, ReadError> {
    let folder = root.join("sys/devices/system/node");
    if !folder.exists() {
        let node = node(&root.join("proc/meminfo"), [(0, LOCAL_DISTANCE)].into())?;
        return Ok([(0, node)].into());
    }
    let mut numbers = numbered(&folder, "node")?;
    numbers.sort_unstable();
    let read_one = |&number: &u32| {
        let folder = folder.join(format!("node{number}"));
        let row = read(&folder.join("distance"))?;
        let row = row.split_whitespace().filter_map(|word| word.parse().ok());
        let distances = numbers.iter().copied().zip(row).collect();
        Ok((number, node(&folder.join("meminfo"), distances)?))
    };
    numbers.iter().map(read_one).collect()
}

fn node(meminfo: &Path, distances: BTreeMap<u32, u8>) -> Result<Node, ReadError> {
    let text = read(meminfo)?;
    let bytes = |name| {
        let mut words = text.split_whitespace().skip_while(|word| *word != name);
        (words.nth(1).and_then(|number| number.parse::<u64>().ok()))
            .map(|kibibytes| kibibytes * 1024)
            .ok_or_else(|| ReadError::invalid(meminfo, format!("it has no {name} line")))
    };
    Ok(Node {
        memory: bytes("MemTotal:")?,
        free: bytes("MemFree:")?,
        distances,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system_file::write;

    #[test]
    fn distances_follow_the_numbers_of_the_nodes_that_exist() {
        let root = tempfile::tempdir().unwrap();
        for (number, row) in [(0, "10 21\n"), (8, "21 10\n")] {
            let file = |name| format!("sys/devices/system/node/node{number}/{name}");
            write(root.path(), &file("distance"), row);
            let sizes = format!("Node {number} MemTotal:  8 kB\nNode {number} MemFree:  2 kB\n");
            write(root.path(), &file("meminfo"), &sizes);
        }
        let expected = Node {
            memory: 8192,
            free: 2048,
            distances: [(0, 21), (8, 10)].into(),
        };
        assert_eq!(read_nodes(root.path()).unwrap()[&8], expected);
    }
}
