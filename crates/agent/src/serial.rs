//! The agent's work in the lab: one session on a virtio-serial port, then power off.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::thread;
use std::time::Duration;

use crate::failure::{Context, Failure};
use crate::{power, session};

pub fn serve(port_name: &str) -> Result<Infallible, Failure> {
    // The port is announced a moment after its driver loads. The deadline is kept outside, since
    // the clock in here may leap.
    let port = loop {
        match open(port_name).context(
            "open the session's port",
            "use a kernel with CONFIG_VIRTIO_CONSOLE",
        )? {
            Some(port) => break port,
            None => thread::sleep(Duration::from_millis(2)),
        }
    };
    start_other_cpus().context("start the lab's CPUs", "give the lab fewer --cpus")?;
    // If the session fails, its client has gone or has its own account of that.
    let _ = session::serve(port, &());
    power::off()
}

fn start_other_cpus() -> io::Result<()> {
    let switches = (1..).map(|cpu| format!("/sys/devices/system/cpu/cpu{cpu}/online"));
    (switches.take_while(|switch| Path::new(switch).exists())).try_for_each(|it| fs::write(it, "1"))
}

fn open(port_name: &str) -> io::Result<Option<File>> {
    for entry in fs::read_dir("/sys/class/virtio-ports")? {
        let entry = entry?;
        if fs::read_to_string(entry.path().join("name"))
            .is_ok_and(|name| name.trim_end() == port_name)
        {
            return File::options()
                .read(true)
                .write(true)
                .open(Path::new("/dev").join(entry.file_name()))
                .map(Some);
        }
    }
    Ok(None)
}
