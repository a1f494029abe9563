//! `cokern topology`. Its JSON is a promise: add to it, and change nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cokern_placement::{Place, Topology, format_size, read_nodes};
use cokern_supervisor::{Name, Record};
use serde::Serialize;

use crate::error::{Result, print};
use crate::guest::registry;
use crate::output::{Json, Tree, print_json};

#[derive(Serialize)]
struct Cpu<'a> {
    cpu: u32,
    /// Unknown for one that is offline.
    #[serde(flatten)]
    place: Option<Place>,
    /// `host`, `lent` or `offline`.
    state: &'static str,
    guest: Option<&'a Name>,
}

#[derive(Serialize)]
struct Node<'a> {
    node: u32,
    memory: u64,
    free: u64,
    guests: BTreeMap<&'a Name, u64>,
}

#[derive(Serialize)]
struct Device<'a> {
    #[serde(flatten)]
    summary: cokern_pci::Summary,
    guest: Option<&'a Name>,
}

#[derive(Serialize)]
struct View<'a> {
    cpus: Vec<Cpu<'a>>,
    nodes: Vec<Node<'a>>,
    devices: Vec<Device<'a>>,
}

/// Only root learns which guest has what.
pub fn topology(options: &Json) -> Result<u8> {
    let records = registry().map_or(Ok(Vec::new()), |registry| registry.list())?;
    let view = View::new(&records)?;
    match options.json {
        true => print_json(&view),
        false => print(view.tree()),
    }
    .map(|()| 0)
}

impl<'a> View<'a> {
    fn new(records: &'a [Record]) -> Result<Self> {
        let running = || records.iter().filter(|record| record.ending.is_none());
        let topology = Topology::read(Path::new("/"))?;
        let cpu = |cpu| {
            let owner = running().find(|record| record.cpus.contains(cpu));
            let online = topology.online.get(&cpu).map(|it| it.place);
            Cpu {
                cpu,
                place: online.or_else(|| owner?.places.get(&cpu).copied()),
                state: match owner {
                    None if online.is_some() => "host",
                    None if topology.offline.contains(cpu) => "offline",
                    _ => "lent",
                },
                guest: owner.map(|record| &record.name),
            }
        };
        let node = |(node, sizes): (u32, cokern_placement::Node)| {
            let holders = running().chain(records.iter().filter(|record| record.is_kept()));
            Node {
                node,
                memory: sizes.memory,
                free: sizes.free,
                guests: (holders.filter_map(|it| Some((&it.name, *it.nodes.get(&node)?))))
                    .collect(),
            }
        };
        let device = |summary: cokern_pci::Summary| {
            let owner = running().find(|record| record.attachments.pci.contains(&summary.address));
            let guest = owner.map(|record| &record.name);
            Device { summary, guest }
        };
        Ok(Self {
            cpus: topology.existing().iter().map(cpu).collect(),
            nodes: read_nodes(Path::new("/"))?.into_iter().map(node).collect(),
            devices: cokern_pci::survey().into_iter().map(device).collect(),
        })
    }

    fn tree(&self) -> Tree {
        let mut sockets = BTreeMap::<_, BTreeMap<_, BTreeMap<_, Vec<_>>>>::new();
        for cpu in &self.cpus {
            if let Some(Place {
                socket, node, core, ..
            }) = cpu.place
            {
                let cores = sockets.entry(socket).or_default().entry(node).or_default();
                cores.entry(core).or_default().push(cpu.label());
            }
        }
        // A node may span sockets, or have no CPU.
        let mut undrawn: BTreeSet<_> = self.nodes.iter().map(|it| it.node).collect();
        let mut branches = Vec::new();
        for (socket, nodes) in sockets {
            let nodes = nodes.into_iter().map(|(node, cores)| {
                let core = |(core, cpus): (u32, Vec<_>)| {
                    Tree::leaf(format!("core {core}: {}", cpus.join(", ")))
                };
                let mut parts: Vec<_> = cores.into_iter().map(core).collect();
                if undrawn.remove(&node) {
                    parts.extend(self.contents(Some(node)));
                }
                Tree(format!("node {node}"), parts)
            });
            branches.push(Tree(format!("socket {socket}"), nodes.collect()));
        }
        branches.extend(
            (undrawn.into_iter())
                .map(|node| Tree(format!("node {node}"), self.contents(Some(node)))),
        );
        let unplaced = self.cpus.iter().filter(|cpu| cpu.place.is_none());
        branches.extend(unplaced.map(|cpu| Tree::leaf(cpu.label())));
        branches.extend(self.contents(None));
        let memory = format_size(self.nodes.iter().map(|node| node.memory).sum());
        Tree(
            format!("machine: {} CPUs, {memory}", self.cpus.len()),
            branches,
        )
    }

    /// The memory and the devices of one node, or the devices of none.
    fn contents(&self, node: Option<u32>) -> Vec<Tree> {
        let memory = self.nodes.iter().filter(|it| Some(it.node) == node);
        let devices = self.devices.iter().filter(|it| it.summary.node == node);
        (memory.map(Node::label).chain(devices.map(Device::label)))
            .map(Tree::leaf)
            .collect()
    }
}

impl Cpu<'_> {
    fn label(&self) -> String {
        format!(
            "CPU {} [{}]",
            self.cpu,
            self.guest.map_or(self.state, Name::as_str)
        )
    }
}

impl Node<'_> {
    fn label(&self) -> String {
        let (all, free) = (format_size(self.memory), format_size(self.free));
        let shares = self
            .guests
            .iter()
            .map(|(name, &size)| format!(", {} [{name}]", format_size(size)));
        format!(
            "memory: {all}, of which {free} free{}",
            shares.collect::<String>()
        )
    }
}

impl Device<'_> {
    fn label(&self) -> String {
        let cokern_pci::Summary {
            address,
            kind,
            driver,
            ..
        } = &self.summary;
        match (self.guest, driver.as_deref()) {
            (Some(guest), _) => format!("{address}: {kind} [{guest}]"),
            (None, driver) => format!(
                "{address}: {kind}, {} [host]",
                driver.unwrap_or("no driver")
            ),
        }
    }
}
