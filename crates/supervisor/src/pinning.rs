//! `--backend-cpus`: keeps the threads that serve a guest on some of the host's CPUs.

use std::{fs, io};

use cokern_placement::{CpuList, MAX_CPUS};

/// 0 is the calling thread. The C library's own set ends at CPU 1,023.
fn pin(thread: libc::pid_t, cpus: &CpuList) -> io::Result<()> {
    let mut mask = [0u64; MAX_CPUS as usize / 64];
    (cpus.iter()).for_each(|cpu| mask[cpu as usize / 64] |= 1 << (cpu % 64));
    // SAFETY: the kernel reads as many bytes as `mask` has.
    match unsafe { libc::sched_setaffinity(thread, size_of_val(&mask), mask.as_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Every thread and back end that starts afterwards inherits this.
pub fn pin_supervisor(cpus: &CpuList) -> io::Result<()> {
    pin(0, cpus)
}

/// Where they are kernel threads, they inherit nothing, and only their name tells whose they are.
pub fn pin_vhost_workers(cpus: &CpuList) -> io::Result<()> {
    let name = format!("vhost-{}\n", std::process::id());
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        if let Ok(thread) = entry.file_name().to_string_lossy().parse()
            && fs::read(entry.path().join("comm")).is_ok_and(|it| it == name.as_bytes())
        {
            pin(thread, cpus)?;
        }
    }
    Ok(())
}
