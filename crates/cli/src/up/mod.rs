//! `cokern up`. A guest belongs to the file that started it.

mod down;
mod file;
mod keys;
mod sequence;

use std::env;
use std::path::{Path, PathBuf};

use cokern_host::{list_regions, remove_region};
use cokern_placement::format_size;
use cokern_supervisor::region::RegionName;
use cokern_supervisor::{Name, Order, PlanError, Record, SystemError};

use crate::end::Leaving;
use crate::error::{Error, Result, failed, print, report};
use crate::guest::{Guest, registry};
use crate::signals::hold_signals;
use crate::{recipe, restart, shm, start};
pub use down::{DownOptions, down};
use file::File;

#[derive(clap::Args)]
pub struct Options {
    /// The file; relative paths in it start at its folder
    #[arg(short, long, default_value = "cokern.toml")]
    file: PathBuf,
    /// Only read the file, and print its regions and each guest's options, in order
    #[arg(long)]
    dry_run: bool,
    /// Changes nothing: its guests are always detached
    #[arg(short, long, hide = true)]
    detach: bool,
}

/// A guest to start.
struct Task {
    entry: file::Guest,
    order: Order,
    /// One of this file's that has ended.
    old: Option<Guest>,
}

/// What `up` has done so far.
enum Change {
    Region(RegionName),
    /// With whether it had a record before.
    Guest(Name, bool),
}

/// One name for the file, however it was reached, and even if it is gone.
fn identity(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path).map_err(failed("find the file"))?;
    let within_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    Ok((path.canonicalize().ok().or_else(within_folder)).unwrap_or(path))
}

/// The keys that an error is likely to be about.
fn keys_behind(error: &Error) -> &'static [&'static str] {
    match error {
        Error::Append(_) | Error::Plan(PlanError::Arguments(_)) => &["append"],
        Error::Disk(_) | Error::Served(_) => &["disk", "net"],
        Error::System(SystemError::Initrd(..)) => &["initrd"],
        Error::Plan(PlanError::System(_)) => &["initrd", "init", "root"],
        Error::Image(_) | Error::System(_) => &["root"],
        Error::Kernel(_) => &["kernel", "modules"],
        Error::Link(_) => &["link", "disk", "net"],
        Error::Network(_) => &["publish", "net"],
        Error::NoGuard(_) | Error::GuardNeedsRoot => &["guard"],
        Error::Payload(_) | Error::NeedsLinux(..) => &["payload"],
        Error::Pci(_) => &["pci"],
        Error::Plan(PlanError::BackendCpu(..)) => &["backend-cpus"],
        Error::Plan(PlanError::Cpus(_)) | Error::CpusDisagree(..) => &["cpuset-cpus", "cpus"],
        Error::Plan(PlanError::Memory(_) | PlanError::TooSmall { .. }) => &["memory", "node"],
        Error::RegionUse(_) => &["shm"],
        Error::Volume(_) => &["volume"],
        _ => &[],
    }
}

/// A job that has done its work is not missing.
fn is_done(record: &Record) -> bool {
    let has_succeeded = (record.ending.as_ref()).is_some_and(|ending| ending.exit_code == 0);
    has_succeeded && !record.told_to_end && (!record.command.is_empty() || record.payload.is_some())
}

pub fn up(options: &Options) -> Result<u8> {
    let (file, path) = (File::read(&options.file)?, identity(&options.file)?);
    let folder = std::path::absolute(&options.file).map(|it| it.with_file_name(""));
    folder
        .and_then(env::set_current_dir)
        .map_err(failed("change to the file's folder"))?;
    let entries = sequence::arrange(&file)?;
    if options.dry_run {
        return show(&file, &entries).map(|()| 0);
    }
    let registry = registry()?;
    let _lock = registry.lock_file(&path)?;
    registry.settle()?;

    let regions = missing_regions(&file)?;
    let mut tasks = Vec::new();
    for entry in entries {
        let task =
            prepare(&entry, &path).map_err(|it| file.at(entry.line_of(keys_behind(&it)), it))?;
        tasks.extend(task.map(|(order, old)| Task { entry, order, old }));
    }

    // A signal fails the guest that is booting, and takes its course once all is undone.
    let _signals = hold_signals()?;
    let mut changes = Vec::new();
    if let Err(error) = carry_out(&file, &regions, tasks, &mut changes) {
        report(&error);
        (changes
            .iter()
            .rev()
            .filter_map(|change| change.undo().err()))
        .for_each(|it| report(&it));
        return Ok(error.exit_status());
    }
    for change in changes {
        match change {
            Change::Region(name) => print(format_args!("created {name}"))?,
            Change::Guest(name, _) => print(format_args!("started {name}"))?,
        }
    }
    Ok(0)
}

