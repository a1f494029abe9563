//! Follows a guest kernel's messages from outside, from its first one until after its death.

use crate::{
    Ram, Record,
    record::printable_text,
    ring::{Entry, State},
    search::{Found, Layout},
};
use std::{mem, ops::Range};

/// The most records that one read looks at: all that `log_buf_len=4M` holds. Older ones are lost.
const MAX_RECORDS: u64 = 1 << 17;

/// One read stops after this much text, and leaves the rest for the next.
const MAX_TEXT: usize = 16 << 20;

/// A reader of the printk ring in a guest's RAM. It needs no help from the guest, and no content
/// of that RAM can make it panic or do unbounded work.
pub struct KernelLog {
    layout: Layout,
    found: Option<Found>,
    cursor: Cursor,
}

impl KernelLog {
    /// `image` holds at least the kernel's variables, and `ram` is all of the guest's RAM.
    pub fn new(image: Range<u64>, ram: Vec<Range<u64>>) -> Self {
        Self {
            layout: Layout { image, ram },
            found: None,
            cursor: Cursor::default(),
        }
    }

    /// Looks for the ring, which shows once it holds a message, and for the larger one that may
    /// replace it. It scans the image only while it must. Returns [`is_found`](Self::is_found).
    pub fn search(&mut self, ram: &impl Ram) -> bool {
        if self.found.as_ref().is_none_or(Found::may_be_stale) {
            self.found = self.layout.scan(ram).or(self.found.take());
        }
        self.is_found()
    }

    pub fn is_found(&self) -> bool {
        self.found.is_some()
    }

    /// The messages since the last call. `finished` says that the kernel will write no more.
    ///
    /// A line that the kernel may still add to is held back until it ends, or two calls see it
    /// unchanged. If it then grows, the rest comes as a record of its own.
    pub fn read_new(&mut self, ram: &impl Ram, finished: bool) -> Vec<Record> {
        let Some(found) = &mut self.found else {
            return Vec::new();
        };
        if let Some(successor) = self.layout.follow(ram, found) {
            *found = successor;
        }
        let Some(seqs) = found.ring.seqs(ram) else {
            return Vec::new();
        };
        let cursor = &mut self.cursor;
        cursor.lose_until(seqs.start.max(seqs.end.saturating_sub(MAX_RECORDS)));
        let mut batch = Batch::default();
        while cursor.seq < seqs.end && batch.text_length < MAX_TEXT {
            match found.ring.read(ram, cursor.seq, finished) {
                (None | Some(State::Reserved), _) if !finished => break,
                (Some(State::Committed), Some(entry)) if !finished => {
                    if cursor.seen == entry.text {
                        cursor.show(&entry, &mut batch);
                    }
                    cursor.seen = entry.text;
                    break;
                }
                (_, Some(entry)) => {
                    cursor.show(&entry, &mut batch);
                    cursor.move_to(cursor.seq + 1);
                }
                (_, None) => cursor.lose_until(cursor.seq + 1),
            }
        }
        if finished {
            cursor.report_loss(&mut batch);
        }
        batch.records
    }
}

#[derive(Default)]
struct Batch {
    records: Vec<Record>,
    text_length: usize,
}

/// How far the log has been shown.
#[derive(Default)]
struct Cursor {
    seq: u64,
    /// The text of record `seq` at the last read, while it is unfinished.
    seen: Vec<u8>,
    /// As much of record `seq` as has been shown.
    shown: Option<Vec<u8>>,
    /// How many records just before `seq` were lost and are not yet reported.
    lost: u64,
    nanoseconds: u64,
}

impl Cursor {
    fn move_to(&mut self, seq: u64) {
        self.seq = seq;
        self.seen.clear();
        self.shown = None;
    }

    fn lose_until(&mut self, seq: u64) {
        if seq > self.seq {
            self.lost += seq - self.seq - u64::from(self.shown.is_some());
            self.move_to(seq);
        }
    }

    fn report_loss(&mut self, batch: &mut Batch) {
        let lost = mem::take(&mut self.lost);
        if lost > 0 {
            batch
                .records
                .push(Record::lost(self.seq - lost, lost, self.nanoseconds));
        }
    }

    fn show(&mut self, entry: &Entry, batch: &mut Batch) {
        self.nanoseconds = entry.nanoseconds;
        self.report_loss(batch);
        let shown = self.shown.replace(entry.text.clone());
        let rest = shown.and_then(|shown| entry.text.strip_prefix(&shown[..]));
        if rest.is_none_or(|rest| !rest.is_empty()) {
            let text = printable_text(rest.unwrap_or(&entry.text));
            batch.text_length += text.len();
            let Entry {
                nanoseconds, level, ..
            } = *entry;
            batch.records.push(Record {
                seq: self.seq,
                nanoseconds,
                level,
                text,
            });
        }
    }
}

#[cfg(test)]
mod tests;
