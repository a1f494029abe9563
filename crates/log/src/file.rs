//! The file that holds a guest's log.
//!
//! Several processes append to it without a lock. It never shrinks or moves: old text is punched
//! out, so an offset always means the same byte, and the last [`LIMIT`] bytes are always whole.

use rustix::fs::{FallocateFlags, fallocate, inotify};
use std::{
    fs::File,
    io::{self, Seek, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::{FileExt, OpenOptionsExt},
    },
    path::Path,
};

/// How much of a log is kept.
pub const LIMIT: u64 = 16 << 20;

/// Old text is punched out each time the file grows past a multiple of this.
const TRIM_STEP: u64 = 256 << 10;

/// Appends to a log.
#[derive(Debug)]
pub struct LogFile(File);

impl LogFile {
    /// Opens the log, creating it for its owner alone if it is missing.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)
            .map(Self)
    }
}

/// The file must be open for appending.
impl From<File> for LogFile {
    fn from(file: File) -> Self {
        Self(file)
    }
}

impl AsFd for LogFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        let end = self.0.stream_position()?;
        let step = end / TRIM_STEP * TRIM_STEP;
        if step > LIMIT && end - step < written as u64 {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fallocate(&self.0, punch, 0, step - LIMIT)?;
        }
        Ok(written)
    }

    /// Formats first, so that another process cannot append in the middle of the text.
    fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(text.to_string().as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads a log as it grows. Its descriptor is readable once the log has been written to, or closed
/// by a writer, since the last [`copy_to`](Self::copy_to).
#[derive(Debug)]
pub struct LogReader {
    file: File,
    changes: OwnedFd,
    position: u64,
}

impl LogReader {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let file = File::open(&path)?;
        let changes =
            inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
        let events = inotify::WatchFlags::MODIFY | inotify::WatchFlags::CLOSE_WRITE;
        inotify::add_watch(&changes, path.as_ref(), events)?;
        Ok(Self {
            file,
            changes,
            position: 0,
        })
    }

    /// Copies what is new and still kept, and returns its length.
    pub fn copy_to(&mut self, output: &mut impl Write) -> io::Result<u64> {
        let mut buffer = vec![0; 64 << 10];
        // Forget the changes before reading, so that a later one wakes the follower again.
        while rustix::io::read(&self.changes, &mut buffer[..]).is_ok() {}
        let end = self.file.metadata()?.len();
        let mut copied = 0;
        while self.position < end {
            let length = self.file.read_at(&mut buffer, self.position)?;
            // Checked after the read, because a writer may punch the text out during it.
            let oldest = self.file.metadata()?.len().saturating_sub(LIMIT);
            if self.position < oldest {
                self.position = oldest;
            } else if length == 0 {
                break;
            } else {
                output.write_all(&buffer[..length])?;
                self.position += length as u64;
                copied += length as u64;
            }
        }
        Ok(copied)
    }
}

impl AsFd for LogReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.changes.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use std::os::unix::fs::MetadataExt;

    fn is_ready(reader: &LogReader) -> bool {
        poll(
            &mut [PollFd::new(reader, PollFlags::IN)],
            Some(&Timespec::default()),
        )
        .unwrap()
            == 1
    }

    fn new_text(reader: &mut LogReader) -> Vec<u8> {
        let mut text = Vec::new();
        assert_eq!(reader.copy_to(&mut text).unwrap(), text.len() as u64);
        text
    }

    #[test]
    fn a_follower_wakes_for_each_writer_and_only_then() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let mut writers = [(); 2].map(|()| LogFile::open(&path).unwrap());
        let mut reader = LogReader::open(&path).unwrap();
        for (number, writer) in writers.iter_mut().enumerate() {
            assert!(!is_ready(&reader));
            writeln!(writer, "{number}").unwrap();
            assert!(is_ready(&reader));
            assert_eq!(new_text(&mut reader), format!("{number}\n").as_bytes());
        }
    }

    #[test]
    fn only_the_end_of_a_long_log_is_kept() {
        let path = tempfile::NamedTempFile::new_in("/dev/shm")
            .unwrap()
            .into_temp_path();
        let mut writers = [(); 2].map(|()| LogFile::open(&path).unwrap());
        let mut all = Vec::new();
        for letter in 1..=250 {
            let text = vec![letter; 100_003];
            writers[usize::from(letter % 2)].write_all(&text).unwrap();
            all.extend(text);
        }
        assert!(path.metadata().unwrap().blocks() * 512 <= LIMIT + TRIM_STEP);
        let kept = new_text(&mut LogReader::open(&path).unwrap());
        assert!(kept.len() as u64 == LIMIT && all.ends_with(&kept));
    }
}
