//! A qcow2 image and the files beneath it, on qemu-storage-daemon.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use cokern_block::SECTOR_SIZE;
use cokern_devices::backend::{Farewell, Process};
use cokern_devices::launch::{Launch, connected_listener};
use cokern_devices::vhost_user::VhostUser;
use cokern_devices::{Device, DeviceError};
use rustix::process::Signal;

use crate::claim::Claim;
use crate::description::Shape;
use crate::error::Problem;
use crate::header::Header;
use crate::qemu::{self, Qemu};

/// Of backing files.
pub const MAX_CHAIN: usize = 200;

/// One image of a backing chain.
pub struct Layer {
    pub claim: Claim,
    /// `None` for a raw image, which ends the chain.
    pub header: Option<Header>,
    pub data_file: Option<Claim>,
}

/// A file that an image names: what it is called, and the verb of qemu-img that renames it.
struct Part(&'static str, &'static str);

const BACKING_FILE: Part = Part("backing file", "rebase -u");
const DATA_FILE: Part = Part("data file", "amend");

impl Part {
    fn explain(&self, path: &Path, problem: Problem) -> Problem {
        match problem {
            Problem::Missing => Problem::MissingPart(self.0, path.into(), self.1),
            other => Problem::Part(self.0, path.into(), other.into()),
        }
    }
}

/// The guest gets to write it, so an image from elsewhere must not name just any file.
fn take_data_file(path: &Path, image: &Claim) -> Result<Claim, Problem> {
    let folder = image.path.with_file_name(".").canonicalize()?;
    match path.canonicalize() {
        Ok(real) if !real.starts_with(folder) || !real.is_file() => Err(Problem::Elsewhere),
        _ => Claim::take(path, image.read_only),
    }
}

impl Layer {
    fn qcow2(claim: Claim, qemu: &Qemu) -> Result<Self, Problem> {
        let header = Header::read(&claim)?;
        let data_file = header.data_file.as_ref().map(|name| {
            let path = claim.path.with_file_name(name);
            take_data_file(&path, &claim).map_err(|problem| DATA_FILE.explain(&path, problem))
        });
        let layer = Self {
            data_file: data_file.transpose()?,
            header: Some(header),
            claim,
        };
        qemu.check(&layer)?;
        Ok(layer)
    }

    fn raw(claim: Claim) -> Self {
        Self {
            claim,
            header: None,
            data_file: None,
        }
    }
}

pub struct Qcow2 {
    /// From the top down.
    layers: Vec<Layer>,
    shape: Shape,
    qemu: Qemu,
}

/// The layer beneath the last of `above`, if it has one.
fn open_backing(above: &[Layer], qemu: &Qemu) -> Result<Option<Layer>, Problem> {
    let Some(Layer {
        claim,
        header:
            Some(Header {
                backing_file: Some(name),
                backing_format,
                ..
            }),
        ..
    }) = above.last()
    else {
        return Ok(None);
    };
    let path = claim.path.with_file_name(name);
    if above.len() > MAX_CHAIN || above.iter().any(|layer| layer.claim.is_at(&path)) {
        return Err(Problem::Chain);
    }
    let take = || Claim::take(&path, true);
    let layer = match backing_format.as_deref() {
        Some("qcow2") => take().and_then(|claim| Layer::qcow2(claim, qemu)),
        Some("raw" | "file" | "host_device") => take().map(Layer::raw),
        Some(other) => return Err(Problem::BackingFormat(other.into())),
        None => return Err(Problem::NoBackingFormat(path)),
    };
    let layer = layer.map_err(|problem| BACKING_FILE.explain(&path, problem))?;
    Ok(Some(layer))
}

impl Qcow2 {
    pub fn open(claim: Claim) -> Result<Self, Problem> {
        let qemu = Qemu::find()?;
        let top = Layer::qcow2(claim, &qemu)?;
        let shape = Shape {
            capacity: top.header.as_ref().map_or(0, |header| header.size),
            block_size: SECTOR_SIZE,
            max_range_sectors: qemu::MAX_RANGE_SECTORS,
            read_only: top.claim.read_only,
        };
        let mut layers = vec![top];
        while let Some(layer) =
            open_backing(&layers, &qemu).map_err(|problem| match &layers[..] {
                [_, .., last] => BACKING_FILE.explain(&last.claim.path, problem),
                _ => problem,
            })?
        {
            layers.push(layer);
        }
        Ok(Self {
            layers,
            shape,
            qemu,
        })
    }

    pub fn into_device(
        self,
        socket: PathBuf,
        queue_count: u16,
    ) -> Result<Box<dyn Device>, DeviceError> {
        let description = self.shape.describe(queue_count);
        let daemon = Daemon {
            image: self,
            socket,
            queue_count,
        };
        let device = VhostUser::spawn(daemon, description, Some(qemu::BAD_RING_MESSAGE))?;
        Ok(Box::new(device))
    }
}

struct Daemon {
    image: Qcow2,
    socket: PathBuf,
    queue_count: u16,
}

impl Launch for Daemon {
    fn spawn(&self) -> Result<(Process, UnixStream), DeviceError> {
        let Qcow2 { layers, qemu, .. } = &self.image;
        let (listener, connection) = connected_listener(&self.socket)?;
        let (mut command, files) = qemu.daemon(layers, &listener, self.queue_count)?;
        command.stdin(Stdio::null());
        let inherited = (files.iter().map(AsRawFd::as_raw_fd)).chain([listener.as_raw_fd()]);
        let mut process = Process::spawn(command, inherited.collect())?;
        // It keeps tables in its memory, and a guest may end without a last flush.
        if !layers[0].claim.read_only {
            process.set_farewell(Farewell {
                signal: Signal::INT,
                complaint: qemu::UNSAVED_MESSAGE,
            });
        }
        Ok((process, connection))
    }
}
