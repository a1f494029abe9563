//! `cokern ls` and `inspect`. Their JSON is a promise: add to it, and change nothing.

use std::collections::BTreeMap;

use cokern_placement::{CpuList, format_size};
use cokern_supervisor::{Attachments, Extent, Name, Policy, Record, State};
use serde::Serialize;

use crate::error::{Result, print};
use crate::guest::{Guest, registry};
use crate::output::{print_json, print_table};

#[derive(clap::Args)]
pub struct ListOptions {
    /// Also list guests that have ended
    #[arg(short, long)]
    all: bool,
    /// Print only their names
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    /// Print a JSON list of what `inspect --json` prints
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Options {
    name: Name,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct View<'a> {
    name: &'a Name,
    state: State,
    reason: Option<&'a str>,
    exit_code: Option<u8>,
    created: u64,
    kernel: &'a str,
    payload: Option<&'a str>,
    command: &'a [String],
    cpus: &'a CpuList,
    memory: u64,
    extents: &'a [Extent],
    cid: Option<u32>,
    address: Option<std::net::Ipv4Addr>,
    link_address: Option<std::net::Ipv4Addr>,
    via: Option<&'a Name>,
    #[serde(flatten)]
    attachments: &'a Attachments,
    supervisor_pid: Option<u32>,
    guard: bool,
    image: Option<&'a str>,
    nodes: &'a BTreeMap<u32, u64>,
    backend_cpus: &'a CpuList,
    restart: String,
    restarts: u32,
    restarting: bool,
    last_reason: Option<&'a str>,
    memory_kept: bool,
}

impl View<'_> {
    /// For people, who are told more than the three states.
    fn condition(&self) -> String {
        match self.state.as_str() {
            _ if self.restarting => "restarting".into(),
            state if self.memory_kept => format!("{state} (kept)"),
            state => state.into(),
        }
    }
}

impl<'a> From<&'a Record> for View<'a> {
    fn from(record: &'a Record) -> Self {
        let ending = record.ending.as_ref();
        Self {
            name: &record.name,
            state: record.state(),
            reason: ending.map(|ending| ending.reason.as_str()),
            exit_code: ending.map(|ending| ending.exit_code),
            created: record.created,
            kernel: &record.kernel,
            payload: record.payload.as_deref(),
            command: &record.command,
            cpus: &record.cpus,
            memory: record.memory,
            extents: &record.extents,
            cid: record.cid,
            address: record.address.filter(|_| ending.is_none()),
            link_address: record.link_address.filter(|_| ending.is_none()),
            via: record.via.as_ref(),
            attachments: &record.attachments,
            supervisor_pid: (ending.is_none() || record.is_kept()).then_some(record.supervisor.pid),
            guard: record.guard,
            image: record.image.as_deref(),
            nodes: &record.nodes,
            backend_cpus: &record.backend_cpus,
            restart: record.restart.to_string(),
            restarts: record.restarts,
            restarting: record.restarting,
            last_reason: record.last_ending.as_ref().map(|it| it.reason.as_str()),
            memory_kept: record.is_kept(),
        }
    }
}

pub fn list(options: &ListOptions) -> Result<u8> {
    let records = registry()?.list()?;
    let views: Vec<View<'_>> = records
        .iter()
        .filter(|record| options.all || record.ending.is_none())
        .map(Into::into)
        .collect();
    if options.json {
        print_json(&views)?;
    } else if options.quiet {
        views.iter().try_for_each(|view| print(view.name))?;
    } else {
        let mut rows =
            vec![["NAME", "STATE", "KERNEL", "CPUS", "MEMORY", "REASON"].map(String::from)];
        rows.extend(views.iter().map(|view| {
            [
                view.name.to_string(),
                view.condition(),
                view.kernel.into(),
                view.cpus.to_string(),
                format_size(view.memory),
                (view.reason.or(view.last_reason.filter(|_| view.restarting)))
                    .unwrap_or_default()
                    .into(),
            ]
        }));
        print_table(&rows)?;
    }
    Ok(0)
}

pub fn inspect(options: &Options) -> Result<u8> {
    let record = Guest::find(&options.name)?.record;
    let view = View::from(&record);
    if options.json {
        return print_json(&view).map(|()| 0);
    }
    let joined = |list: &[String]| {
        (!list.is_empty()).then(|| list.join("; ").replace(char::is_control, " "))
    };
    let fields = [
        ("name", Some(view.name.to_string())),
        ("state", Some(view.condition())),
        ("reason", view.reason.map(Into::into)),
        ("exit code", view.exit_code.map(|code| code.to_string())),
        (
            "restart",
            (record.restart != Policy::No).then(|| view.restart.clone()),
        ),
        (
            "restarts",
            (view.restarts > 0).then(|| view.restarts.to_string()),
        ),
        ("last reason", view.last_reason.map(Into::into)),
        ("kernel", Some(view.kernel.into())),
        (
            "payload",
            view.payload.map(|path| path.replace(char::is_control, " ")),
        ),
        (
            "command",
            (!view.command.is_empty()).then(|| format!("{:?}", view.command)),
        ),
        (
            "image",
            view.image.map(|name| name.replace(char::is_control, " ")),
        ),
        ("guard", view.guard.then(|| "yes".into())),
        ("cpus", Some(view.cpus.to_string())),
        (
            "backend cpus",
            Some(view.backend_cpus.to_string()).filter(|it| !it.is_empty()),
        ),
        ("memory", Some(format_size(view.memory))),
        (
            "nodes",
            Some(CpuList::from_iter(view.nodes.keys().copied()).to_string()),
        ),
        ("extents", Some(view.extents.len().to_string())),
        ("cid", view.cid.map(|cid| cid.to_string())),
        ("address", view.address.map(|address| address.to_string())),
        ("ports", joined(&view.attachments.ports)),
        ("via", view.via.map(ToString::to_string)),
        ("pci", joined(&view.attachments.pci)),
        ("disks", joined(&view.attachments.disks)),
        ("volumes", joined(&view.attachments.volumes)),
        ("regions", joined(&view.attachments.regions)),
        ("links", joined(&view.attachments.links)),
        (
            "link address",
            (view
                .link_address
                .filter(|_| !view.attachments.links.is_empty()))
            .map(|it| it.to_string()),
        ),
        ("supervisor", view.supervisor_pid.map(|pid| pid.to_string())),
    ];
    let rows: Vec<_> = fields
        .into_iter()
        .filter_map(|(label, value)| Some([format!("{label}:"), value?]))
        .collect();
    print_table(&rows).map(|()| 0)
}
