//! Takes the kernel proper out of a bzImage: an ELF file, and after it the tables for KASLR.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use cokern_progress::Step;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::cache::{Cache, Key};
use crate::{Kernel, Result, files};

/// How each kind of stream starts, what unpacks it, and how many bytes the kernel's build adds.
const UNPACKERS: [(&[u8], &str, usize); 3] = [
    (b"\xfd7zXZ", "xz", 4),
    (b"\x28\xb5\x2f\xfd", "zstd", 4),
    (b"\x1f\x8b", "gzip", 0),
];
const KIND: &str = "unpacked";
/// Each is tens of MiB, and each build of a tree makes another.
const MOST_KEPT: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot unpack the kernel {0:?} with {1}: {2:?}; copy or build it again, or make room for it"
)]
pub struct Error(PathBuf, &'static str, String);

/// Why no entry was made.
enum Failure {
    NoUnpacker,
    Other(crate::Error),
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Self::Other(error)
    }
}

impl Kernel {
    /// False if nothing that is installed can unpack it. The bzImage can always do that itself.
    pub fn unpack_into(&self, output: &File) -> Result<bool> {
        let image = self.read_image()?;
        let start = image.payload.start + u64::from(image.header.payload_offset);
        let read = || {
            let (mut file, mut packed) = (files::open_regular(&self.image)?, Vec::new());
            file.seek(SeekFrom::Start(start))?;
            (file.take(image.header.payload_length.into())).read_to_end(&mut packed)?;
            Ok(packed)
        };
        let packed = read().map_err(files::failed("read", &self.image))?;
        let Some((_, program, added)) =
            (UNPACKERS.into_iter()).find(|(magic, ..)| packed.starts_with(magic))
        else {
            return Ok(false);
        };
        let complaint = match run(
            program,
            &packed[..packed.len().saturating_sub(added)],
            output,
        ) {
            Ok(done) if done.status.success() => return Ok(true),
            Ok(done) => String::from_utf8_lossy(&done.stderr).trim().to_owned(),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(false),
            Err(cause) => cause.to_string(),
        };
        Err(Error(self.image.clone(), program, complaint).into())
    }

    /// The same, made once and kept in the cache.
    pub fn unpacked(&self, cache: &Cache) -> Result<Option<PathBuf>> {
        let key = Key::default().file(&self.image).text(&self.version);
        let entry = cache.entry(KIND, key, |draft| {
            let _step = Step::new(format!("unpacking Linux {}", self.release));
            cache.keep_newest(KIND, MOST_KEPT - 1);
            let path = draft.join("vmlinux");
            let file = File::create(&path).map_err(files::failed("write", &path));
            let is_done = self.unpack_into(&file.map_err(crate::Error::from)?)?;
            is_done.then_some(()).ok_or(Failure::NoUnpacker)
        });
        match entry {
            Ok(entry) => Ok(Some(entry.join("vmlinux"))),
            Err(Failure::NoUnpacker) => Ok(None),
            Err(Failure::Other(error)) => Err(error),
        }
    }
}

fn run(program: &str, mut packed: &[u8], output: &File) -> io::Result<std::process::Output> {
    let mut input = File::from(memfd_create("cokern-kernel", MemfdFlags::CLOEXEC)?);
    io::copy(&mut packed, &mut input)?;
    input.rewind()?;
    let mut command = Command::new(program);
    command.arg("-dc").stdin(input).stdout(output.try_clone()?);
    command.stderr(Stdio::piped()).output()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;
    use crate::fixtures::{Scratch, assert_refused, bzimage};

    fn kernel(scratch: &Scratch, name: &str, packed: &[u8]) -> Kernel {
        let length = packed.len().try_into().unwrap();
        let mut image = bzimage("6.12.0", |header| {
            (header.payload_offset, header.payload_length) = (16, length);
        });
        image[1024 + 16..][..packed.len()].copy_from_slice(packed);
        let path = scratch.write(name, image);
        Kernel::find(Path::new("/"), Some(path.as_ref()), None).unwrap()
    }

    fn pack(scratch: &Scratch, program: &str, added: usize) -> Vec<u8> {
        let plain = File::open(scratch.write("plain", "the kernel")).unwrap();
        let packed = Command::new(program).stdin(plain).output().unwrap().stdout;
        [packed, vec![10; added]].concat()
    }

    #[test]
    fn each_kind_is_unpacked_and_its_damage_is_named() {
        for (_, program, added) in UNPACKERS {
            let scratch = Scratch::new();
            let packed = pack(&scratch, program, added);
            let path = kernel(&scratch, "whole", &packed).unpacked(&scratch.cache());
            assert_eq!(fs::read(path.unwrap().unwrap()).unwrap(), b"the kernel");
            let cut = kernel(&scratch, "cut", &packed[..packed.len() - 8]);
            assert_refused(cut.unpacked(&scratch.cache()), program);
        }
    }

    #[test]
    fn another_kind_is_left_to_the_image() {
        let scratch = Scratch::new();
        let lz4 = kernel(&scratch, "lz4", b"\x02\x21\x4c\x18 and so on");
        assert_eq!(lz4.unpacked(&scratch.cache()).unwrap(), None);
    }

    #[test]
    fn only_a_few_are_kept() {
        let scratch = Scratch::new();
        let packed = pack(&scratch, "gzip", 0);
        let unpack = |build| kernel(&scratch, &format!("build{build}"), &packed);
        let paths: Vec<_> = (0..MOST_KEPT + 3)
            .map(|build| unpack(build).unpacked(&scratch.cache()).unwrap().unwrap())
            .collect();
        assert_eq!(paths.iter().filter(|it| it.exists()).count(), MOST_KEPT);
        assert!(paths.last().unwrap().exists());
    }
}
