//! virtiofs, on virtiofsd.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use virtio_bindings::virtio_ids::VIRTIO_ID_FS;

use crate::backend::Program;
use crate::device::{Description, Device, DeviceError, RING_FEATURES};
use crate::vhost_user::VhostUser;

const TAG_SIZE: usize = 36;
/// virtiofsd has one, beside the queue for urgent requests.
const REQUEST_QUEUES: u16 = 1;
/// With this, virtiofsd retries a ring with an impossible index for ever.
const BAD_RING_MESSAGE: &str = "processing the vring";

const OPTIONS: &[&str] = &[
    "--readonly",
    "--sandbox=chroot",
    "--xattr",
    "--inode-file-handles=never",
    // overlayfs does not look into a submount of its lower layer.
    "--no-announce-submounts",
    "--log-level=error",
];

/// Exports `folder`, and all that is mounted beneath it, as `tag`. `socket` is a free path in a
/// folder that only root can enter.
pub fn read_only_folder(
    virtiofsd: PathBuf,
    socket: PathBuf,
    tag: &str,
    folder: &Path,
) -> Result<Box<dyn Device>, DeviceError> {
    let mut config = tag.as_bytes().to_vec();
    config.resize(TAG_SIZE, 0);
    config.extend(u32::from(REQUEST_QUEUES).to_le_bytes());
    let description = Description {
        name: "virtiofs",
        virtio_id: VIRTIO_ID_FS,
        queue_count: 1 + REQUEST_QUEUES,
        queue_size: 1024,
        features: RING_FEATURES,
        config,
    };

    let mut arguments: Vec<OsString> = OPTIONS.iter().map(Into::into).collect();
    arguments.extend(["--shared-dir".into(), folder.into()]);
    let program = Program {
        path: virtiofsd,
        arguments,
        socket,
        descriptors: Vec::new(),
        stdin: None,
    };
    Ok(Box::new(VhostUser::spawn(
        program,
        description,
        Some(BAD_RING_MESSAGE),
    )?))
}
