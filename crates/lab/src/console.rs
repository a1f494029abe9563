//! Watches the lab kernel's serial console for trouble.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

use cokern_protocol::FATAL_PREFIX;

const LINES_KEPT: usize = 20;
const LONGEST_LINE: u64 = 4096;

/// How the first line of a warning, an oops or a panic begins.
const TROUBLE: [&str; 16] = [
    "------------[ cut here ]",
    "WARNING: CPU:",
    "WARNING: possible ",
    "WARNING: suspicious ",
    "BUG: ",
    "kernel BUG at ",
    "Oops: ",
    "general protection fault",
    "Kernel panic",
    "PANIC: ",
    "watchdog: BUG: ",
    "NMI watchdog: Watchdog detected ",
    "rcu: INFO: ",
    "INFO: task ",
    "Uhhuh. NMI received",
    FATAL_PREFIX,
];

#[derive(Debug, Default)]
pub struct Log {
    /// The first line that names a problem.
    pub trouble: Option<String>,
    /// The last lines, unless they have been shown.
    pub unshown: VecDeque<String>,
}

/// Reads to the end. From the first sign of trouble on, every line goes to `show` as it arrives.
pub fn watch(console: impl Read, mut show: impl FnMut(&str)) -> Log {
    let mut console = BufReader::new(console);
    let mut log = Log::default();
    let mut bytes = Vec::new();
    while (&mut console)
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut bytes)
        .is_ok_and(|count| count > 0)
    {
        let line = printable(&bytes);
        bytes.clear();
        let message = without_time(&line);
        // A rule opens a warning; the line after it says more.
        let unnamed = log
            .trouble
            .as_ref()
            .is_none_or(|first| first.starts_with(TROUBLE[0]));
        if unnamed && is_trouble(message) {
            log.trouble = Some(message.to_owned());
        }
        log.unshown.push_back(line);
        if log.trouble.is_some() {
            log.unshown.drain(..).for_each(|line| show(&line));
        } else if log.unshown.len() > LINES_KEPT {
            log.unshown.pop_front();
        }
    }
    log
}

fn is_trouble(message: &str) -> bool {
    // Older kernels head an oops with the exception's name, but all count it like this.
    TROUBLE.iter().any(|start| message.starts_with(start)) || message.contains(" [#1] ")
}

fn without_time(line: &str) -> &str {
    line.split_once("] ")
        .filter(|(time, _)| time.contains('[') && time.ends_with(|c: char| c.is_ascii_digit()))
        .map_or(line, |(_, message)| message)
}

pub fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.trim_ascii_end()).replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn watch_text(text: &str) -> (Log, Vec<String>) {
        let mut shown = Vec::new();
        (
            watch(text.as_bytes(), |line| shown.push(line.to_owned())),
            shown,
        )
    }

    #[test]
    fn a_warning_is_named_and_shown_whole() {
        let (log, shown) = watch_text(
            "[    1.0] before\r\n[    2.0] ------------[ cut here ]------------\r\n\
             [    2.1] WARNING: CPU: 0 PID: 1 at a.c:1\r\n[    2.2] Call\x1bTrace:",
        );
        assert_eq!(log.trouble.unwrap(), "WARNING: CPU: 0 PID: 1 at a.c:1");
        assert_eq!(
            (shown.len(), shown[3].as_str()),
            (4, "[    2.2] Call Trace:")
        );
    }

    #[test]
    fn oopses_and_panics_are_trouble() {
        for line in [
            "int3: 0000 [#1] PREEMPT SMP",
            "Kernel panic - not syncing: x",
            "BUG: scheduling while atomic",
        ] {
            assert_eq!(
                watch_text(&format!("[   12.5] {line}\n"))
                    .0
                    .trouble
                    .as_deref(),
                Some(line)
            );
        }
    }

    #[test]
    fn chatter_is_not_trouble() {
        let (log, shown) = watch_text(&"[    0.1] RETBleed: WARNING: no mitigation\n[    9.0] a: loading out-of-tree module taints kernel.\n".repeat(50));
        assert_eq!(
            (log.trouble, shown.len(), log.unshown.len()),
            (None, 0, LINES_KEPT)
        );
    }
}
