//! Prints the kernel log in a file of physical memory, such as QEMU's `memory-backend-file`.
//!
//! Usage: `dmesg FILE`. The kernel must lie at its default physical address, as with `nokaslr`.

use cokern_log::KernelLog;
use std::{env, error::Error, fs::File};

const IMAGE: std::ops::Range<u64> = 16 << 20..80 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let ram = File::open(env::args_os().nth(1).ok_or("usage: dmesg FILE")?)?;
    let whole = 0..ram.metadata()?.len();
    let mut log = KernelLog::new(IMAGE, vec![whole]);
    if !log.search(&ram) {
        return Err("the file holds no kernel log".into());
    }
    for record in log.read_new(&ram, true) {
        println!("{record}");
    }
    Ok(())
}
