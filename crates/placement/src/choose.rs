//! Turns a request for CPUs into the CPUs to lend, or a refusal.

mod error;

pub use error::CpuError;

use crate::{Cpu, CpuList, Topology};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap};

/// The host's doorbells are delivered here, so it is never lent.
const HOST_CPU: u32 = 0;

/// What `--cpus` or `--cpuset-cpus` asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CpuRequest {
    Count(u32),
    List(CpuList),
}

/// All that a guest asks of its CPUs.
#[derive(Clone, Copy)]
pub struct Wish<'a> {
    pub request: &'a CpuRequest,
    pub split_cores: bool,
    /// Where a count has to come from.
    pub node: Option<u32>,
    /// The nodes that have room for its RAM, which a count prefers.
    pub roomy_nodes: &'a [u32],
}

/// The CPUs that are spoken for, each with its guest's name.
#[derive(Clone, Debug, Default)]
pub struct Claims {
    pub lent: BTreeMap<u32, String>,
    /// The host keeps these, to run that guest's back ends.
    pub serving: BTreeMap<u32, String>,
}

pub fn choose_cpus(
    topology: &Topology,
    wish: Wish<'_>,
    claims: &Claims,
) -> Result<CpuList, CpuError> {
    let chooser = Chooser {
        topology,
        split_cores: wish.split_cores,
        node: None,
        claims,
    };
    match wish.request {
        CpuRequest::Count(count) => Chooser {
            node: wish.node,
            ..chooser
        }
        .pick(*count, wish.roomy_nodes),
        CpuRequest::List(cpus) => chooser.check(cpus).map(|()| cpus.clone()),
    }
}

#[derive(Clone, Copy)]
struct Chooser<'a> {
    topology: &'a Topology,
    split_cores: bool,
    node: Option<u32>,
    claims: &'a Claims,
}

/// CPUs that are lent together or not at all: a core, or with `split_cores` a thread.
struct Unit {
    cpus: Vec<u32>,
    cache: u32,
    node: u32,
}

