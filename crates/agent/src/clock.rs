//! Sets the guest's clock, and keeps it with the host's, whose time cokern_guest.ko shows.
//!
//! The clock is never marked as synchronized: the kernel would then write to the host's RTC.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;
use std::{io, mem, thread};

use rustix::fs::{Mode, OFlags, openat};
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, Timespec, clock_settime};

use crate::mounts::mount_nowhere;

const HOST_TIME: &str = "bus/platform/devices/CKRN0001:00/host_time";
const PERIOD: Duration = Duration::from_secs(8);

const SECOND: i128 = 1_000_000_000;
/// A smaller offset is made up for by the rate, so that time does not go back.
const LEAP: i128 = SECOND / 10;
/// adjtimex takes a rate as the microseconds in a hundredth of a second, which it keeps within a
/// tenth, and a remainder in millionths with 16 more bits.
const TICK: i128 = 10_000;
const UNIT_RATE: i128 = 1_000_000 << 16;

pub fn set(nanoseconds: u64) -> io::Result<()> {
    let time = Timespec::try_from(Duration::from_nanos(nanoseconds)).map_err(io::Error::other)?;
    Ok(clock_settime(ClockId::Realtime, time)?)
}

/// One moment, in nanoseconds: by our unsteered clock, and by two of the host's.
#[derive(Clone, Copy)]
struct Sample {
    raw: i128,
    host_monotonic: i128,
    host_real: i128,
}

impl Sample {
    fn read(file: &File) -> Option<Self> {
        let mut line = [0; 64];
        let length = file.read_at(&mut line, 0).ok()?;
        let mut numbers = str::from_utf8(&line[..length]).ok()?.split_whitespace();
        let mut next = || numbers.next()?.parse::<i64>().ok().map(i128::from);
        Some(Self {
            raw: next()?,
            host_monotonic: next()?,
            host_real: next()?,
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Correction {
    leap: i128,
    /// In parts of [`UNIT_RATE`].
    rate: i128,
}

impl Correction {
    /// It closes the offset by the next look. `raw` and `real` are our clocks now.
    fn new(earlier: Sample, later: Sample, raw: i128, real: i128) -> Option<Self> {
        let host_rate = ((later.host_monotonic - earlier.host_monotonic) * UNIT_RATE)
            .checked_div(later.raw - earlier.raw)?
            .clamp(0, 2 * UNIT_RATE);
        let offset = later.host_real + (raw - later.raw) * host_rate / UNIT_RATE - real;
        let leap = if offset.abs() > LEAP { offset } else { 0 };
        let rate = host_rate + (offset - leap) * UNIT_RATE / PERIOD.as_nanos().cast_signed();
        Some(Self {
            leap,
            rate: rate.clamp(UNIT_RATE * 9 / 10, UNIT_RATE * 11 / 10),
        })
    }

    fn apply(&self) -> Option<()> {
        // SAFETY: zeroes are a valid `timex`.
        let mut request: libc::timex = unsafe { mem::zeroed() };
        let tick = self.rate * TICK / UNIT_RATE;
        request.modes = libc::ADJ_TICK | libc::ADJ_FREQUENCY;
        request.tick = tick.try_into().ok()?;
        request.freq = (self.rate - tick * UNIT_RATE / TICK).try_into().ok()?;
        if self.leap != 0 {
            request.modes |= libc::ADJ_SETOFFSET;
            request.time.tv_sec = self.leap.div_euclid(SECOND).try_into().ok()?;
            request.time.tv_usec = (self.leap.rem_euclid(SECOND) / 1000).try_into().ok()?;
        }
        // SAFETY: the kernel reads and writes only `request`.
        (unsafe { libc::adjtimex(&raw mut request) } >= 0).then_some(())
    }
}

/// Before Linux 6.4, rustix's first reading opens a file, for which a quiet guest rings the host.
fn now(clock: ClockId) -> i128 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: it writes only `time`.
    unsafe { libc::clock_gettime(clock as libc::clockid_t, &raw mut time) };
    i128::from(time.tv_sec) * SECOND + i128::from(time.tv_nsec)
}

/// Our raw and real clocks. The quickest try counts, as anything may interrupt one.
fn both_clocks() -> (i128, i128) {
    let [first, second, third] = [(); 3].map(|()| {
        let start = now(ClockId::MonotonicRaw);
        let real = now(ClockId::Realtime);
        let took = now(ClockId::MonotonicRaw) - start;
        (took, start + took / 2, real)
    });
    let (_, raw, real) = first.min(second).min(third);
    (raw, real)
}

pub fn follow_host_in_background() -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let file = File::from(openat(
        mount_nowhere("sysfs")?,
        HOST_TIME,
        flags,
        Mode::empty(),
    )?);
    let follow = move || {
        // CPU 0 does the housekeeping, whichever others are isolated.
        let mut first_cpu = CpuSet::new();
        first_cpu.set(0);
        let _ = sched_setaffinity(None, &first_cpu);
        let mut last = None;
        loop {
            if let Some(sample) = Sample::read(&file)
                && let Some(earlier) = last.replace(sample)
            {
                let (raw, real) = both_clocks();
                Correction::new(earlier, sample, raw, real).and_then(|it| it.apply());
            }
            thread::sleep(PERIOD);
        }
    };
    thread::Builder::new().spawn(follow).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The host runs a thousandth fast, and its last sample is a second old.
    fn correction(behind: i128) -> Correction {
        let at = |seconds: i128| Sample {
            raw: seconds * SECOND,
            host_monotonic: seconds * (SECOND + SECOND / 1000),
            host_real: 5000 * SECOND + seconds * (SECOND + SECOND / 1000),
        };
        Correction::new(at(1), at(9), at(10).raw, at(10).host_real - behind).unwrap()
    }

    #[test]
    fn a_small_offset_changes_the_rate_and_a_large_one_is_leapt() {
        let thousandths = |count| UNIT_RATE + count * UNIT_RATE / 1000;
        for (behind, leap, rate) in [
            (0, 0, thousandths(1)),
            (8_000_000, 0, thousandths(2)),
            (-16_000_000, 0, thousandths(-1)),
            (-3 * SECOND, -3 * SECOND, thousandths(1)),
        ] {
            assert_eq!(correction(behind), Correction { leap, rate });
        }
    }
}
