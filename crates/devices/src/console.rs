//! virtio-console, on `cokern-console`.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use virtio_bindings::virtio_ids::VIRTIO_ID_CONSOLE;

use crate::device::{Description, Device, DeviceError, RING_FEATURES};
use crate::launch::Program;
use crate::vhost_user::VhostUser;

/// The guest's output goes to `log` and to whoever connects to `clients`. What is written to
/// `echo` goes to those clients alone. `socket` is a free path in a folder that only root can enter.
pub fn console(
    program: PathBuf,
    socket: PathBuf,
    log: &Path,
    clients: OwnedFd,
    echo: OwnedFd,
) -> Result<Box<dyn Device>, DeviceError> {
    let description = Description {
        name: "console",
        virtio_id: VIRTIO_ID_CONSOLE,
        queue_count: 2,
        queue_size: 64,
        features: RING_FEATURES,
        config: Vec::new(),
    };
    let program = Program {
        path: program,
        arguments: vec!["--log".into(), log.into()],
        socket,
        descriptors: vec![("--clients", clients)],
        stdin: Some(echo),
    };
    Ok(Box::new(VhostUser::spawn(program, description, None)?))
}
