//! Runs `ip`, `nft` and their kind.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;

/// cron and `su` leave these out of PATH.
const SYSTEM_FOLDERS: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("{0} is missing; install {package}", package = package(.0))]
    Missing(&'static str),
    #[error("{0}: {1}")]
    Io(&'static str, #[source] io::Error),
    #[error("{0} said {1:?}")]
    Failed(&'static str, String),
}

fn package(program: &str) -> &'static str {
    match program {
        "ip" | "tc" => "iproute2",
        "nft" => "nftables",
        _ => "iptables",
    }
}

/// Returns its stdout.
pub fn run(program: &'static str, arguments: &[&str]) -> Result<String, ToolError> {
    feed(program, arguments, "")
}

pub fn json<T: DeserializeOwned>(
    program: &'static str,
    arguments: &[&str],
) -> Result<T, ToolError> {
    serde_json::from_str(&run(program, arguments)?)
        .map_err(|cause| ToolError::Io(program, cause.into()))
}

/// The program must read all of `input` before it says much.
pub fn feed(program: &'static str, arguments: &[&str], input: &str) -> Result<String, ToolError> {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    if !path.is_empty() {
        path.push(":");
    }
    path.push(SYSTEM_FOLDERS);
    let talk = || {
        let mut child = Command::new(program)
            .args(arguments)
            .env("PATH", path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        // If it has quit, its status and its complaint tell why.
        let _ = (child.stdin.take().expect("it was piped")).write_all(input.as_bytes());
        child.wait_with_output()
    };
    let output = talk().map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => ToolError::Missing(program),
        _ => ToolError::Io(program, cause),
    })?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let first_line = complaint.lines().find(|line| !line.trim().is_empty());
    Err(ToolError::Failed(
        program,
        first_line.map_or_else(|| output.status.to_string(), Into::into),
    ))
}
