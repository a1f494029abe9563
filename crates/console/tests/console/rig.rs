//! Runs the back end, and plays both its front end and the guest's driver.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::{
    fs::{self, File},
    io::{Read, Write},
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::{
            fs::FileExt,
            net::{UnixListener, UnixStream},
        },
    },
    process::{Child, Command, Stdio},
    time::Duration,
};
use vhost::{
    VhostBackend, VhostUserMemoryRegionInfo, VringConfigData,
    vhost_user::{Frontend, VhostUserFrontend, message::VhostUserHeaderFlag},
};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EventFd};

pub const RECEIVE: usize = 0;
pub const TRANSMIT: usize = 1;
pub const NEXT: u16 = 1;
pub const WRITE: u16 = 2;
pub const QUEUE_SIZE: u16 = 8;
pub const BUFFER: u64 = 0x10_0000;

/// The region is larger than its file, so that touching the rest faults as a hole does.
pub const HOLE: u64 = 4 << 20;
pub const REGION_SIZE: u64 = 1 << 36;

const AVAILABLE: u64 = 0x400;
const USED: u64 = 0x800;
const PATIENCE: Duration = Duration::from_secs(30);

fn table(queue: usize) -> u64 {
    0x1000 * (queue as u64 + 1)
}

pub struct Rig {
    pub child: Child,
    folder: tempfile::TempDir,
    front_end: Option<Frontend>,
    ram: File,
    kicks: [EventFd; 2],
    calls: [EventFd; 2],
    offered: [u16; 2],
}

impl Rig {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let listen = |name| OwnedFd::from(UnixListener::bind(folder.path().join(name)).unwrap());
        let (front_end, clients) = (listen("front-end"), listen("clients"));
        let connection = Frontend::connect(folder.path().join("front-end"), 2).unwrap();
        // The sockets travel as stdout and stderr, so that no other test's child inherits them.
        let child = Command::new("sh")
            .args([
                "-c",
                r#"exec "$0" --fd 3 --clients 4 --log log 3>&1 4>&2 >stdout 2>stderr"#,
            ])
            .arg(env!("CARGO_BIN_EXE_cokern-console"))
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(front_end)
            .stderr(clients)
            .spawn()
            .unwrap();
        let events = || [(); 2].map(|()| EventFd::new(EFD_CLOEXEC).unwrap());
        let ram = tempfile::tempfile().unwrap();
        ram.set_len(HOLE).unwrap();
        let mut rig = Self {
            child,
            folder,
            front_end: None,
            ram,
            kicks: events(),
            calls: events(),
            offered: [0; 2],
        };
        rig.negotiate(connection).unwrap();
        rig
    }

    fn negotiate(&mut self, mut front_end: Frontend) -> vhost::Result<()> {
        front_end.set_owner()?;
        front_end.set_features(front_end.get_features()?)?;
        let protocol = front_end.get_protocol_features()?;
        front_end.set_protocol_features(protocol)?;
        front_end.set_hdr_flags(VhostUserHeaderFlag::NEED_REPLY);
        front_end.set_mem_table(&[VhostUserMemoryRegionInfo {
            memory_size: REGION_SIZE,
            mmap_handle: self.ram.as_raw_fd(),
            ..Default::default()
        }])?;
        for queue in [RECEIVE, TRANSMIT] {
            let addresses = VringConfigData {
                queue_max_size: QUEUE_SIZE,
                queue_size: QUEUE_SIZE,
                desc_table_addr: table(queue),
                avail_ring_addr: table(queue) + AVAILABLE,
                used_ring_addr: table(queue) + USED,
                ..Default::default()
            };
            front_end.set_vring_num(queue, QUEUE_SIZE)?;
            front_end.set_vring_addr(queue, &addresses)?;
            front_end.set_vring_call(queue, &self.calls[queue])?;
            front_end.set_vring_kick(queue, &self.kicks[queue])?;
            front_end.set_vring_enable(queue, true)?;
        }
        self.front_end = Some(front_end);
        Ok(())
    }

    pub fn describe(
        &self,
        queue: usize,
        index: u64,
        (address, length, flags, next): (u64, u32, u16, u16),
    ) {
        let fields = [
            &address.to_le_bytes()[..],
            &length.to_le_bytes(),
            &flags.to_le_bytes(),
            &next.to_le_bytes(),
        ];
        self.ram
            .write_all_at(&fields.concat(), table(queue) + 16 * index)
            .unwrap();
    }

    /// Offers the chain at `head`, moves the ring's index on by `step`, and kicks.
    pub fn offer(&mut self, queue: usize, head: u16, step: u16) {
        let ring = table(queue) + AVAILABLE;
        let slot = u64::from(self.offered[queue] % QUEUE_SIZE);
        self.ram
            .write_all_at(&head.to_le_bytes(), ring + 4 + 2 * slot)
            .unwrap();
        self.offered[queue] += step;
        self.ram
            .write_all_at(&self.offered[queue].to_le_bytes(), ring + 2)
            .unwrap();
        self.kicks[queue].write(1).unwrap();
    }

    /// Offers `length` bytes as a chain of two, and returns the length in the used ring.
    fn exchange(&mut self, queue: usize, length: u32, flags: u16) -> usize {
        self.describe(queue, 0, (BUFFER, 1, flags | NEXT, 1));
        self.describe(queue, 1, (BUFFER + 1, length - 1, flags, 0));
        let slot = u64::from(self.offered[queue] % QUEUE_SIZE);
        self.offer(queue, 0, 1);
        // SAFETY: `self` keeps the eventfd open for the whole of this call.
        let call = unsafe { BorrowedFd::borrow_raw(self.calls[queue].as_raw_fd()) };
        let patience = Timespec::try_from(PATIENCE).unwrap();
        assert_eq!(
            poll(&mut [PollFd::new(&call, PollFlags::IN)], Some(&patience)),
            Ok(1)
        );
        self.calls[queue].read().unwrap();
        let mut used = [0; 4];
        self.ram
            .read_exact_at(&mut used, table(queue) + USED + 8 + 8 * slot)
            .unwrap();
        u32::from_le_bytes(used) as usize
    }

    pub fn guest_prints(&mut self, bytes: &[u8]) {
        self.ram.write_all_at(bytes, BUFFER).unwrap();
        self.exchange(TRANSMIT, bytes.len().try_into().unwrap(), 0);
    }

    pub fn guest_reads(&mut self) -> Vec<u8> {
        let mut bytes = vec![0; self.exchange(RECEIVE, 4096, WRITE)];
        self.ram.read_exact_at(&mut bytes, BUFFER).unwrap();
        bytes
    }

    pub fn connect(&self) -> UnixStream {
        let client = UnixStream::connect(self.folder.path().join("clients")).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client
    }

    /// A client that the back end is known to have accepted.
    pub fn attach(&mut self) -> UnixStream {
        let mut client = self.connect();
        client.write_all(b"hello").unwrap();
        assert_eq!(self.guest_reads(), b"hello");
        client
    }

    pub fn disconnect(&mut self) {
        self.front_end = None;
    }

    /// Waits for the back end to exit, which closes a client's socket.
    pub fn exit_code(&mut self, mut client: UnixStream) -> Option<i32> {
        client.read_to_end(&mut Vec::new()).unwrap();
        self.child.wait().unwrap().code()
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
