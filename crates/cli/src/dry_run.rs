//! `cokern run --dry-run`.

use std::fmt::Display;

use cokern_placement::{CpuList, format_size};
use cokern_supervisor::{Order, Policy, Spec};

use crate::error::{Result, print};
use crate::start;

fn lines(label: &str, values: impl IntoIterator<Item = impl Display>) -> Result<()> {
    let label = format!("{label}:");
    (values.into_iter()).try_for_each(|value| print(format_args!("{label:8} {value}")))
}

pub fn show(mut order: Order) -> Result<u8> {
    let placement = start::check(&mut order)?;
    let (label, program) = match &order {
        Order::Linux(spec) => {
            cokern_disks::open(&spec.disks)?;
            (
                "kernel",
                format!("{} ({:?})", spec.kernel.release, spec.kernel.image),
            )
        }
        Order::Payload(spec) => ("payload", format!("{:?}", spec.path)),
    };
    let basics = order.basics();
    let nodes: CpuList = placement.nodes.iter().copied().collect();
    let how = basics.node.map_or("first", |_| "all");
    lines("name", [&basics.name])?;
    lines(label, [program])?;
    lines("guard", basics.guard.then_some("yes"))?;
    lines("cpus", [&placement.cpus])?;
    lines(
        "memory",
        [format!(
            "{}, {how} from node {nodes}",
            format_size(placement.memory)
        )],
    )?;
    lines("backend", &basics.backend_cpus)?;
    lines(
        "restart",
        Some(basics.restart).filter(|&it| it != Policy::No),
    )?;
    lines("region", &basics.regions)?;
    if let Order::Linux(spec) = &order {
        show_linux(spec)?;
    }
    Ok(0)
}

fn show_linux(spec: &Spec) -> Result<()> {
    lines("root", [&spec.system])?;
    lines("disk", &spec.disks)?;
    lines("disk", &spec.served_disks)?;
    lines("pci", &spec.pci)?;
    lines("volume", &spec.volumes)?;
    lines("link", &spec.links)?;
    lines("network", [&spec.network])?;
    lines("append", [format!("{:?}", spec.append.as_str())])?;
    lines(
        "command",
        spec.command.iter().map(|it| format!("{:?}", it.args)),
    )
}
