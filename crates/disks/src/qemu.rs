//! How QEMU's tools are told about an image.
//!
//! They get descriptors, and each layer's format and backing, so they neither parse a path nor
//! probe nor open a file that was not checked. The locks are ours, so they take none.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Command, Output};

use cokern_devices::backend::bequeath;
use serde_json::{Value, json};

use crate::claim::{Claim, path_of};
use crate::error::Problem;
use crate::qcow2::Layer;

/// The daemon refuses a longer discard or write-zeroes request.
pub const MAX_RANGE_SECTORS: u32 = 1 << 15;
/// After this the daemon waits for another front end.
pub const BAD_RING_MESSAGE: &str = "vu_panic";
/// The daemon says this where it cannot write its tables as it ends, and still exits with 0.
pub const UNSAVED_MESSAGE: &str = "Failed to flush";

/// Exit statuses of `qemu-img check`. Leaks, which any kill can leave, only waste space.
const CORRUPT: i32 = 2;
const LEAKY: i32 = 3;

pub struct Qemu {
    qemu_img: PathBuf,
    daemon: PathBuf,
}

fn find(name: &'static str) -> Result<PathBuf, Problem> {
    (which::which_all(name).into_iter().flatten())
        .find(|path| path.is_absolute())
        .ok_or(Problem::NoQemu(name))
}

/// The options that open `layer` with no backing. They hold only while `files` are open.
fn options(layer: &Layer, files: &mut Vec<File>) -> io::Result<Value> {
    let mut storage = |claim: &Claim| {
        let file = claim.open_for_backend(0)?;
        let driver = if claim.is_device() {
            "host_device"
        } else {
            "file"
        };
        let mut options = json!({ "driver": driver, "filename": path_of(&file), "locking": "off" });
        // So that little is left to write when the guest ends. Readers share the page cache.
        if !claim.read_only && claim.open_for_backend(libc::O_DIRECT).is_ok() {
            options["cache"] = json!({ "direct": true });
        }
        files.push(file);
        io::Result::Ok(options)
    };
    let mut options = json!({ "driver": "raw", "file": storage(&layer.claim)? });
    if layer.header.is_some() {
        options["driver"] = "qcow2".into();
        options["backing"] = Value::Null;
    }
    if let Some(data_file) = &layer.data_file {
        options["data-file"] = storage(data_file)?;
    }
    Ok(options)
}

/// Its first complaint, without our options, which it quotes.
fn complaint(output: &Output) -> String {
    let text = String::from_utf8_lossy(&output.stderr);
    let line = text.lines().find(|line| !line.starts_with("Leaked"));
    let line = line.unwrap_or("qemu-img gives no reason");
    let reason = line.rsplit_once("}': ").map_or(line, |(_, reason)| reason);
    let reason = reason
        .trim_start_matches("ERROR")
        .trim_start_matches([':', ' ']);
    reason.replace(char::is_control, " ")
}

impl Qemu {
    pub fn find() -> Result<Self, Problem> {
        Ok(Self {
            qemu_img: find("qemu-img")?,
            daemon: find("qemu-storage-daemon")?,
        })
    }

    /// Reads the tables of one qcow2 image. QEMU itself would give zeros for what is cut off.
    pub fn check(&self, layer: &Layer) -> Result<(), Problem> {
        let mut files = Vec::new();
        let options = options(layer, &mut files)?;
        // The check would take reference counts that are behind for damage.
        let is_dirty = layer.header.as_ref().is_some_and(|header| header.is_dirty);
        let mut command = Command::new(&self.qemu_img);
        command
            .arg(if is_dirty { "info" } else { "check" })
            .arg(format!("json:{options}"));
        bequeath(&mut command, files.iter().map(AsRawFd::as_raw_fd).collect())?;
        let output = command.output()?;
        match output.status.code() {
            Some(0 | LEAKY) => Ok(()),
            Some(CORRUPT) => Err(Problem::Damaged(format!(
                "it is cut short or its tables are wrong ({})",
                complaint(&output)
            ))),
            _ => Err(Problem::Damaged(complaint(&output))),
        }
    }

    /// The command that exports `layers` by vhost-user, and the files that it must inherit.
    pub fn daemon(
        &self,
        layers: &[Layer],
        listener: &UnixListener,
        queue_count: u16,
    ) -> io::Result<(Command, Vec<File>)> {
        let node_name = |depth: usize| format!("layer{depth}");
        let mut command = Command::new(&self.daemon);
        let mut files = Vec::new();
        for (depth, layer) in layers.iter().enumerate().rev() {
            let mut node = options(layer, &mut files)?;
            node["node-name"] = node_name(depth).into();
            node["read-only"] = layer.claim.read_only.into();
            node["discard"] = "unmap".into();
            if depth + 1 < layers.len() {
                node["backing"] = node_name(depth + 1).into();
            }
            command.arg("--blockdev").arg(node.to_string());
        }
        let export = json!({
            "type": "vhost-user-blk",
            "id": "disk",
            "node-name": node_name(0),
            "writable": !layers[0].claim.read_only,
            "num-queues": queue_count,
            "addr": { "type": "fd", "str": listener.as_raw_fd().to_string() },
        });
        command.arg("--export").arg(export.to_string());
        Ok((command, files))
    }
}
