//! The host's CPUs, as sysfs and /proc/cpuinfo describe them.

use crate::{
    CpuList,
    system_file::{ReadError, numbered, parse, read},
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, path::Path};

/// Where a CPU is, which sysfs tells only while it is online.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub socket: u32,
    pub node: u32,
    /// Within its socket.
    pub core: u32,
    pub apic_id: u32,
}

/// An online CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// The online threads of its core, itself included.
    pub siblings: CpuList,
    /// Names its last-level cache, by the lowest online CPU that shares it.
    pub cache: u32,
    pub place: Place,
}

/// Every CPU of the machine, by Linux CPU number.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    pub online: BTreeMap<u32, Cpu>,
    /// CPUs that the host could bring online.
    pub offline: CpuList,
    /// CPUs that exist but that the host no longer counts as present: guests have them.
    pub lent: CpuList,
}

impl Topology {
    /// Reads `sys` and `proc` under `root`, which is `/` outside tests.
    pub fn read(root: &Path) -> Result<Self, ReadError> {
        let folder = root.join("sys/devices/system/cpu");
        let cpuinfo = root.join("proc/cpuinfo");
        let online_now = || parse::<CpuList>(&folder.join("online"));
        let apic_ids = parse_apic_ids(&read(&cpuinfo)?);
        if apic_ids.is_empty() {
            return Err(ReadError::invalid(&cpuinfo, "it lists no APIC ids"));
        }
        let mut online = BTreeMap::new();
        for (&number, &apic_id) in &apic_ids {
            match read_cpu(&folder.join(format!("cpu{number}")), number, apic_id) {
                Ok(cpu) => drop(online.insert(number, cpu)),
                // It is going offline as we read, perhaps for another guest.
                Err(_) if number != 0 && !has_topology(&folder, number) => {}
                Err(_) if !online_now()?.contains(number) => {}
                Err(error) => return Err(error),
            }
        }
        let present: CpuList = parse(&folder.join("present"))?;
        let others = numbered(&folder, "cpu")?.into_iter();
        let others = others.filter(|cpu| !online.contains_key(cpu));
        Ok(Self {
            offline: others
                .clone()
                .filter(|&cpu| present.contains(cpu))
                .collect(),
            lent: others.filter(|&cpu| !present.contains(cpu)).collect(),
            online,
        })
    }

    /// Every CPU, whether online, offline or lent.
    pub fn existing(&self) -> CpuList {
        let online = self.online.keys().copied();
        online
            .chain(self.offline.iter())
            .chain(self.lent.iter())
            .collect()
    }

    /// The NUMA node of each online CPU among `cpus`.
    pub fn nodes_of(&self, cpus: &CpuList) -> Vec<u32> {
        (cpus
            .iter()
            .filter_map(|cpu| Some(self.online.get(&cpu)?.place.node)))
        .collect()
    }
}

fn has_topology(folder: &Path, cpu: u32) -> bool {
    folder
        .join(format!("cpu{cpu}/topology/thread_siblings_list"))
        .exists()
}

fn read_cpu(folder: &Path, number: u32, apic_id: u32) -> Result<Cpu, ReadError> {
    let siblings: CpuList = parse(&folder.join("topology/thread_siblings_list"))?;
    Ok(Cpu {
        siblings: siblings.iter().chain([number]).collect(),
        // Some virtual machines describe no caches, and a kernel without NUMA names no node.
        cache: last_level_cache(&folder.join("cache")).unwrap_or(0),
        place: Place {
            socket: parse(&folder.join("topology/physical_package_id")).unwrap_or(0),
            node: numbered(folder, "node")?.pop().unwrap_or(0),
            core: parse(&folder.join("topology/core_id")).unwrap_or(number),
            apic_id,
        },
    })
}

fn last_level_cache(folder: &Path) -> Option<u32> {
    let caches = numbered(folder, "index").ok()?.into_iter();
    let last = caches
        .map(|index| folder.join(format!("index{index}")))
        .max_by_key(|cache| parse::<u32>(&cache.join("level")).ok())?;
    parse::<CpuList>(&last.join("shared_cpu_list"))
        .ok()?
        .iter()
        .next()
}

fn parse_apic_ids(cpuinfo: &str) -> BTreeMap<u32, u32> {
    let field = |paragraph: &str, name: &str| {
        let mut fields = paragraph.lines().filter_map(|line| line.split_once(':'));
        fields
            .find(|(key, _)| key.trim() == name)?
            .1
            .trim()
            .parse()
            .ok()
    };
    let paragraphs = cpuinfo.split("\n\n");
    paragraphs
        .filter_map(|cpu| field(cpu, "processor").zip(field(cpu, "apicid")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system_file::write;

    #[test]
    fn tells_online_offline_and_lent_apart() {
        let root = tempfile::tempdir().unwrap();
        let sysfs =
            |path: &str, text| write(root.path(), &format!("sys/devices/system/cpu/{path}"), text);
        sysfs("online", "0-2\n");
        sysfs("present", "0-3,5\n");
        sysfs("cpufreq/boost", "1\n");
        for cpu in 3..6 {
            sysfs(&format!("cpu{cpu}/online"), "0\n");
        }
        for (cpu, siblings, node) in [(0, "0,2\n", 0), (1, "1\n", 1), (2, "0,2\n", 0)] {
            sysfs(&format!("cpu{cpu}/topology/thread_siblings_list"), siblings);
            sysfs(&format!("cpu{cpu}/node{node}/cpulist"), siblings);
        }
        sysfs("cpu1/topology/physical_package_id", "3\n");
        sysfs("cpu1/topology/core_id", "7\n");
        sysfs("cpu1/cache/index0/level", "1\n");
        sysfs("cpu1/cache/index0/shared_cpu_list", "0\n");
        sysfs("cpu1/cache/index3/level", "3\n");
        sysfs("cpu1/cache/index3/shared_cpu_list", "1\n");
        // CPU 5 went offline just after /proc/cpuinfo was read.
        let cpuinfo = [(0, 0), (1, 32), (2, 1), (5, 7)].map(|(cpu, id)| {
            format!("processor\t: {cpu}\ninitial apicid\t: 9\napicid\t\t: {id}\n\n")
        });
        write(root.path(), "proc/cpuinfo", &cpuinfo.concat());

        let topology = Topology::read(root.path()).unwrap();
        let expected = Cpu {
            siblings: "1".parse().unwrap(),
            cache: 1,
            place: Place {
                socket: 3,
                node: 1,
                core: 7,
                apic_id: 32,
            },
        };
        assert_eq!(topology.online[&1], expected);
        assert_eq!(topology.online[&2].siblings.to_string(), "0,2");
        assert_eq!(topology.offline.to_string(), "3,5");
        assert_eq!(topology.lent.to_string(), "4");
        assert_eq!(topology.nodes_of(&topology.existing()), [0, 1, 0]);
    }

    #[test]
    fn a_missing_file_is_named() {
        let root = tempfile::tempdir().unwrap();
        let message = Topology::read(root.path()).unwrap_err().to_string();
        assert!(message.contains("proc/cpuinfo"), "{message}");
    }
}
