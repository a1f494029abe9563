//! Starts a command as `docker run` would: environment, directory, and pipes or a terminal.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::OnceLock;

use cokern_protocol::frame::MAX_DATA;
use cokern_protocol::{Command, DEFAULT_PATH, WindowSize};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::children::{Child, set_blocked_signals};
use crate::user::{self, User};

/// What `select` can handle. A command may raise its limit to the agent's.
const USUAL_OPEN_FILES: u64 = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {0:?}: {1}")]
    Program(OsString, #[source] io::Error),
    #[error("cannot start in {0:?}: {1}; name a directory that exists there")]
    Directory(PathBuf, #[source] io::Error),
    #[error("cannot set up the command's input and output: {0}")]
    Streams(#[from] io::Error),
    #[error(transparent)]
    User(#[from] user::Unknown),
}

impl Error {
    pub fn status(&self) -> u8 {
        match self {
            Self::Program(_, cause) => match Errno::from_io_error(cause) {
                Some(Errno::NOENT) => 127,
                Some(Errno::NOMEM | Errno::AGAIN | Errno::MFILE | Errno::NFILE) | None => 125,
                Some(_) => 126,
            },
            Self::Directory(..) | Self::Streams(_) | Self::User(_) => 125,
        }
    }
}

/// The agent's ends of a command's streams. None of them blocks.
#[derive(Default)]
pub struct Streams {
    pub stdin: Option<File>,
    pub stdout: Option<File>,
    pub stderr: Option<File>,
    /// The command's own end of its terminal. Held open, it keeps ours usable whatever the command
    /// closes and reopens.
    pub terminal: Option<OwnedFd>,
}

pub type Variables = Vec<(OsString, OsString)>;

struct Defaults {
    env: Variables,
    dir: PathBuf,
    user: Option<String>,
}

static DEFAULTS: OnceLock<Defaults> = OnceLock::new();

/// What every later command inherits.
pub fn set_defaults(env: Variables, dir: PathBuf, user: Option<String>) {
    // A command that needs the directory reports a failure here.
    let _ = std::fs::create_dir_all(&dir);
    DEFAULTS.get_or_init(|| Defaults { env, dir, user });
}

pub fn start(command: &Command) -> Result<(Child, Streams), Error> {
    let mut process = prepare(command)?;
    let streams = match command.terminal {
        Some(size) => open_terminal(&mut process, size)?,
        None => open_pipes(&mut process, command.stdin)?,
    };
    Ok((spawn(process)?, streams))
}

/// Starts a shell on a terminal that already exists.
pub fn start_shell(terminal: &OwnedFd) -> Result<Child, Error> {
    let mut process = prepare(&Command {
        terminal: Some(WindowSize::default()),
        user: Some("0:0".into()),
        ..Command::default()
    })?;
    connect_terminal(&mut process, terminal)?;
    spawn(process)
}

pub fn resize(terminal: &OwnedFd, size: WindowSize) -> io::Result<()> {
    Ok(tcsetwinsize(
        terminal,
        Winsize {
            ws_row: size.rows,
            ws_col: size.columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )?)
}

fn spawn(process: process::Command) -> Result<Child, Error> {
    let program = process.get_program().to_owned();
    Child::spawn(process).map_err(|cause| Error::Program(program, cause))
}

fn shell() -> &'static OsStr {
    let has_bash = DEFAULT_PATH
        .split(':')
        .any(|directory| Path::new(directory).join("bash").is_file());
    OsStr::new(if has_bash { "bash" } else { "sh" })
}

fn prepare(command: &Command) -> Result<process::Command, Error> {
    let defaults = DEFAULTS.get_or_init(|| Defaults {
        env: Vec::new(),
        dir: "/".into(),
        user: None,
    });
    // Checked here because a failed spawn does not say whether the program or this was missing.
    let directory = command.dir.as_deref().unwrap_or(&defaults.dir);
    rustix::fs::open(
        directory,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )
    .map_err(|errno| Error::Directory(directory.to_owned(), errno.into()))?;

    let user = command.user.as_ref().or(defaults.user.as_ref());
    let user = user.map(|wanted| User::find(wanted)).transpose()?;
    let home = user.as_ref().filter(|user| !user.uid.is_root());

    let mut process = process::Command::new(
        command
            .args
            .first()
            .map_or_else(|| shell(), OsString::as_os_str),
    );
    process
        .args(command.args.iter().skip(1))
        .current_dir(directory)
        .env_clear()
        .env("PATH", DEFAULT_PATH)
        .env("HOME", home.map_or("/root", |user| &user.home))
        .env(
            "HOSTNAME",
            OsStr::from_bytes(rustix::system::uname().nodename().to_bytes()),
        )
        .envs(command.terminal.map(|_| ("TERM", "xterm")))
        .envs(defaults.env.iter().chain(&command.env).cloned());
    let has_terminal = command.terminal.is_some();
    let is_beside_init = !rustix::process::getpid().is_init();
    let detach = move || {
        set_blocked_signals(&[]);
        lower_file_limit()?;
        if is_beside_init {
            set_oom_score(b"0");
        }
        rustix::process::setsid()?;
        if has_terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        user.as_ref().map_or(Ok(()), User::assume)
    };
    // SAFETY: `detach` makes only system calls: it neither allocates nor locks.
    unsafe { process.pre_exec(detach) };
    Ok(process)
}

/// The OOM killer passes over an agent that is process 1 anyway. An initramfs may have no /proc.
pub fn set_oom_score(score: &[u8]) {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    let _ = rustix::fs::open(c"/proc/self/oom_score_adj", flags, Mode::empty())
        .and_then(|file| rustix::io::write(file, score));
}

pub fn lower_file_limit() -> io::Result<()> {
    let usual = Rlimit {
        current: Some(USUAL_OPEN_FILES),
        ..getrlimit(Resource::Nofile)
    };
    Ok(setrlimit(Resource::Nofile, usual)?)
}

fn open_pipes(process: &mut process::Command, with_stdin: bool) -> io::Result<Streams> {
    let mut streams = Streams::default();
    process.stdin(Stdio::null());
    if with_stdin {
        let (theirs, ours) = io::pipe()?;
        process.stdin(theirs);
        streams.stdin = Some(our_end(ours.into())?);
    }
    let (stdout, theirs) = io::pipe()?;
    process.stdout(theirs);
    streams.stdout = Some(our_end(stdout.into())?);
    let (stderr, theirs) = io::pipe()?;
    process.stderr(theirs);
    streams.stderr = Some(our_end(stderr.into())?);
    Ok(streams)
}

fn our_end(pipe: OwnedFd) -> io::Result<File> {
    rustix::pipe::fcntl_setpipe_size(&pipe, MAX_DATA)?;
    ioctl_fionbio(&pipe, true)?;
    Ok(pipe.into())
}

fn open_terminal(process: &mut process::Command, size: WindowSize) -> io::Result<Streams> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = File::from(openpt(flags)?);
    unlockpt(&ours)?;
    ioctl_fionbio(&ours, true)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    resize(&theirs, size)?;
    connect_terminal(process, &theirs)?;
    Ok(Streams {
        stdin: Some(ours.try_clone()?),
        stdout: Some(ours),
        stderr: None,
        terminal: Some(theirs),
    })
}

pub fn connect_terminal(process: &mut process::Command, terminal: &OwnedFd) -> io::Result<()> {
    process
        .stdin(terminal.try_clone()?)
        .stdout(terminal.try_clone()?)
        .stderr(terminal.try_clone()?);
    Ok(())
}
