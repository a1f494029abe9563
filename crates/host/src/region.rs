//! Named regions. cokern.ko holds them, so there is no state of ours to go stale.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use cokern_abi as abi;
use rustix::io::Errno;

use crate::device::{name_field, text};
use crate::{Partition, PartitionError};

#[derive(Debug, thiserror::Error)]
pub enum RegionError {
    #[error(
        "there is no region {0}; see `cokern shm ls`, or make it with `cokern shm create {0} --size SIZE`"
    )]
    Unknown(String),
    #[error("cannot create region {0}: it exists; choose another name, or `cokern shm rm {0}`")]
    Exists(String),
    #[error(
        "cannot create region {0}: a file that is no region is in its place; remove {path}",
        path = region_path(.0).display()
    )]
    InTheWay(String),
    #[error("cannot create region {0}: there are {most} already; remove one", most = abi::COKERN_MAX_REGIONS)]
    TooMany(String),
    #[error(
        "cannot create region {0}: the host has too little RAM free in pieces of 2M; ask for less, \
         or stop a guest or a program"
    )]
    NoMemory(String),
    #[error(
        "cannot remove region {0}: a program or a module has it open; `fuser -v {path}` names the \
         programs", path = region_path(.0).display()
    )]
    InUse(String),
    #[error("cannot {0} region {1}: {2}")]
    Io(&'static str, String, #[source] io::Error),
    #[error(transparent)]
    Partition(#[from] PartitionError),
}

#[derive(Debug)]
pub struct RegionInfo {
    pub name: String,
    pub size: u64,
    /// Guests, modules, and files that are open or mapped.
    pub users: u64,
}

pub fn region_path(name: &str) -> PathBuf {
    (Path::new("/dev").join(text(abi::COKERN_REGION_CLASS))).join(name)
}

fn class_folder() -> PathBuf {
    Path::new("/sys/class").join(text(abi::COKERN_REGION_CLASS))
}

/// Its path does not tell: a shell's `>` makes a plain file there.
pub fn region_exists(name: &str) -> bool {
    class_folder().join(name).exists()
}

/// Where a file has the name, the kernel would make the region and silently leave out its device.
pub fn check_region_is_new(name: &str) -> Result<(), RegionError> {
    if region_exists(name) {
        return Err(RegionError::Exists(name.into()));
    }
    match region_path(name).symlink_metadata() {
        Ok(_) => Err(RegionError::InTheWay(name.into())),
        Err(_) => Ok(()),
    }
}

/// In name order.
pub fn list_regions() -> Vec<RegionInfo> {
    // One that cannot be read is being removed, or its module is not loaded.
    let describe = |entry: fs::DirEntry| {
        let number = |file| {
            (fs::read_to_string(entry.path().join(file))
                .ok()?
                .trim()
                .parse())
            .ok()
        };
        Some(RegionInfo {
            name: entry.file_name().into_string().ok()?,
            size: number("size")?,
            users: number("users")?,
        })
    };
    let entries = fs::read_dir(class_folder()).into_iter().flatten().flatten();
    let mut regions: Vec<_> = entries.filter_map(describe).collect();
    regions.sort_by(|left, right| left.name.cmp(&right.name));
    regions
}

/// It cannot be removed while this is open.
pub fn open_region(name: &str, read_only: bool) -> Result<File, RegionError> {
    let opened = (File::options().read(true).write(!read_only)).open(region_path(name));
    opened.map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => RegionError::Unknown(name.into()),
        _ => RegionError::Io("open", name.into(), cause),
    })
}

/// `size` is a whole number of pages. cokern.ko must be loaded.
pub fn create_region(name: &str, size: u64) -> Result<(), RegionError> {
    change(abi::COKERN_CREATE_REGION, name, size)?.map_err(|cause| {
        match Errno::from_io_error(&cause) {
            Some(Errno::EXIST) => RegionError::Exists(name.into()),
            Some(Errno::MFILE) => RegionError::TooMany(name.into()),
            Some(Errno::NOSPC | Errno::NOMEM) => RegionError::NoMemory(name.into()),
            _ => RegionError::Io("create", name.into(), cause),
        }
    })
}

pub fn remove_region(name: &str) -> Result<(), RegionError> {
    if !crate::is_loaded() {
        return Err(RegionError::Unknown(name.into()));
    }
    change(abi::COKERN_REMOVE_REGION, name, 0)?.map_err(|cause| {
        match Errno::from_io_error(&cause) {
            Some(Errno::NOENT) => RegionError::Unknown(name.into()),
            Some(Errno::BUSY) => RegionError::InUse(name.into()),
            _ => RegionError::Io("remove", name.into(), cause),
        }
    })
}

fn change(command: u32, name: &str, size: u64) -> Result<io::Result<()>, PartitionError> {
    let name = name_field(name);
    let request = &mut abi::cokern_named { name, size };
    Ok(Partition::new()?.ioctl(command, request).map(drop))
}
