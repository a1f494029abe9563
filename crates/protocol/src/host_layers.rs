//! The file systems that this machine's root spans, for a machine that is shown all of it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::Mount;

/// The agent mounts its own file systems here.
const REPLACED: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];
/// How the kinds of mount begin that come in hundreds, mount more when looked at, or may hang.
const PASSED_OVER: [&[u8]; 7] = [
    b"squashfs",
    b"nsfs",
    b"overlay",
    b"autofs",
    b"nfs",
    b"cifs",
    b"fuse.",
];

/// Whether the other machine sees this absolute path of ours.
pub fn is_shown(path: &Path) -> bool {
    !REPLACED.iter().any(|own| path.starts_with(own))
}

/// A [`Mount::Layer`] for each. Those that are passed over still show, within their parent's.
pub fn host_layers() -> io::Result<Vec<Mount>> {
    Ok(other_file_systems(&fs::read("/proc/self/mounts")?)
        .into_iter()
        .filter(|target| fs::read_dir(target).is_ok())
        .map(|target| Mount::Layer { target })
        .collect())
}

/// The mount points of a table such as /proc/self/mounts, each before those within it.
fn other_file_systems(table: &[u8]) -> Vec<PathBuf> {
    let mut points: Vec<PathBuf> = table
        .split(|&byte| byte == b'\n')
        .filter_map(|line| {
            let mut fields = line.split(|&byte| byte == b' ');
            let (point, kind) = (fields.nth(1)?, fields.next()?);
            (!PASSED_OVER.iter().any(|start| kind.starts_with(start))).then(|| unescape(point))
        })
        .filter(|point| point != Path::new("/") && is_shown(point))
        .collect();
    points.sort();
    points.dedup();
    points
}

fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    loop {
        let (byte, rest) = match field {
            [
                b'\\',
                a @ b'0'..=b'3',
                b @ b'0'..=b'7',
                c @ b'0'..=b'7',
                rest @ ..,
            ] => ((a & 7) << 6 | (b & 7) << 3 | c & 7, rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(bytes).into(),
        };
        bytes.push(byte);
        field = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_other_real_file_systems_get_a_layer() {
        let table = b"/dev/a / ext4 rw 0 0\nproc /proc proc rw 0 0\n/dev/c /home/my\\040disk xfs rw 0 0\n\
                      /dev/b /home ext4 rw 0 0\nx /net autofs rw 0 0\ntmpfs /dev/shm tmpfs rw 0 0\n";
        assert_eq!(
            other_file_systems(table),
            ["/home", "/home/my disk"].map(PathBuf::from)
        );
    }
}
