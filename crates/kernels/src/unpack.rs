//! Takes the kernel proper out of a bzImage: an ELF file, and after it the tables for KASLR.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use cokern_progress::Step;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use which::which;

use crate::cache::{Cache, Key};
use crate::{Kernel, Result, files};

/// How each kind of stream starts, what unpacks it, and how many bytes the kernel's build adds.
const UNPACKERS: [(&[u8], &str, u32); 3] = [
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

struct Unpacker {
    program: &'static str,
    packed: Take<File>,
    /// The kernel's own unpacker has no more room than this, and the image may be hostile.
    most: u64,
}

impl Unpacker {
    fn run(mut self, output: &File) -> io::Result<std::process::Output> {
        let mut command = Command::new(self.program);
        command.arg("-dc").stdout(output.try_clone()?);
        let mut child = (command.stdin(Stdio::piped()).stderr(Stdio::piped())).spawn()?;
        let (current, maximum) = (Some(self.most), Some(self.most));
        prlimit(
            Some(Pid::from_child(&child)),
            Resource::Fsize,
            Rlimit { current, maximum },
        )?;
        // If it stops reading, its own complaint says why.
        let _ = (child.stdin.take()).map(|mut input| io::copy(&mut self.packed, &mut input));
        child.wait_with_output()
    }
}

impl Kernel {
    /// False if nothing that is installed can unpack it. The bzImage can always do that itself.
    pub fn unpack_into(&self, output: &File) -> Result<bool> {
        let unpacker = self.unpacker()?;
        unpacker.map_or(Ok(false), |it| self.unpack_with(it, output).map(|()| true))
    }

    /// The same, made once and kept in the cache.
    pub fn unpacked(&self, cache: &Cache) -> Result<Option<PathBuf>> {
        let Some(unpacker) = self.unpacker()? else {
            return Ok(None);
        };
        let key = Key::default().file(&self.image).text(&self.version);
        let entry = cache.entry(KIND, key, |draft| {
            let _step = Step::new(format!("unpacking Linux {}", self.release));
            cache.keep_newest(KIND, MOST_KEPT - 1);
            let path = draft.join("vmlinux");
            let file = File::create(&path).map_err(files::failed("write", &path))?;
            self.unpack_with(unpacker, &file)
        })?;
        Ok(Some(entry.join("vmlinux")))
    }

    fn unpacker(&self) -> Result<Option<Unpacker>> {
        let image = self.read_image()?;
        let start = image.payload.start + u64::from(image.header.payload_offset);
        let open = || {
            let (mut file, mut first) = (files::open_regular(&self.image)?, [0; 8]);
            file.read_at(&mut first, start)?;
            file.seek(SeekFrom::Start(start))?;
            Ok((file, first))
        };
        let (file, first) = open().map_err(files::failed("read", &self.image))?;
        let kind = (UNPACKERS.into_iter())
            .find(|(magic, program, _)| first.starts_with(magic) && which(program).is_ok());
        Ok(kind.map(|(_, program, added)| Unpacker {
            program,
            most: image.header.init_size.into(),
            packed: file.take(image.header.payload_length.saturating_sub(added).into()),
        }))
    }

    fn unpack_with(&self, unpacker: Unpacker, output: &File) -> Result<()> {
        let program = unpacker.program;
        let complaint = match unpacker.run(output) {
            Ok(done) if done.status.success() => return Ok(()),
            Ok(done) if done.stderr.is_empty() => done.status.to_string(),
            Ok(done) => String::from_utf8_lossy(&done.stderr).trim().to_owned(),
            Err(cause) => cause.to_string(),
        };
        Err(Error(self.image.clone(), program, complaint).into())
    }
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

    fn pack(scratch: &Scratch, program: &str, added: u32) -> Vec<u8> {
        let plain = File::open(scratch.write("plain", "the kernel")).unwrap();
        let packed = Command::new(program).stdin(plain).output().unwrap().stdout;
        [packed, vec![10; added as usize]].concat()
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
    fn nothing_unpacks_to_more_than_the_image_declares() {
        let scratch = Scratch::new();
        // zstd would only seek past zeros.
        let plain = File::open(scratch.write("plain", vec![1; 8 << 20])).unwrap();
        let packed = Command::new("zstd").stdin(plain).output().unwrap().stdout;
        let bomb = kernel(&scratch, "bomb", &[packed, vec![0; 4]].concat());
        let output = File::create(scratch.write("output", "")).unwrap();
        assert_refused(bomb.unpack_into(&output), "zstd");
        assert_eq!(output.metadata().unwrap().len(), 1 << 20);
    }

    #[test]
    fn another_kind_is_left_to_the_image_and_evicts_nothing() {
        let scratch = Scratch::new();
        let lz4 = kernel(&scratch, "lz4", b"\x02\x21\x4c\x18 and so on");
        let packed = pack(&scratch, "gzip", 0);
        let unpack = |build| kernel(&scratch, &format!("build{build}"), &packed);
        let kept: Vec<_> = (0..MOST_KEPT)
            .map(|build| unpack(build).unpacked(&scratch.cache()).unwrap().unwrap())
            .collect();
        assert_eq!(lz4.unpacked(&scratch.cache()).unwrap(), None);
        assert!(kept.iter().all(|it| it.exists()));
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
