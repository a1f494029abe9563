//! Starting a process where another is. systemd goes by cgroups, so a guest that a unit started
//! would otherwise end with the login session or the job that restarted it.

use std::fs;
use std::path::PathBuf;

/// This process is in another's cgroup until it is dropped.
pub struct Visit {
    home: PathBuf,
}

fn members_of(process: &str) -> Option<PathBuf> {
    let table = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    let path = table.lines().find_map(|line| line.strip_prefix("0::"))?;
    Some(format!("/sys/fs/cgroup{path}/cgroup.procs").into())
}

impl Visit {
    /// `None` if that process is gone, or the host has no cgroup2 there.
    pub fn to(pid: u32) -> Option<Self> {
        let home = members_of("self")?;
        fs::write(members_of(&pid.to_string())?, "0").ok()?;
        Some(Self { home })
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let _ = fs::write(&self.home, "0");
    }
}
