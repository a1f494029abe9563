//! What is known of the command that the guest was started for.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};

use crate::Ending;
use crate::guest_log::GuestLog;

const LONGEST_COMPLAINT: usize = 1024;

#[derive(Default)]
pub struct MainCommand {
    pub started: bool,
    pub status: Option<u8>,
    /// A detached one's, until it ends.
    output: Option<PipeReader>,
    /// How that output begins. If the command never started, this says why.
    complaint: Vec<u8>,
}

impl MainCommand {
    pub fn record_from(&mut self, output: PipeReader) {
        self.output = Some(output);
    }

    /// Readable when there is something for [`Self::copy_output`].
    pub fn output(&self) -> Option<BorrowedFd<'_>> {
        self.output.as_ref().map(AsFd::as_fd)
    }

    /// Returns whether the output has ended.
    pub fn copy_output(&mut self, log: &mut GuestLog) -> io::Result<bool> {
        let mut chunk = [0; 16 << 10];
        let count = self
            .output
            .as_mut()
            .map_or(Ok(0), |pipe| pipe.read(&mut chunk))?;
        log.append(&chunk[..count]);
        self.complaint
            .extend(&chunk[..count.min(LONGEST_COMPLAINT - self.complaint.len())]);
        self.output.take_if(|_| count == 0);
        Ok(count == 0)
    }

    /// `None` unless the command has ended, or has failed to start.
    pub fn ending(&self, asked_to_stop: bool) -> Option<Ending> {
        if !self.started && !self.complaint.is_empty() {
            let complaint = String::from_utf8_lossy(&self.complaint).replace(char::is_control, " ");
            let reason = complaint.trim().trim_start_matches("cokern: ");
            return Some(self.status.map_or_else(
                || Ending::crashed(reason),
                |status| Ending::exited(reason, status),
            ));
        }
        let status = self.status?;
        Some(match asked_to_stop {
            true => Ending::exited("stopped", status),
            false => Ending::exited(
                format_args!("its command exited with status {status}"),
                status,
            ),
        })
    }
}