fn show(file: &File, entries: &[file::Guest]) -> Result<()> {
    for region in &file.regions {
        print(format_args!(
            "region {}: {}",
            region.name,
            format_size(region.size)
        ))?;
    }
    (entries.iter())
        .try_for_each(|it| print(format_args!("guest {}: {:?}", it.name, it.arguments())))
}

fn missing_regions(file: &File) -> Result<Vec<&file::Region>> {
    let (existing, mut missing) = (list_regions(), Vec::new());
    for region in &file.regions {
        match existing.iter().find(|it| it.name == region.name.as_str()) {
            None => missing.push(region),
            Some(found) if found.size == region.size => {}
            Some(found) => {
                let (name, size) = (&region.name, format_size(found.size));
                let why = format!(
                    "region {name} exists with {size}; give it that size, or first run `cokern down`"
                );
                return Err(file.at(region.line, Error::Conflict(why)));
            }
        }
    }
    Ok(missing)
}

/// `None` for a guest that is not missing.
fn prepare(entry: &file::Guest, path: &Path) -> Result<Option<(Order, Option<Guest>)>> {
    let (name, arguments) = (&entry.name, entry.arguments());
    let old = match Guest::find(name) {
        Err(error) if error.is_unknown_guest() => None,
        found => Some(found?),
    };
    if let Some(Guest { registry, record }) = &old {
        let recipe = registry.folder(name).recipe()?;
        let Some(recipe) = recipe.filter(|it| it.is_from(path)) else {
            let why = format!(
                "a guest named {name} exists, and is not from this file; rename this one, or run `cokern rm -f {name}`"
            );
            return Err(Error::Conflict(why));
        };
        if record.ending.is_none() || record.is_kept() || is_done(record) {
            if record.is_kept() {
                report(&format_args!(
                    "{name} has crashed, and its RAM is kept; `cokern rm {name}` lets it start again"
                ));
            } else if recipe.arguments != arguments {
                report(&format_args!(
                    "{name} was started with other settings; to apply the file's, stop and remove it, and run `cokern up` again"
                ));
            }
            return Ok(None);
        }
    }
    let options = recipe::parse(&arguments)?;
    let recipe = recipe::new(arguments, &options, Some(path.into()));
    Ok(Some((options.into_order(Some(recipe))?, old)))
}

fn carry_out(
    file: &File,
    regions: &[&file::Region],
    tasks: Vec<Task>,
    changes: &mut Vec<Change>,
) -> Result<()> {
    for region in regions {
        shm::create(&region.name, region.size).map_err(|error| file.at(region.line, error))?;
        changes.push(Change::Region(region.name.clone()));
    }
    for Task { entry, order, old } in tasks {
        let was_there = old.is_some();
        let outcome = match old {
            Some(old) => restart::start_in_place_of(old, order, None),
            None => start::start_detached(order),
        };
        // One that failed to boot has left its record.
        if matches!(outcome, Ok(()) | Err(Error::CutShort(..))) {
            changes.push(Change::Guest(entry.name.clone(), was_there));
        }
        outcome.map_err(|error| file.at(entry.line_of(keys_behind(&error)), error))?;
    }
    Ok(())
}

impl Change {
    fn undo(&self) -> Result<()> {
        match self {
            Self::Region(name) => Ok(remove_region(name.as_str())?),
            Self::Guest(name, was_there) => {
                match Guest::find(name).map(|it| Leaving::stop(it, None)) {
                    Ok(leaving) if *was_there => leaving.see_out().map(drop),
                    Ok(leaving) => leaving.remove().map(drop),
                    Err(error) if error.is_unknown_guest() => Ok(()),
                    Err(error) => Err(error),
                }
            }
        }
    }
}