impl Chooser<'_> {
    /// What can be lent, best first, with the units of a core, a cache and a node side by side.
    fn units(&self) -> Vec<Unit> {
        let online = &self.topology.online;
        let is_free = |cpu: &u32| {
            let is_claimed =
                self.claims.lent.contains_key(cpu) || self.claims.serving.contains_key(cpu);
            let is_in_place = |cpu: &Cpu| self.node.is_none_or(|node| node == cpu.place.node);
            *cpu != HOST_CPU && online.get(cpu).is_some_and(is_in_place) && !is_claimed
        };
        let top_of_node: BTreeMap<_, _> =
            online.iter().map(|(n, cpu)| (cpu.place.node, *n)).collect();
        let top_of_cache: BTreeMap<_, _> = online.iter().map(|(n, cpu)| (cpu.cache, *n)).collect();
        let mut ordered: Vec<_> = online.iter().collect();
        ordered.sort_by_key(|&(&number, cpu)| {
            let core = (
                !cpu.siblings.contains(HOST_CPU),
                cpu.siblings.iter().next_back(),
            );
            Reverse((
                top_of_node[&cpu.place.node],
                top_of_cache[&cpu.cache],
                core,
                number,
            ))
        });
        let units = ordered.into_iter().filter_map(|(&number, cpu)| {
            let cpus = if self.split_cores {
                vec![number]
            } else {
                cpu.siblings.iter().collect()
            };
            let unit = Unit {
                cpus,
                cache: cpu.cache,
                node: cpu.place.node,
            };
            (unit.cpus.last() == Some(&number) && unit.cpus.iter().all(is_free)).then_some(unit)
        });
        units.collect()
    }

    fn free(&self) -> CpuList {
        self.units()
            .into_iter()
            .flat_map(|unit| unit.cpus)
            .collect()
    }

    fn pick(&self, count: u32, roomy_nodes: &[u32]) -> Result<CpuList, CpuError> {
        if count == 0 {
            return Err(CpuError::Zero);
        }
        let units = self.units();
        let caches = units.chunk_by(|a, b| (a.node, a.cache) == (b.node, b.cache));
        let nodes = units.chunk_by(|a, b| a.node == b.node);
        let (roomy, cramped): (Vec<_>, Vec<_>) =
            (caches.chain(nodes)).partition(|pool| roomy_nodes.contains(&pool[0].node));
        (roomy.into_iter().chain(cramped).chain([&units[..]]))
            .find_map(|pool| fill(pool, count as usize))
            .ok_or_else(|| self.too_many(count))
    }

    fn too_many(&self, asked: u32) -> CpuError {
        let Topology { offline, lent, .. } = self.topology;
        let free = self.free().len();
        let free_if_split = Self {
            split_cores: true,
            ..*self
        }
        .free()
        .len();
        let lent: CpuList = lent
            .iter()
            .chain(self.claims.lent.keys().copied())
            .collect();

        let total = self.topology.existing().len();
        let mut reason = format!("the machine has {total} and the host keeps CPU 0");
        if free < free_if_split {
            reason += " with its core";
        }
        if !lent.is_empty() {
            reason += &format!(" (lent to guests: {lent})");
        }
        if !offline.is_empty() {
            reason += &format!(" (offline: {offline})");
        }
        let serving: CpuList = self.claims.serving.keys().copied().collect();
        if !serving.is_empty() {
            reason += &format!(" (for back ends: {serving})");
        }
        if let Some(node) = self.node {
            reason = format!("node {node} has {free} to spare");
        }
        let mut cure = match free {
            _ if self.node.is_some() => {
                "choose another --node, or name CPUs with --cpuset-cpus".to_owned()
            }
            0 if !lent.is_empty() => "none is free, so stop a guest".to_owned(),
            0 => "none is free, so add a core".to_owned(),
            _ => format!("at most {free} would fit"),
        };
        if free < free_if_split {
            cure += &format!(", or pass --split-cores for up to {free_if_split}");
        }
        CpuError::TooMany {
            asked,
            reason,
            cure,
        }
    }

    fn check(&self, cpus: &CpuList) -> Result<(), CpuError> {
        if cpus.is_empty() {
            return Err(CpuError::Zero);
        }
        if cpus.contains(HOST_CPU) {
            let free = self.free();
            let every = self.topology.online.keys().all(|&cpu| cpus.contains(cpu));
            return Err(if every {
                CpuError::Every { free }
            } else {
                CpuError::HostCpu { free }
            });
        }
        cpus.iter().try_for_each(|cpu| self.check_available(cpu))?;
        if self.split_cores {
            Ok(())
        } else {
            self.check_whole_cores(cpus)
        }
    }

    fn check_available(&self, cpu: u32) -> Result<(), CpuError> {
        if let Some(guest) = self.claims.lent.get(&cpu).cloned() {
            Err(CpuError::Lent {
                cpu,
                guest,
                free: self.free(),
            })
        } else if let Some(guest) = self.claims.serving.get(&cpu).cloned() {
            Err(CpuError::Serving {
                cpu,
                guest,
                free: self.free(),
            })
        } else if self.topology.online.contains_key(&cpu) {
            Ok(())
        } else if self.topology.offline.contains(cpu) {
            Err(CpuError::Offline(cpu))
        } else if self.topology.lent.contains(cpu) {
            Err(CpuError::LentToUnknown {
                cpu,
                free: self.free(),
            })
        } else {
            Err(CpuError::Missing {
                cpu,
                existing: self.topology.existing(),
                free: self.free(),
            })
        }
    }

    fn check_whole_cores(&self, cpus: &CpuList) -> Result<(), CpuError> {
        let siblings = |cpu| &self.topology.online[&cpu].siblings;
        if let Some(cpu) = cpus.iter().find(|&cpu| siblings(cpu).contains(HOST_CPU)) {
            return Err(CpuError::HostCore(cpu));
        }
        for cpu in cpus.iter() {
            if let Some(sibling) = siblings(cpu).iter().find(|&other| !cpus.contains(other)) {
                let whole = cpus.iter().flat_map(|cpu| siblings(cpu).iter()).collect();
                return Err(CpuError::HalfCore {
                    cpu,
                    sibling,
                    whole,
                });
            }
        }
        Ok(())
    }
}

/// The first units of `pool` that make `count` CPUs, if it has so many.
fn fill(pool: &[Unit], count: usize) -> Option<CpuList> {
    let mut total = 0;
    let last = pool.iter().position(|unit| {
        total += unit.cpus.len();
        total >= count
    })?;
    // Where cores differ in size, a large last one can make an earlier small one needless.
    let needed = pool[..=last].iter().rev().filter(|unit| {
        let needless = total - unit.cpus.len() >= count;
        if needless {
            total -= unit.cpus.len();
        }
        !needless
    });
    Some(needed.flat_map(|unit| unit.cpus.iter().copied()).collect())
}

#[cfg(test)]
mod tests;
