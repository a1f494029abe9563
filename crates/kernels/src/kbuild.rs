//! Builds a module against a kernel's headers, and explains a failure.

use std::io;
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::options::Config;
use crate::{Kernel, Result, files};

/// What an outer make, or a shell set up for another kernel, would slip into this build.
const FOREIGN_VARIABLES: [&str; 6] = [
    "MAKEFLAGS",
    "MAKELEVEL",
    "GNUMAKEFLAGS",
    "KBUILD_OUTPUT",
    "ARCH",
    "CROSS_COMPILE",
];

#[derive(Debug, thiserror::Error)]
#[error("cannot build {module} for kernel {release}: {obstacle}")]
pub struct Error {
    module: &'static str,
    release: String,
    #[source]
    obstacle: Obstacle,
}

#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error(
        "its headers are missing; install linux-headers-{0}, or give the bzImage in its build tree, or pass --modules a folder whose `build` leads to them"
    )]
    NoHeaders(String),
    #[error(
        "the headers in {0:?} are not that kernel's; install its own, or run `make` in its build tree"
    )]
    OtherHeaders(PathBuf),
    #[error("{0:?} has no Module.symvers; run `make modules` there")]
    NoSymbols(PathBuf),
    #[error("kbuild cannot use the path {0:?}; {1} without spaces or punctuation")]
    AwkwardPath(PathBuf, &'static str),
    #[error("cannot run make: {0}; install make and the compiler that built the kernel")]
    NoMake(#[source] io::Error),
    #[error("the build needs {0:?}, which is missing; install it")]
    NoProgram(String),
    #[error(
        "the build failed with {0:?}; read {1:?}, and check that the headers are whole and that the kernel's own compiler is installed"
    )]
    Failed(String, PathBuf),
}

pub struct Kbuild<'a> {
    kernel: &'a Kernel,
    module: &'static str,
    pub headers: &'a Path,
}

impl<'a> Kbuild<'a> {
    pub fn new(kernel: &'a Kernel, module: &'static str) -> Result<Self> {
        let release = &kernel.release;
        let headers = kernel.headers.as_deref().ok_or_else(|| Error {
            module,
            release: release.clone(),
            obstacle: Obstacle::NoHeaders(release.clone()),
        })?;
        Ok(Self {
            kernel,
            module,
            headers,
        })
    }

    /// Builds in `folder`, and returns the module's path. A failure leaves make's output in `log`.
    pub fn run(&self, folder: &Path, log: &Path) -> Result<PathBuf> {
        self.check(folder).map_err(|it| self.error(it))?;
        let output =
            (self.command(folder)?.output()).map_err(|it| self.error(Obstacle::NoMake(it)))?;
        let built = folder.join(self.module);
        if output.status.success() && built.is_file() {
            return Ok(built);
        }
        let printed = [output.stdout, output.stderr].concat();
        files::write(log, &printed)?;
        Err(self.error(diagnose(&String::from_utf8_lossy(&printed), log)))
    }

    /// What can be told without building.
    pub fn check_tools(&self) -> Result<()> {
        self.check(Path::new("/")).map_err(|it| self.error(it))?;
        let compiler = match Config::of(self.kernel)?.has("CC_IS_CLANG") {
            true => "clang",
            false => "gcc",
        };
        match ["make", compiler]
            .into_iter()
            .find(|it| which::which(it).is_err())
        {
            Some(program) => Err(self.error(Obstacle::NoProgram(program.into()))),
            None => Ok(()),
        }
    }

    fn check(&self, folder: &Path) -> std::result::Result<(), Obstacle> {
        let (headers, release) = (self.headers.to_owned(), &self.kernel.release);
        let declared = files::read_text(&headers.join("include/generated/utsrelease.h"))
            .map_err(|_| Obstacle::NoHeaders(release.clone()))?;
        if declared.split('"').nth(1) != Some(release) {
            Err(Obstacle::OtherHeaders(headers))
        } else if !headers.join("Module.symvers").is_file() {
            Err(Obstacle::NoSymbols(headers))
        } else if !suits_kbuild(&headers) {
            Err(Obstacle::AwkwardPath(headers, "move it to one"))
        } else if !suits_kbuild(folder) {
            Err(Obstacle::AwkwardPath(
                folder.to_owned(),
                "set COKERN_CACHE to one",
            ))
        } else {
            Ok(())
        }
    }

    fn command(&self, folder: &Path) -> Result<Command> {
        let jobs = std::thread::available_parallelism().map_or(1, NonZero::get);
        let mut make = Command::new("make");
        make.args(["--silent", &format!("--jobs={jobs}"), "-C"])
            .arg(self.headers)
            .arg(format!("M={}", folder.display()))
            // These reach only the makefiles, so the layouts that the module sees stay the kernel's.
            .args([
                "CONFIG_DEBUG_INFO=",
                "CONFIG_DEBUG_INFO_BTF_MODULES=",
                "modules",
            ])
            .env("LC_ALL", "C");
        for name in FOREIGN_VARIABLES {
            make.env_remove(name);
        }
        let config = Config::of(self.kernel)?;
        if config.has("CC_IS_CLANG") {
            make.arg(if config.has("LD_IS_LLD") {
                "LLVM=1"
            } else {
                "CC=clang"
            });
        }
        Ok(make)
    }

    fn error(&self, obstacle: Obstacle) -> crate::Error {
        crate::Error::Kbuild(Error {
            module: self.module,
            release: self.kernel.release.clone(),
            obstacle,
        })
    }
}

/// kbuild splits paths at spaces and colons, and hands them to a shell unquoted.
fn suits_kbuild(path: &Path) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._+@~-".contains(byte);
    let mut bytes = path.as_os_str().as_bytes().iter();
    path.to_str().is_some() && bytes.all(|byte| is_plain(byte) || !byte.is_ascii())
}

/// The program that a line from dash, bash or make itself says is missing.
fn missing_program(line: &str) -> Option<&str> {
    let from_make = line
        .strip_suffix(": No such file or directory")
        .filter(|_| line.starts_with("make"));
    let start = (line.strip_suffix(": not found"))
        .or_else(|| line.strip_suffix(": command not found"))
        .or(from_make)?;
    start.rsplit(": ").next()
}

fn diagnose(printed: &str, log: &Path) -> Obstacle {
    if let Some(program) = printed.lines().find_map(missing_program) {
        return Obstacle::NoProgram(program.to_owned());
    }
    let first_error = (printed.lines())
        .find(|line| line.to_lowercase().contains("error:"))
        .or_else(|| printed.lines().next());
    Obstacle::Failed(first_error.unwrap_or_default().to_owned(), log.to_owned())
}
