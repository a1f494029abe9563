//! Both sides of starting a supervisor. It is this program again, in a session of its own, with
//! the order as its stdin and its connection to `cokern run` as its stdout.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use cokern_kernels::Prefix;
use cokern_log::Printable;
use cokern_placement::format_size;
use cokern_progress::{MUCH_RAM, Step};
use cokern_supervisor::{
    Connection, Ending, LONG_GRACE, Name, Order, Process, Registry, Reply, Request, State,
    supervise,
};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::error::{Error, Result, failed, report};
use crate::signals::hold_signals;

pub const VERB: &str = "supervise";
/// A supervisor that keeps a crashed guest's RAM does not exit.
const KEPT_POLL: Duration = Duration::from_secs(1);

/// Hanging up on it, as by dying, ends a guest that is not detached.
pub struct Supervisor {
    child: Child,
    process: Process,
    connection: Connection,
    name: Name,
    memory: u64,
}

impl Supervisor {
    pub fn spawn(prefix: &Prefix, order: &Order) -> Result<Self> {
        let start = || {
            let mut order_file = File::from(memfd_create("order", MemfdFlags::CLOEXEC)?);
            order_file.write_all(&serde_json::to_vec(order)?)?;
            order_file.rewind()?;
            let (connection, far_end) = Connection::pair()?;
            let child = Command::new(prefix.program())
                .args([VERB])
                .stdin(order_file)
                .stdout(far_end)
                .stderr(Stdio::null())
                .spawn()?;
            io::Result::Ok(Self {
                process: Process::with_id(child.id())?,
                child,
                connection,
                name: order.basics().name.clone(),
                memory: order.basics().memory,
            })
        };
        start().map_err(failed("start the supervisor"))
    }

    /// A signal meanwhile ends the guest first, and this process only once everything is back.
    pub fn await_boot(&self) -> Result<(Reply, Option<OwnedFd>)> {
        let signals = hold_signals()?;
        let mut polled = [
            PollFd::new(&signals, PollFlags::IN),
            PollFd::new(&self.connection, PollFlags::IN),
        ];
        let mut step = None;
        loop {
            retry_on_intr(|| poll(&mut polled, None)).map_err(failed("wait for the guest"))?;
            if !polled[0].revents().is_empty() {
                // It may be deep in a launch, and its death gives everything back as well.
                self.process.signal(Signal::KILL);
                self.hang_up();
            }
            match self.receive() {
                (Reply::Zeroing { done, total }, _) if done < total => {
                    let begin = || Step::of_bytes(format!("zeroing RAM for {}", self.name), total);
                    step.get_or_insert_with(begin).set_done(done);
                }
                (Reply::Zeroing { .. }, _) => step = None,
                (Reply::Warning(warning), _) => report(&warning),
                news => return Ok(news),
            }
        }
    }

    fn receive(&self) -> (Reply, Option<OwnedFd>) {
        self.connection
            .receive()
            .unwrap_or((Reply::Ended(Ending::supervisor_died()), None))
    }

    /// The reply may instead be news of the guest's end.
    pub fn ask(&self, request: Request) -> (Reply, Option<OwnedFd>) {
        self.connection.send(&request, None);
        self.receive()
    }

    pub fn ask_to_stop(&self) {
        self.connection.send(&Request::Stop(LONG_GRACE), None);
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn process(&self) -> Process {
        self.process
    }

    pub fn await_end(&self) -> (Reply, Option<OwnedFd>) {
        loop {
            match self.receive() {
                (Reply::Ready, _) => {}
                (Reply::Warning(warning), _) => report(&warning),
                news => return news,
            }
        }
    }

    fn hang_up(&self) {
        let _ = shutdown(&self.connection, Shutdown::Both);
        let registry = Registry::default();
        let is_kept = || registry.is_kept(&self.name);
        while !is_kept() && !self.process.wait(Some(KEPT_POLL)) {}
        // If it was killed, it left its folder. That of a guest that is to stay has no owner.
        if registry
            .get(&self.name)
            .is_ok_and(|record| record.owner.is_some())
        {
            let _ = registry.remove(&self.name, self.process);
        }
    }

    /// Returns once the CPUs and RAM are back, or the RAM is kept.
    pub fn await_exit(mut self) {
        let what = || format!("zeroing {} of RAM", format_size(self.memory));
        let _step = (self.memory >= MUCH_RAM).then(|| Step::new(what()));
        self.hang_up();
        let _ = self.child.try_wait();
    }

    /// The guest, or its launch, has ended before its time. Shows the log of one that crashed.
    pub fn explain_end(self, news: (Reply, Option<OwnedFd>)) -> Error {
        let name = self.name.clone();
        self.await_exit();
        match news {
            (Reply::Ended(ending), log) => {
                if let Some(log) = log.filter(|_| ending.state == State::Crashed) {
                    // A long log begins with a hole.
                    let _ = rustix::fs::seek(&log, rustix::fs::SeekFrom::Data(0));
                    let _ = io::copy(
                        &mut File::from(log),
                        &mut Printable::new(io::stderr().lock()),
                    );
                }
                Error::CutShort(name, ending)
            }
            (Reply::Refused(why), _) => Error::Launch(why),
            (other, _) => Error::Launch(format!("the supervisor said {other:?} out of turn")),
        }
    }
}

pub fn become_supervisor() -> Result<u8> {
    let prepare = || {
        rustix::process::setsid()?;
        // Nothing of the caller's may be kept busy: not its folder, nor a pipe that it waits on.
        std::env::set_current_dir("/")?;
        // SAFETY: nothing in this process has opened a descriptor yet.
        unsafe { libc::close_range(3, u32::MAX, 0) };
        // `cokern up` holds some back.
        // SAFETY: zeroes are the empty set, and the old mask is not asked for.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut())
        };
        // Each queue of each device takes two descriptors.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        )?;
        let order: Order = serde_json::from_reader(io::stdin().lock())?;
        io::Result::Ok((order, io::stdout().as_fd().try_clone_to_owned()?))
    };
    let (order, owner) = prepare().map_err(failed(
        "start as a supervisor, which is for `cokern run` to do",
    ))?;
    supervise(order, owner.into());
    Ok(0)
}
