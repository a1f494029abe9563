//! Copies the guest's kernel log from its RAM to the log file, and learns from it why it died.
//!
//! cokern_guest.ko rings for each message. Until it has loaded nothing can, so we look now and then.

use std::fs::File;
use std::io::{PipeWriter, Write};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use cokern_boot::{Layout, SEED_SIZE, Vmlinux};
use cokern_devices::eventfd;
use cokern_log::{KernelLog, LogFile};
use cokern_protocol::FATAL_PREFIX;
use vmm_sys_util::eventfd::EventFd;

const PANIC_PREFIX: &str = "Kernel panic - not syncing";
const UNPACKING_PREFIX: &str = "Initramfs unpacking failed";
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A search scans the whole image, so it is rare while the kernel shows no sign of life.
const SEARCH_INTERVAL: Duration = Duration::from_secs(5);

struct Polling {
    next_look: Instant,
    next_search: Instant,
    /// Until the kernel has erased what is there.
    seed_address: Option<u64>,
}

impl Polling {
    fn search_is_due(&mut self, ram: &File) -> bool {
        let erased = |address: &mut u64| {
            let mut seed = [0; SEED_SIZE];
            ram.read_exact_at(&mut seed, *address).is_ok() && seed == [0; SEED_SIZE]
        };
        let due = self.seed_address.take_if(erased).is_some() || self.next_search <= Instant::now();
        if due {
            self.next_search = Instant::now() + SEARCH_INTERVAL;
        }
        due
    }
}

pub struct GuestLog {
    kernel: KernelLog,
    ram: File,
    doorbell: EventFd,
    file: LogFile,
    /// To whoever is attached to the console. It does not block.
    echo: Option<PipeWriter>,
    polling: Option<Polling>,
    panic_line: Option<String>,
    agent_failure: Option<String>,
    /// Linux boots on with whatever it could unpack.
    pub unpacking_failure: Option<String>,
}

impl GuestLog {
    pub fn new(
        ram: File,
        layout: &Layout,
        vmlinux: Option<&Vmlinux>,
        extents: Vec<Range<u64>>,
        doorbell: EventFd,
        file: LogFile,
        echo: Option<PipeWriter>,
    ) -> Self {
        let polling = Some(Polling {
            next_look: Instant::now() + LOOK_INTERVAL,
            next_search: Instant::now() + SEARCH_INTERVAL,
            seed_address: Some(cokern_boot::seed_address(layout)),
        });
        let data = layout.kernel.start + vmlinux.map_or(0, |it| it.data);
        let kernel = KernelLog::new(data..layout.kernel.end, extents);
        Self {
            kernel,
            ram,
            doorbell,
            file,
            echo,
            polling,
            panic_line: None,
            agent_failure: None,
            unpacking_failure: None,
        }
    }

    /// Readable when there is something for [`Self::answer_doorbell`].
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        eventfd::borrow(&self.doorbell)
    }

    pub fn answer_doorbell(&mut self) {
        // Before the log is read, so that a later ring is not lost.
        let _ = self.doorbell.read();
        self.copy(false);
    }

    /// When [`Self::look`] is due, if ever.
    pub fn next_look(&self) -> Option<Instant> {
        self.polling.as_ref().map(|polling| polling.next_look)
    }

    /// Returns whether the guest has panicked, and has said all that it will.
    pub fn look(&mut self) -> bool {
        let Some(polling) = &mut self.polling else {
            return false;
        };
        if polling.search_is_due(&self.ram) {
            self.kernel.search(&self.ram);
        }
        polling.next_look = Instant::now() + LOOK_INTERVAL;
        self.copy(false) == 0 && self.panic_line.is_some()
    }

    /// The guest rings from now on.
    pub fn stop_polling(&mut self) {
        self.polling = None;
        self.kernel.search(&self.ram);
        self.copy(false);
    }

    /// The guest's CPUs have stopped.
    pub fn finish(&mut self) {
        self.kernel.search(&self.ram);
        self.copy(true);
        if !self.kernel.is_found() {
            self.note("the kernel logged nothing that could be found");
        }
    }

    /// What best explains a panic: the agent's own words, where its exit caused it.
    pub fn cause_of_panic(&self) -> &str {
        self.agent_failure
            .as_ref()
            .or(self.panic_line.as_ref())
            .map_or("Kernel panic", String::as_str)
    }

    /// A full /run loses the log's text, and must not end the guest.
    pub fn append(&mut self, bytes: &[u8]) {
        let _ = self.file.write_all(bytes);
    }

    pub fn note(&mut self, line: &str) {
        self.append(format!("cokern: {line}\n").as_bytes());
    }

    fn copy(&mut self, finished: bool) -> usize {
        let records = self.kernel.read_new(&self.ram, finished);
        let mut text = String::new();
        for record in &records {
            let first_line = || record.text.lines().next().map(str::to_owned);
            if record.text.starts_with(PANIC_PREFIX) {
                self.panic_line = first_line();
            } else if record.text.starts_with(FATAL_PREFIX) {
                self.agent_failure = first_line();
            } else if record.text.starts_with(UNPACKING_PREFIX) {
                self.unpacking_failure = first_line();
            }
            text += &format!("{record}\n");
        }
        if !text.is_empty() {
            self.append(text.as_bytes());
            let _ = (self.echo.as_mut()).map(|echo| echo.write(text.as_bytes()));
        }
        records.len()
    }
}
