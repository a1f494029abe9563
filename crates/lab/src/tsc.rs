//! The rate of this machine's time-stamp counter, which the emulated CPUs read as their own.
//!
//! Told the rate, the lab's kernel skips a calibration that is slow, and that goes wrong when the
//! emulator has to wait for a core.

use std::time::Instant;

pub struct Reading {
    time: Instant,
    ticks: u64,
}

fn ticks() -> u64 {
    // SAFETY: every x86-64 CPU has this instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

impl Reading {
    /// Of several tries, takes the one least disturbed.
    pub fn now() -> Self {
        let tries = [(); 5].map(|()| {
            let (before, time, after) = (ticks(), Instant::now(), ticks());
            (after.wrapping_sub(before), time, after)
        });
        let (_, time, ticks) = tries.into_iter().fold(tries[0], Ord::min);
        Self { time, ticks }
    }

    pub fn khz_since(&self) -> u128 {
        let now = Self::now();
        u128::from(now.ticks.wrapping_sub(self.ticks)) * 1_000_000
            / (now.time - self.time).as_nanos().max(1)
    }
}
