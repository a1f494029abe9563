//! Runs skopeo and umoci.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::Problem;

const LONGEST_COMPLAINT: usize = 1000;

pub fn read_config(reference: &OsStr) -> Result<Vec<u8>, Problem> {
    let mut skopeo = Command::new("skopeo");
    skopeo.args(["inspect", "--config", "--"]).arg(reference);
    run(
        "skopeo",
        &mut skopeo,
        "name an image that exists, as in oci:FOLDER:TAG",
    )
}

pub fn copy(from: &OsStr, to: &OsStr) -> Result<(), Problem> {
    let mut skopeo = Command::new("skopeo");
    // An OCI layout has no place for signatures, though the policy still checks them.
    skopeo.args(["copy", "--quiet", "--remove-signatures", "--"]);
    skopeo.args([from, to]);
    let cure = "check that the image is whole, and that the cache has room";
    run("skopeo", &mut skopeo, cure).map(drop)
}

/// `image` and `root` are within `folder`.
pub fn unpack(folder: &Path, image: &str, root: &str) -> Result<(), Problem> {
    let mut umoci = Command::new("umoci");
    umoci.args(["raw", "unpack", "--image", image, root]);
    let cure = "check that its layers are tar or gzip, and that the cache has room";
    run("umoci", umoci.current_dir(folder), cure).map(drop)
}

/// Returns its stdout.
fn run(name: &'static str, command: &mut Command, cure: &'static str) -> Result<Vec<u8>, Problem> {
    let output =
        (command.stdin(Stdio::null()).output()).map_err(|cause| Problem::NoTool(name, cause))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let last = said.lines().next_back().unwrap_or_default();
    let message = last
        .split_once(" msg=")
        .map_or(last, |(_, message)| message);
    let plain = message.trim().chars().filter(|it| !it.is_control());
    Err(Problem::Tool(
        name,
        plain.take(LONGEST_COMPLAINT).collect(),
        cure,
    ))
}
