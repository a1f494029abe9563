//! What the host would lose if a function's driver let go.

mod interface;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cokern_protocol::mount_table;

use self::interface::check_interface;
use crate::Address;
use crate::sysfs::{entries, name_of, text};

/// It opens each disk for a moment when that appears, as after a guest has returned it.
const UDEV: [&str; 2] = ["systemd-udevd", "(udev-worker)"];

#[derive(Debug, thiserror::Error)]
pub enum Use {
    #[error("{0:?} is mounted on {1:?}; unmount it first")]
    Mounted(PathBuf, PathBuf),
    #[error("{0:?} is swap; run `swapoff` on it first")]
    Swap(PathBuf),
    #[error("{0:?} is part of {1}; stop that device first")]
    Held(PathBuf, String),
    #[error("{0:?} is open in {1:?} (process {2}); end that use first")]
    Open(PathBuf, String, String),
    #[error("{0:?} is mounted in a container, or claimed in another way; end that use first")]
    Busy(PathBuf),
    #[error("the interface {0:?} has an address; remove it with `ip address flush dev {0:?}`")]
    Address(String),
    #[error("the interface {0:?} carries {1:?}; remove that, or take it out of that, first")]
    Carries(String, String),
    #[error("its interface is in another network namespace; move it back first")]
    Namespace,
    #[error("it has virtual functions; lend one of those, or write 0 to {0:?}")]
    VirtualFunctions(PathBuf),
    #[error("it shows the host's console; unbind its driver first, if you can do without")]
    Console,
}

pub fn check(address: Address) -> Result<(), Use> {
    if (address.attribute("sriov_numvfs")).is_some_and(|count| count != "0") {
        return Err(Use::VirtualFunctions(address.folder().join("sriov_numvfs")));
    }
    let has_own_driver = address.driver().is_some_and(|it| it != crate::vfio::DRIVER);
    if has_own_driver && address.attribute("boot_vga").as_deref() == Some("1") {
        return Err(Use::Console);
    }
    // sysfs shows only this namespace's interfaces. virtio has them one level down.
    let children = entries(address.folder()).filter(|entry| !entry.is_symlink());
    let mut folders = children.chain([address.folder()]).map(|it| it.join("net"));
    if folders.any(|interfaces| interfaces.exists() && entries(interfaces).next().is_none()) {
        return Err(Use::Namespace);
    }
    members("net", address).try_for_each(|interface| check_interface(&interface))?;
    members("block", address).try_for_each(|disk| check_disk(&shown_as(disk)))
}

/// The devices of a class that are beneath a function.
fn members(class: &str, address: Address) -> impl Iterator<Item = PathBuf> {
    let top = address.folder().canonicalize().ok();
    entries(Path::new("/sys/class").join(class)).filter(move |member| {
        (member.canonicalize().ok().zip(top.as_ref())).is_some_and(|(it, top)| it.starts_with(top))
    })
}

/// Where NVMe expects several paths, nvme0c1n2 is a hidden path to the disk nvme0n2.
fn shown_as(disk: PathBuf) -> PathBuf {
    let name = name_of(&disk);
    let head = || {
        let (subsystem, rest) = name.strip_prefix("nvme")?.split_once('c')?;
        Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
    };
    head().map_or_else(|| disk.clone(), |head| disk.with_file_name(head))
}

fn check_disk(disk: &Path) -> Result<(), Use> {
    let is_partition = |entry: &PathBuf| entry.join("partition").exists();
    (entries(disk).filter(is_partition)).try_for_each(|partition| check_disk(&partition))?;

    // sysfs spells a slash this way.
    let node = Path::new("/dev").join(name_of(disk).replace('!', "/"));
    let number_of = |path: &Path| {
        let file = path.metadata().ok()?;
        file.file_type().is_block_device().then(|| file.rdev())
    };
    let Some(number) = number_of(&node) else {
        return Ok(());
    };
    let is_it = |path: &Path| path.starts_with("/dev") && number_of(path) == Some(number);

    // The first two fields of both tables have the same form.
    let [mounts, swaps] =
        ["/proc/self/mounts", "/proc/swaps"].map(|it| fs::read(it).unwrap_or_default());
    let is_source = |source: &[u8]| is_it(Path::new(&*String::from_utf8_lossy(source)));
    if let Some(mount) = (mount_table(&mounts).into_iter()).find(|it| is_source(it.source)) {
        return Err(Use::Mounted(node, mount.point));
    }
    if mount_table(&swaps).iter().any(|it| is_source(it.source)) {
        return Err(Use::Swap(node));
    }
    if let Some(holder) = entries(disk.join("holders")).next() {
        return Err(Use::Held(node, name_of(&holder)));
    }
    if let Some((name, id)) = opener(is_it) {
        return Err(Use::Open(node, name, id));
    }
    let flags = libc::O_EXCL | libc::O_NONBLOCK;
    match File::options().read(true).custom_flags(flags).open(&node) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Err(Use::Busy(node)),
        _ => Ok(()),
    }
}

/// The name and id of a process that has such a file open.
fn opener(is_it: impl Fn(&Path) -> bool) -> Option<(String, String)> {
    let has_it = |process: &PathBuf| {
        entries(process.join("fd")).any(|file| file.read_link().is_ok_and(|path| is_it(&path)))
    };
    (entries("/proc").filter(|entry| !entry.is_symlink() && has_it(entry)))
        .filter_map(|process| Some((text(process.join("comm"))?, name_of(&process))))
        .find(|(name, _)| !UDEV.contains(&name.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_path_stands_for_its_disk() {
        for (name, shown) in [
            ("nvme10c3n2", "nvme10n2"),
            ("nvme0n1p1", "nvme0n1p1"),
            ("sdc", "sdc"),
        ] {
            assert_eq!(name_of(&shown_as(Path::new("/a").join(name))), shown);
        }
    }
}
