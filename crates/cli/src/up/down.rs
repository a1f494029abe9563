//! `cokern down`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cokern_host::region_exists;
use cokern_supervisor::{FAILED, Registry};

use super::file::File;
use super::identity;
use crate::end::Leaving;
use crate::error::{Error, Result, print, report};
use crate::guest::{Guest, registry};
use crate::{shm, values};

#[derive(clap::Args)]
pub struct DownOptions {
    /// The file that was given to `cokern up`
    #[arg(short, long, default_value = "cokern.toml")]
    file: PathBuf,
    /// How long each guest has to end [default: as for `cokern stop`]
    #[arg(short, long, visible_alias = "timeout", value_name = "SECONDS", allow_negative_numbers = true, value_parser = values::seconds)]
    time: Option<Duration>,
}

/// It goes by the guests' own records, so it stops them even if the file is spoilt or gone.
pub fn down(options: &DownOptions) -> Result<u8> {
    let (registry, path) = (registry()?, identity(&options.file)?);
    let _lock = registry.lock_file(&path)?;
    let mut errors = stop_guests(&registry, &path, options.time)?;
    match File::read(&options.file) {
        Ok(file) => {
            let records = registry.settle()?;
            let regions = file
                .regions
                .iter()
                .map(|it| &it.name)
                .filter(|it| region_exists(it.as_str()));
            let remove = |name| {
                shm::remove(name, &records).and_then(|()| print(format_args!("removed {name}")))
            };
            errors.extend(regions.filter_map(|name| remove(name).err()));
        }
        Err(error) => errors.push(error),
    }
    errors.iter().for_each(report);
    Ok(if errors.is_empty() { 0 } else { FAILED })
}

/// In rounds: a guest stops only after those that asked for a link to it. Returns what went wrong.
fn stop_guests(registry: &Registry, path: &Path, grace: Option<Duration>) -> Result<Vec<Error>> {
    let mut left = Vec::new();
    for record in registry.list()? {
        let recipe = registry.folder(&record.name).recipe()?;
        if recipe.is_some_and(|it| it.is_from(path)) {
            left.push(record);
        }
    }
    let mut errors = Vec::new();
    while !left.is_empty() {
        let needed: Vec<_> = left.iter().flat_map(|it| it.wanted_links.clone()).collect();
        let is_circle = left.iter().all(|it| needed.contains(&it.name));
        let round = left.extract_if(.., |it| is_circle || !needed.contains(&it.name));
        let stop = |record| {
            Leaving::stop(
                Guest {
                    registry: Registry::default(),
                    record,
                },
                grace,
            )
        };
        for leaving in round.map(stop).collect::<Vec<_>>() {
            errors.extend(
                (leaving
                    .remove()
                    .and_then(|name| print(format_args!("removed {name}"))))
                .err(),
            );
        }
    }
    Ok(errors)
}
