//! The CPUs and RAM of a guest of either kind: choosing them, and taking them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use cokern_host::Partition;
use cokern_placement::{
    Claims, CpuList, HostMemory, MemoryError, Place, Topology, Wish, choose_cpus, gather,
    read_nodes,
};
use cokern_progress::MUCH_RAM;

use crate::clients::OWNER;
use crate::error::LaunchError;
use crate::post::Post;
use crate::{Basics, Extent, PlanError, Record, Reply};

/// A client that reads nothing must still have room for the news that follows.
const PROGRESS_STEPS: u64 = 32;

const _: () = assert!(cokern_placement::BLOCK == cokern_abi::COKERN_BLOCK_SIZE as u64);

pub struct Placement {
    pub cpus: CpuList,
    /// Where RAM is sought first: the node of each CPU, or the one that was asked for.
    pub nodes: Vec<u32>,
    pub memory: u64,
    pub(crate) topology: Topology,
    host_memory: HostMemory,
}

/// What a partition has been lent.
pub struct Loan {
    pub apic_ids: Vec<u32>,
    pub extents: Vec<Range<u64>>,
    pub nodes: Vec<cokern_boot::Node>,
}

/// With the guard and the regions that `basics` ask for, and nothing lent yet.
pub fn open_partition(basics: &Basics) -> Result<Partition, LaunchError> {
    let partition = Partition::new()?;
    if basics.guard {
        partition.add_guard()?;
    }
    for region in crate::region::open(&basics.regions)? {
        partition.attach_region(&region)?;
    }
    Ok(partition)
}

/// A guest that waits to restart keeps its claim.
fn claims(basics: &Basics, others: &[Record]) -> Claims {
    let mut claims = Claims::default();
    let is_rival = |other: &&Record| other.ending.is_none() && other.name != basics.name;
    for other in others.iter().filter(is_rival) {
        let named = |cpu| (cpu, other.name.to_string());
        claims.lent.extend(other.cpus.iter().map(named));
        claims.serving.extend(other.backend_cpus.iter().map(named));
    }
    let own = basics.backend_cpus.iter().flat_map(CpuList::iter);
    (claims.serving).extend(own.map(|cpu| (cpu, basics.name.to_string())));
    claims
}

impl Placement {
    pub(crate) fn new(
        basics: &Basics,
        others: &[Record],
        check_memory: fn(&HostMemory, u64) -> Result<u64, MemoryError>,
    ) -> Result<Self, PlanError> {
        let (topology, claims) = (Topology::read(Path::new("/"))?, claims(basics, others));
        let is_hosts =
            |cpu: &u32| topology.online.contains_key(cpu) && !claims.lent.contains_key(cpu);
        if let Some(cpu) =
            (basics.backend_cpus.iter().flat_map(CpuList::iter)).find(|cpu| !is_hosts(cpu))
        {
            let hosts = topology.online.keys().copied().filter(is_hosts);
            return Err(PlanError::BackendCpu(cpu, hosts.collect()));
        }

        let mut host_memory = HostMemory::read(Path::new("/"))?;
        if let Some(node) = basics.node {
            host_memory.keep_to(node, basics.memory)?;
        }
        let wish = Wish {
            request: &basics.cpus,
            split_cores: basics.split_cores,
            node: basics.node,
            roomy_nodes: &host_memory.roomy_nodes(basics.memory),
        };
        let cpus = choose_cpus(&topology, wish, &claims)?;
        Ok(Self {
            nodes: (basics.node).map_or_else(|| topology.nodes_of(&cpus), |node| vec![node]),
            cpus,
            memory: check_memory(&host_memory, basics.memory)?,
            topology,
            host_memory,
        })
    }

    /// One extent will be `run` long. The caller has held the placement lock since it planned.
    pub(crate) fn lend(
        &self,
        run: u64,
        partition: &Partition,
        post: &mut Post<'_>,
    ) -> Result<Loan, LaunchError> {
        let record = &mut post.record;
        (record.cpus, record.memory) = (self.cpus.clone(), self.memory);
        record.places = (self
            .cpus
            .iter()
            .map(|cpu| (cpu, self.topology.online[&cpu].place)))
        .collect();
        post.save()?;

        // RAM first: it is the likelier to be refused, and taking a CPU disturbs the host more.
        let extents = self.lend_ram(run, partition, post)?;
        let size = |range: &Range<u64>| range.end - range.start;
        let parts = self.host_memory.divide(&extents);
        let record = &mut post.record;
        record.extents = (extents.iter().map(|it| Extent {
            start: it.start,
            size: size(it),
        }))
        .collect();
        record.nodes = (parts
            .iter()
            .map(|(&node, parts)| (node, parts.iter().map(size).sum())))
        .collect();
        let apic_ids = (self.cpus.iter())
            .map(|cpu| partition.lend_cpu(cpu))
            .collect::<Result<_, _>>()?;
        let nodes = describe_nodes(&record.places, parts)?;
        Ok(Loan {
            apic_ids,
            extents,
            nodes,
        })
    }

    fn lend_ram(
        &self,
        run: u64,
        partition: &Partition,
        post: &Post<'_>,
    ) -> Result<Vec<Range<u64>>, LaunchError> {
        let total = self.memory;
        let tell = |done| {
            if total >= MUCH_RAM {
                post.clients.tell(OWNER, &Reply::Zeroing { done, total });
            }
        };
        let mut done = 0;
        tell(done);
        let take = |range: Range<u64>| {
            let (earlier, size) = (done, range.end - range.start);
            let is_lent = partition.lend_ram(range)?;
            done += if is_lent { size } else { 0 };
            if done * PROGRESS_STEPS / total > earlier * PROGRESS_STEPS / total {
                tell(done);
            }
            Ok(is_lent)
        };
        Ok(gather(&self.host_memory, total, run, &self.nodes, take)?)
    }
}

fn describe_nodes(
    places: &BTreeMap<u32, Place>,
    mut memory: BTreeMap<u32, Vec<Range<u64>>>,
) -> Result<Vec<cokern_boot::Node>, PlanError> {
    let with_cpus: BTreeSet<_> = places.values().map(|place| place.node).collect();
    // Linux numbers those without a CPU last.
    let without = memory.keys().filter(|node| !with_cpus.contains(node));
    let numbers: Vec<_> = with_cpus.iter().chain(without).copied().collect();
    if numbers.len() == 1 {
        return Ok(Vec::new());
    }
    let hosts = read_nodes(Path::new("/"))?;
    let describe = |number: &u32| {
        let distance = |to| hosts.get(number)?.distances.get(to).copied();
        let here = places.values().filter(|place| place.node == *number);
        cokern_boot::Node {
            apic_ids: here.map(|place| place.apic_id).collect(),
            memory: memory.remove(number).unwrap_or_default(),
            // ACPI's word for out of reach.
            distances: (numbers.iter().map(|to| distance(to).unwrap_or(u8::MAX))).collect(),
        }
    };
    Ok(numbers.iter().map(describe).collect())
}
