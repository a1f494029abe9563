//! virtio-rng, on `cokern-rng`.

use std::path::PathBuf;

use virtio_bindings::virtio_ids::VIRTIO_ID_RNG;

use crate::device::{Description, Device, DeviceError, RING_FEATURES};
use crate::launch::Program;
use crate::vhost_user::VhostUser;

/// `socket` is a free path in a folder that only root can enter.
pub fn rng(program: PathBuf, socket: PathBuf) -> Result<Box<dyn Device>, DeviceError> {
    let description = Description {
        name: "entropy",
        virtio_id: VIRTIO_ID_RNG,
        queue_count: 1,
        queue_size: 8,
        features: RING_FEATURES,
        config: Vec::new(),
    };
    let program = Program {
        path: program,
        arguments: Vec::new(),
        socket,
        descriptors: Vec::new(),
        stdin: None,
    };
    Ok(Box::new(VhostUser::spawn(program, description, None)?))
}
