//! One message of a kernel.

use crate::printable::escape;
use std::fmt;

const WARNING: u8 = 4;

/// A kernel message. It displays as in dmesg, with no final newline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Repeats only where a line that was shown unfinished goes on.
    pub seq: u64,
    /// The time since the kernel started.
    pub nanoseconds: u64,
    /// From 0, an emergency, to 7, debugging.
    pub level: u8,
    /// Safe for a terminal: its only control character is the newline between lines.
    pub text: String,
}

impl Record {
    /// Stands in for the `count` messages from `seq` on.
    pub(crate) fn lost(seq: u64, count: u64, nanoseconds: u64) -> Self {
        let noun = if count == 1 { "message" } else { "messages" };
        let text = format!("cokern: lost {count} kernel {noun}");
        Self {
            seq,
            nanoseconds,
            level: WARNING,
            text,
        }
    }
}

/// Kernels indent with tabs in every boot, so those become spaces, which read better than escapes.
pub(crate) fn printable_text(bytes: &[u8]) -> String {
    escape(bytes).replace('\t', "    ")
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let microseconds = self.nanoseconds / 1000;
        let (seconds, fraction) = (microseconds / 1_000_000, microseconds % 1_000_000);
        let mut separator = "";
        for line in self.text.split('\n') {
            write!(f, "{separator}[{seconds:5}.{fraction:06}] {line}")?;
            separator = "\n";
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_has_a_prefix_and_no_control_character() {
        let text = printable_text(b"\tone\r\n\x1b[2J\xff");
        let record = Record {
            seq: 0,
            nanoseconds: 12_000_345_999,
            level: 6,
            text,
        };
        assert_eq!(
            record.to_string(),
            "[   12.000345]     one\\x0d\n[   12.000345] \\x1b[2J\\xff"
        );
    }
}
