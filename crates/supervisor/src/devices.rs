//! A guest's devices, in the order in which it finds them.

use std::io::{self, PipeWriter};
use std::os::unix::net::UnixListener;

use cokern_abi::COKERN_MAX_LINES;
use cokern_devices::{Device, Trust, read_only_folder};
use cokern_disks::OpenDisk;
use cokern_kernels::Prefix;
use cokern_protocol::{MODULES_TAG, ROOT_TAG};
use rustix::fs::{OFlags, fcntl_setfl};

use crate::error::{LaunchError, failed};
use crate::{Folder, Spec};

/// Enough for every device that is not a disk.
const OTHER_LINES: usize = 128;
const MOST_QUEUES_OF_A_DISK: usize = 64;

/// Those that need nothing to be lent first, so that they start up meanwhile. Also returns the
/// pipe that shows kernel messages on the console.
pub fn spawn_backends(
    spec: &Spec,
    prefix: &Prefix,
    folder: &Folder,
) -> Result<(Vec<Box<dyn Device>>, PipeWriter), LaunchError> {
    // An earlier run leaves its own.
    let _ = std::fs::remove_file(folder.console_socket());
    let clients =
        UnixListener::bind(folder.console_socket()).map_err(failed("make the console's socket"))?;
    let (echo_reader, echo) = io::pipe().map_err(failed("make a pipe"))?;
    fcntl_setfl(&echo, OFlags::NONBLOCK).map_err(failed("make a pipe"))?;
    let mut devices = vec![cokern_devices::console(
        prefix.libexec("cokern-console"),
        folder.backend_socket(),
        &folder.log(),
        clients.into(),
        echo_reader.into(),
    )?];
    let virtiofsd = || prefix.libexec("virtiofsd");
    let trust = if spec.guard {
        Trust::Guarded
    } else {
        Trust::Native
    };
    let modules = (spec.kernel.modules.as_deref()).filter(|_| !spec.system.shows_host_files());
    for (tag, shared) in [
        (ROOT_TAG, spec.system.shared_folder()),
        (MODULES_TAG, modules),
    ] {
        if let Some(shared) = shared {
            devices.push(read_only_folder(
                virtiofsd(),
                folder.backend_socket(),
                tag,
                shared,
                trust,
            )?);
        }
    }
    for (index, volume) in spec.volumes.iter().enumerate() {
        devices.push(volume.device(index, virtiofsd(), folder.backend_socket(), trust)?);
    }
    if spec.drivers.entropy {
        devices.push(cokern_devices::rng(
            prefix.libexec("cokern-rng"),
            folder.backend_socket(),
        )?);
    }
    Ok((devices, echo))
}

pub fn disk_devices(
    disks: Vec<OpenDisk>,
    cpus: usize,
    prefix: &Prefix,
    folder: &Folder,
) -> Result<Vec<Box<dyn Device>>, cokern_disks::Error> {
    let queues = queues_of_each_disk(disks.len(), cpus);
    (disks.into_iter())
        .map(|disk| disk.into_device(&prefix.libexec_folder(), folder.backend_socket(), queues))
        .collect()
}

/// One for each CPU, as far as the doorbell lines go.
fn queues_of_each_disk(disks: usize, cpus: usize) -> u16 {
    let share = (COKERN_MAX_LINES as usize - OTHER_LINES) / disks.max(1);
    let count = cpus.min(share).clamp(1, MOST_QUEUES_OF_A_DISK);
    count.try_into().expect("it was clamped")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disks_get_a_queue_for_each_cpu_until_the_lines_run_out() {
        assert_eq!(queues_of_each_disk(1, 1), 1);
        assert_eq!(queues_of_each_disk(6, 64), 64);
        assert_eq!(queues_of_each_disk(1, 1000), 64);
        assert_eq!(queues_of_each_disk(24, 64), 16);
    }
}
