//! The running lab: QEMU, its file servers, the session and the deadlines.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cokern_protocol::{Command, client};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::console::{self, Log};
use crate::helper::Helper;
use crate::plan::{Plan, Wiring};
use crate::share::Share;

pub const QEMU: &str = "qemu-system-x86_64";

const BOOT_LIMIT: Duration = Duration::from_secs(600);
const POWER_OFF_LIMIT: Duration = Duration::from_secs(120);
/// How long the others get to notice that one part has ended.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start {0}: {1}; `make` builds and installs what the lab needs")]
    Start(&'static str, #[source] io::Error),
    #[error("cannot set up the lab: {0}")]
    SetUp(#[from] io::Error),
    #[error("the lab was stopped after its --timeout of {0:?}")]
    Timeout(Duration),
    #[error("the lab did not {0} within {1:?}, and was stopped")]
    Stuck(&'static str, Duration),
    #[error("the lab ended early: {0} stopped: {1}")]
    Died(&'static str, String),
    #[error("the lab's kernel powered off or reset before the command ended")]
    WentDown,
    #[error("the lab's kernel reported a problem: {0}")]
    Kernel(String),
    #[error(transparent)]
    Session(#[from] client::Error),
}

enum Event {
    Booted,
    SessionEnded(Result<u8, client::Error>),
    QemuEnded(String),
    ServerEnded(String),
}

pub struct Boot {
    pub image: PathBuf,
    /// Booted in place of `image`.
    pub unpacked: Option<File>,
    pub initramfs: File,
    pub tsc_khz: u128,
}

pub struct Machine {
    qemu: Helper,
    _servers: Vec<Helper>,
    console: JoinHandle<Log>,
    events: Receiver<Event>,
}

/// What has been heard so far.
#[derive(Default)]
struct Progress {
    booted: bool,
    session: Option<Result<u8, client::Error>>,
    qemu_said: Option<String>,
    server_said: Option<String>,
}

impl Machine {
    pub fn start(
        plan: &Plan<'_>,
        boot: Boot,
        virtiofsd: &Path,
        shares: &[Share<'_>],
        command: Command,
    ) -> Result<Self, Error> {
        let (report, events) = mpsc::channel();
        let (mut servers, mut sockets, mut inherited) = (Vec::new(), Vec::new(), Vec::new());
        for share in shares {
            let (server, socket) = share
                .serve(virtiofsd, reporter(&report, Event::ServerEnded))
                .map_err(|cause| Error::Start("virtiofsd", cause))?;
            servers.push(server);
            sockets.push((share.tag, socket.as_raw_fd()));
            inherited.push(socket);
        }
        let (console, far_console) = UnixStream::pair()?;
        let (session, far_session) = UnixStream::pair()?;
        let kernel = match &boot.unpacked {
            Some(file) => format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
            None => boot.image,
        };
        let mut qemu = process::Command::new(QEMU);
        qemu.args(plan.arguments(&Wiring {
            kernel: &kernel,
            tsc_khz: boot.tsc_khz,
            initramfs: boot.initramfs.as_raw_fd(),
            console: far_console.as_raw_fd(),
            session: far_session.as_raw_fd(),
            shares: &sockets,
        }));
        inherited.extend(boot.unpacked.map(OwnedFd::from));
        inherited.extend([
            boot.initramfs.into(),
            far_console.into(),
            far_session.into(),
        ]);
        let qemu = Helper::start(qemu, inherited, reporter(&report, Event::QemuEnded))
            .map_err(|cause| Error::Start(QEMU, cause))?;

        let console = thread::Builder::new().spawn(|| console::watch(console, show))?;
        thread::Builder::new().spawn(move || {
            // The agent speaks first. If this fails, so does the session.
            let _ = retry_on_intr(|| poll(&mut [PollFd::new(&session, PollFlags::IN)], None));
            let _ = report.send(Event::Booted);
            let _ = report.send(Event::SessionEnded(client::attach(
                session.into(),
                &command,
            )));
        })?;
        Ok(Self {
            qemu,
            _servers: servers,
            console,
            events,
        })
    }

    /// Waits until the machine has powered off, so that a problem in its last moments counts too.
    pub fn finish(mut self, timeout: Option<Duration>) -> Result<u8, Error> {
        let mut progress = Progress::default();
        let overdue = self.follow(&mut progress, timeout).err();
        let qemu_ended_first = progress.qemu_said.is_some();
        let qemu_status = self.qemu.kill()?;
        // The session puts the terminal back as it ends.
        while progress.session.is_none() && self.hear(&mut progress, Some(Instant::now() + GRACE)) {
        }
        let log = self.console.join().unwrap_or_default();

        let failure = match (log.trouble, overdue, progress.session) {
            (Some(trouble), ..) => Error::Kernel(trouble),
            (_, Some(overdue), _) => overdue,
            _ if qemu_ended_first && !qemu_status.success() => {
                let said = progress.qemu_said.unwrap_or_default();
                Error::Died(
                    "QEMU",
                    if said.is_empty() {
                        qemu_status.to_string()
                    } else {
                        format!("{said} ({qemu_status})")
                    },
                )
            }
            (_, _, Some(Ok(status))) => return Ok(status),
            (_, _, Some(Err(client::Error::ConnectionLost)) | None) => match progress.qemu_said {
                Some(said) if said.contains("terminating on signal") => Error::Died("QEMU", said),
                _ => Error::WentDown,
            },
            (_, _, Some(Err(error))) => return Err(error.into()),
        };
        log.unshown.iter().for_each(|line| show(line));
        Err(failure)
    }

    /// Returns once the session and QEMU have both ended, or with the reason to wait no longer.
    fn follow(&self, progress: &mut Progress, timeout: Option<Duration>) -> Result<(), Error> {
        let started = Instant::now();
        while progress.session.is_none() || progress.qemu_said.is_none() {
            let now = Instant::now();
            let stage = match &*progress {
                // The command's last output may wait for a slow reader.
                Progress {
                    qemu_said: Some(_), ..
                } => None,
                Progress {
                    session: Some(_), ..
                } => Some((
                    now + POWER_OFF_LIMIT,
                    Error::Stuck("power off", POWER_OFF_LIMIT),
                )),
                Progress {
                    server_said: Some(said),
                    ..
                } => Some((now + GRACE, Error::Died("virtiofsd", said.clone()))),
                Progress { booted: false, .. } => {
                    Some((started + BOOT_LIMIT, Error::Stuck("boot", BOOT_LIMIT)))
                }
                _ => None,
            };
            let overall = timeout.map(|timeout| (started + timeout, Error::Timeout(timeout)));
            let (deadline, error) = stage
                .into_iter()
                .chain(overall)
                .min_by_key(|(deadline, _)| *deadline)
                .unzip();
            if !self.hear(progress, deadline) {
                return Err(error.unwrap_or(Error::WentDown));
            }
        }
        Ok(())
    }

    /// Notes the next event. False if none came in time.
    fn hear(&self, progress: &mut Progress, deadline: Option<Instant>) -> bool {
        let patience = deadline.map_or(Duration::MAX, |deadline| {
            deadline.saturating_duration_since(Instant::now())
        });
        match self.events.recv_timeout(patience) {
            Ok(Event::Booted) => progress.booted = true,
            Ok(Event::SessionEnded(result)) => progress.session = Some(result),
            Ok(Event::QemuEnded(said)) => progress.qemu_said = Some(said),
            Ok(Event::ServerEnded(said)) if said.is_empty() => {
                progress.server_said = Some("it gave no reason".into())
            }
            Ok(Event::ServerEnded(said)) => progress.server_said = Some(said),
            Err(_) => return false,
        }
        true
    }
}

fn reporter(report: &Sender<Event>, event: fn(String) -> Event) -> impl FnOnce(String) + use<> {
    let report = report.clone();
    move |said| drop(report.send(event(said)))
}

fn show(line: &str) {
    // The terminal may be in raw mode. If stderr is closed, the status still tells.
    let end = if io::stderr().is_terminal() {
        "\r\n"
    } else {
        "\n"
    };
    let _ = io::stderr().write_all(format!("lab: {line}{end}").as_bytes());
}
