//! The root: a read-only export under a throw-away layer.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, chown, chroot};
use std::path::{Path, PathBuf};
use std::{env, ffi::CString};

use cokern_protocol::ROOT_TAG;
use rustix::mount::{MountFlags, mount, mount_move};

use crate::failure::{Context, Failure};

const LOWER: &str = "/lower";
const SCRATCH: &str = "/scratch";
const NEW_ROOT: &str = "/new-root";

/// The two sides of the root, which no path reaches after the switch.
pub struct Layers {
    lower: File,
    scratch: File,
}

/// Replaces the initramfs. The new root is moved over it, not just entered: a process that is merely
/// in a chroot may not create a user namespace.
pub fn switch() -> Result<Layers, Failure> {
    let lower = mount_and_open(ROOT_TAG, LOWER, "virtiofs", MountFlags::RDONLY).context(
        "mount the root over virtiofs",
        "check that virtiofsd runs and that the kernel has CONFIG_VIRTIO_FS",
    )?;
    let scratch = mount_and_open("scratch", SCRATCH, "tmpfs", MountFlags::empty())
        .context("mount a tmpfs", "use a kernel with CONFIG_TMPFS")?;
    let enter = || -> io::Result<()> {
        fs::create_dir(NEW_ROOT)?;
        overlay(Path::new(LOWER), Path::new(SCRATCH), Path::new(NEW_ROOT))?;
        env::set_current_dir(NEW_ROOT)?;
        mount_move(".", "/")?;
        chroot(".")?;
        env::set_current_dir("/")
    };
    enter().context(
        "put a writable layer over the root",
        "use a kernel with CONFIG_OVERLAY_FS",
    )?;
    Ok(Layers { lower, scratch })
}

impl Layers {
    /// Covers the directory `target` with an overlay of its own.
    pub fn add(&self, target: &Path) -> io::Result<()> {
        let relative = target.strip_prefix("/").map_err(io::Error::other)?;
        let lower = File::open(path_of(&self.lower).join(relative))?;
        overlay(&path_of(&lower), &path_of(&self.scratch), target)
    }
}

/// A path that needs no escaping among mount options.
fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn mount_and_open(source: &str, target: &str, kind: &str, flags: MountFlags) -> io::Result<File> {
    fs::create_dir(target)?;
    mount(source, target, kind, flags, None)?;
    File::open(target)
}

fn overlay(lower: &Path, scratch: &Path, target: &Path) -> io::Result<()> {
    let layer = scratch.join(fs::read_dir(scratch)?.count().to_string());
    let (upper, work) = (layer.join("upper"), layer.join("work"));
    fs::create_dir_all(&upper)?;
    fs::create_dir(&work)?;
    // The top of an overlay shows its upper directory's owner and mode.
    let original = fs::metadata(lower)?;
    chown(&upper, Some(original.uid()), Some(original.gid()))?;
    fs::set_permissions(&upper, original.permissions())?;
    // Without redirect_dir, renaming a directory of the lower layer fails.
    let options = format!(
        "lowerdir={},upperdir={},workdir={},redirect_dir=on",
        lower.display(),
        upper.display(),
        work.display()
    );
    Ok(mount(
        "overlay",
        target,
        "overlay",
        MountFlags::empty(),
        CString::new(options)?.as_c_str(),
    )?)
}
