//! virtiofs, on virtiofsd.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use virtio_bindings::virtio_ids::VIRTIO_ID_FS;

use crate::device::{Description, Device, DeviceError, RING_FEATURES};
use crate::launch::Program;
use crate::tree::{Trust, detach};
use crate::vhost_user::VhostUser;

const TAG_SIZE: usize = 36;
/// virtiofsd has one, beside the queue for urgent requests.
const REQUEST_QUEUES: u16 = 1;
/// With this, virtiofsd retries a ring with an impossible index for ever.
const BAD_RING_MESSAGE: &str = "processing the vring";

const COMMON_OPTIONS: &[&str] = &[
    // Its other sandbox forks, and the child would outlive a kill.
    "--sandbox=chroot",
    "--xattr",
    // A handle can be opened wherever its file has gone.
    "--inode-file-handles=never",
    "--log-level=error",
];

const ROOT_OPTIONS: &[&str] = &[
    "--readonly",
    // overlayfs does not look into a submount of its lower layer.
    "--no-announce-submounts",
];

const VOLUME_OPTIONS: &[&str] = &[
    // Nothing can tell a guest that its copy is stale, so it keeps none: no names, sizes or data.
    // It also forgets each file once closed, which frees the descriptor that virtiofsd has for it.
    "--cache=never",
    "--allow-mmap",
    "--posix-acl=auto",
    // An uncached write leaves it to the server to clear the set-user-ID bit.
    "--killpriv-v2",
    // On the host, a device node would open that device to whoever can reach the folder.
    "--modcaps=-mknod",
];

/// Exports `folder`, and all that is mounted beneath it, as `tag`. `socket` is a free path in a
/// folder that only root can enter.
pub fn read_only_folder(
    virtiofsd: PathBuf,
    socket: PathBuf,
    tag: &str,
    folder: &Path,
    trust: Trust,
) -> Result<Box<dyn Device>, DeviceError> {
    // Nothing lies above /, and a copy of it would keep every file system of the host's in use.
    let needs_copy = folder != "/" || trust == Trust::Guarded;
    let tree = needs_copy
        .then(|| detach(folder, true, trust))
        .transpose()?;
    let program = program(virtiofsd, socket, ROOT_OPTIONS, tree);
    spawn("virtiofs", tag, program)
}

/// Like [`read_only_folder`], for a folder that other kernels use meanwhile.
pub fn volume(
    virtiofsd: PathBuf,
    socket: PathBuf,
    tag: &str,
    folder: &Path,
    read_only: bool,
    trust: Trust,
) -> Result<Box<dyn Device>, DeviceError> {
    let tree = detach(folder, read_only, trust)?;
    let mut program = program(virtiofsd, socket, VOLUME_OPTIONS, Some(tree));
    (program.arguments).extend(read_only.then(|| "--readonly".into()));
    spawn("volume", tag, program)
}

/// Serves `tree`, or else /. A descriptor also spares virtiofsd a path that is not UTF-8.
fn program(path: PathBuf, socket: PathBuf, options: &[&str], tree: Option<OwnedFd>) -> Program {
    let folder = if tree.is_some() {
        "/proc/self/fd/0"
    } else {
        "/"
    };
    let arguments = [COMMON_OPTIONS, options, &["--shared-dir", folder]].concat();
    Program {
        path,
        arguments: arguments.into_iter().map(Into::into).collect(),
        socket,
        descriptors: Vec::new(),
        stdin: tree,
    }
}

fn spawn(name: &'static str, tag: &str, program: Program) -> Result<Box<dyn Device>, DeviceError> {
    let mut config = tag.as_bytes().to_vec();
    config.resize(TAG_SIZE, 0);
    config.extend(u32::from(REQUEST_QUEUES).to_le_bytes());
    let description = Description {
        name,
        virtio_id: VIRTIO_ID_FS,
        queue_count: 1 + REQUEST_QUEUES,
        queue_size: 1024,
        features: RING_FEATURES,
        config,
    };
    let device = VhostUser::spawn(program, description, Some(BAD_RING_MESSAGE))?;
    Ok(Box::new(device))
}
