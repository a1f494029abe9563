//! `cokern shm`. Its JSON is a promise: add to it, and change nothing.

use std::path::{Path, PathBuf};

use cokern_host::{create_region, list_regions, region_path, remove_region};
use cokern_kernels::Prefix;
use cokern_placement::{HostMemory, format_size};
use cokern_progress::{MUCH_RAM, Step};
use cokern_supervisor::region::RegionName;
use cokern_supervisor::{FAILED, Record};
use serde::Serialize;

use crate::error::{Error, Result, print, report};
use crate::guest::registry;
use crate::output::{print_json, print_table};
use crate::values;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Make a region of zeros, as /dev/cokern/REGION
    Create {
        region: RegionName,
        /// From 4K to 256G, rounded up to whole pages
        #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = values::region_size)]
        size: u64,
    },
    /// List regions
    Ls {
        /// Print only their names
        #[arg(short, long, conflicts_with = "json")]
        quiet: bool,
        /// Print a JSON list
        #[arg(long)]
        json: bool,
    },
    /// Remove regions that nothing uses, and free their RAM
    Rm {
        #[arg(required = true, value_name = "REGION")]
        regions: Vec<RegionName>,
    },
}

#[derive(Serialize)]
struct View {
    name: String,
    size: u64,
    path: PathBuf,
    guests: Vec<String>,
    users: u64,
}

pub fn shm(verb: Verb) -> Result<u8> {
    let records = registry()?.settle()?;
    match verb {
        Verb::Create { region, size } => create(&region, size).and_then(|()| print(region))?,
        Verb::Ls { quiet, json } => list(&records, quiet, json)?,
        Verb::Rm { regions } => {
            let outcomes = regions
                .iter()
                .map(|region| remove(region, &records).and_then(|()| print(region)));
            let failures = outcomes.filter_map(Result::err).inspect(report).count();
            return Ok(if failures == 0 { 0 } else { FAILED });
        }
    }
    Ok(0)
}

pub fn create(region: &RegionName, size: u64) -> Result<()> {
    // Before gigabytes are zeroed for nothing.
    cokern_host::check_region_is_new(region.as_str())?;
    let spare = HostMemory::read(Path::new("/"))?.spare();
    if size > spare {
        return Err(Error::RegionTooLarge(region.clone(), size, spare));
    }
    cokern_host::load_own_module(&Prefix::of_running_program()?)?;
    let _step = (size >= MUCH_RAM).then(|| Step::new(format!("zeroing RAM for {region}")));
    Ok(create_region(region.as_str(), size)?)
}

fn guests_of(region: &str, records: &[Record]) -> Vec<String> {
    let has_it = |record: &&Record| {
        (record.attachments.regions.iter()).any(|given| given.split(':').next() == Some(region))
    };
    let running = records.iter().filter(|record| record.ending.is_none());
    (running.filter(has_it).map(|record| record.name.to_string())).collect()
}

fn list(records: &[Record], quiet: bool, json: bool) -> Result<()> {
    let views: Vec<_> = (list_regions().into_iter())
        .map(|region| View {
            path: region_path(&region.name),
            guests: guests_of(&region.name, records),
            name: region.name,
            size: region.size,
            users: region.users,
        })
        .collect();
    if json {
        return print_json(&views);
    }
    if quiet {
        return views.iter().try_for_each(|view| print(&view.name));
    }
    let mut rows = vec![["NAME", "SIZE", "USERS", "GUESTS"].map(String::from)];
    rows.extend(views.iter().map(|view| {
        let (size, users) = (format_size(view.size), view.users.to_string());
        [view.name.clone(), size, users, view.guests.join(",")]
    }));
    print_table(&rows)
}

/// A guest that waits to restart does not hold its regions, but will need them.
pub fn remove(region: &RegionName, records: &[Record]) -> Result<()> {
    match guests_of(region.as_str(), records).join(" ") {
        guests if guests.is_empty() => Ok(remove_region(region.as_str())?),
        guests => Err(Error::RegionGiven(region.clone(), guests)),
    }
}
