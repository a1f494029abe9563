//! What a guest runs from: its root, and perhaps an init or an initramfs of its own.

mod boot;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, os::unix::ffi::OsStrExt};

use cokern_placement::format_size;
use serde::{Deserialize, Serialize};

/// The boot protocol gives an initramfs's size 32 bits.
const LARGEST_INITRD: u64 = 2 << 30;
/// How a newc archive starts, with and without checksums, and then gzip, bzip2, lzma, xz, lzo,
/// lz4 and zstd.
const INITRD_STARTS: [&[u8]; 9] = [
    b"070701",
    b"070702",
    b"\x1f\x8b",
    b"BZ",
    b"\x5d\x00",
    b"\xfd7",
    b"\x89L",
    b"\x02\x21",
    b"\x28\xb5",
];

#[derive(Debug, thiserror::Error)]
pub enum SystemError {
    #[error(
        "cannot use {0:?} as the root: {1}; pass `host`, `disk`, a folder, or an image such as oci:FOLDER:TAG or docker://NAME"
    )]
    Folder(PathBuf, #[source] io::Error),
    #[error(
        "cannot use {0:?} as the root: it is a file; name a folder, or pass it as --disk with --root disk"
    )]
    File(PathBuf),
    #[error("cannot use a disk as the root: the guest has none; add --disk IMAGE")]
    NoDisk,
    #[error(
        "cannot find the root by root={0}: without --initrd, only a name such as /dev/vda2 works; append that"
    )]
    RootName(String),
    #[error("cannot append {0}: without --initrd it would have no effect; use {1}")]
    Unheeded(&'static str, &'static str),
    #[error("cannot hand over to {0:?}: {1}; give --init a program's path within the root")]
    Init(PathBuf, #[source] io::Error),
    #[error(
        "cannot pass {0:?} to the initramfs: a kernel argument takes printable ASCII without spaces or quotes; rename it"
    )]
    InitName(OsString),
    #[error("cannot read the initramfs {0:?}: {1}")]
    Initrd(PathBuf, #[source] io::Error),
    #[error(
        "cannot boot {0:?}: it is no cpio archive in the newc format, plain or compressed; make one with `find . | cpio -o -H newc`"
    )]
    NotInitrd(PathBuf),
    #[error("cannot boot {0:?}: an initramfs can have {most}; put the rest on a --disk", most = format_size(LARGEST_INITRD))]
    HugeInitrd(PathBuf),
    #[error(
        "cannot append rdinit= with --initrd: the guest would run without cokern's module, and could reset the machine; name that program /init"
    )]
    SkipsAgent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Root {
    /// Shared read-only. `/` is the host's own.
    Folder(OsString),
    /// The first disk.
    Disk,
    /// A dry run does not unpack it.
    Image {
        reference: OsString,
        folder: Option<OsString>,
    },
}

/// Paths on the host are absolute.
#[derive(Debug, Serialize, Deserialize)]
pub struct System {
    /// `None` only with an initrd, which then is all that there is.
    pub root: Option<Root>,
    pub init: Option<OsString>,
    pub initrd: Option<OsString>,
}

impl Root {
    /// Any but an image.
    pub fn find(given: PathBuf) -> Result<Self, SystemError> {
        match given.as_os_str().as_bytes() {
            b"host" => Ok(Self::Folder("/".into())),
            b"disk" => Ok(Self::Disk),
            _ if given.is_file() => Err(SystemError::File(given)),
            _ => (given.read_dir().and_then(|_| given.canonicalize()))
                .map(|folder| Self::Folder(folder.into()))
                .map_err(|cause| SystemError::Folder(given, cause)),
        }
    }
}

impl System {
    /// From the values of the options.
    pub fn find(
        root: Option<Root>,
        init: Option<PathBuf>,
        initrd: Option<PathBuf>,
    ) -> Result<Self, SystemError> {
        let root = root.or_else(|| initrd.is_none().then(|| Root::Folder("/".into())));
        let absolute = |path| std::path::absolute(&path).map_err(|e| SystemError::Initrd(path, e));
        Ok(Self {
            root,
            init: init.map(Into::into),
            initrd: initrd.map(absolute).transpose()?.map(Into::into),
        })
    }

    /// Whether the agent gives process 1 up.
    pub fn has_own_init(&self) -> bool {
        self.init.is_some() || self.initrd.is_some()
    }

    pub(crate) fn shared_folder(&self) -> Option<&Path> {
        match &self.root {
            Some(
                Root::Folder(folder)
                | Root::Image {
                    folder: Some(folder),
                    ..
                },
            ) => Some(Path::new(folder)),
            _ => None,
        }
    }

    pub(crate) fn shows_host_files(&self) -> bool {
        self.initrd.is_none() && self.shared_folder() == Some(Path::new("/"))
    }

    pub fn has_root_on_disk(&self) -> bool {
        self.root == Some(Root::Disk)
    }

    pub(crate) fn agent_mounts_disk(&self) -> bool {
        self.initrd.is_none() && self.has_root_on_disk()
    }

    /// With its size.
    pub(crate) fn open_initrd(&self) -> Result<Option<(File, u64)>, SystemError> {
        let Some(path) = self.initrd.as_ref().map(PathBuf::from) else {
            return Ok(None);
        };
        let open = || {
            // A FIFO would keep us waiting.
            let mut options = File::options();
            let file = (options.read(true).custom_flags(libc::O_NONBLOCK)).open(&path)?;
            let mut start = Vec::new();
            (&file).take(6).read_to_end(&mut start)?;
            rustix::fs::seek(&file, rustix::fs::SeekFrom::Start(0))?;
            io::Result::Ok((file.metadata()?.len(), start, file))
        };
        match open() {
            Err(cause) => Err(SystemError::Initrd(path, cause)),
            Ok((size, ..)) if size > LARGEST_INITRD => Err(SystemError::HugeInitrd(path)),
            Ok((size, start, file)) if INITRD_STARTS.iter().any(|it| start.starts_with(it)) => {
                Ok(Some((file, size)))
            }
            Ok(_) => Err(SystemError::NotInitrd(path)),
        }
    }
}

impl fmt::Display for System {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.initrd, &self.root) {
            (Some(initrd), _) => write!(to, "the initramfs {initrd:?}")?,
            (
                None,
                Some(
                    Root::Folder(name)
                    | Root::Image {
                        reference: name, ..
                    },
                ),
            ) => {
                write!(to, "{name:?}, under a throw-away layer")?;
            }
            (None, _) => write!(to, "the first disk")?,
        }
        (self.init.iter()).try_for_each(|init| write!(to, ", run by {init:?}"))
    }
}
