//! The loop of one queue.

use std::convert::Infallible;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use io_uring::{EnterFlags, IoUring, opcode, squeue, types};
use rustix::io::{Errno, ReadWriteFlags, ioctl_fionbio, preadv2, read, write};
use virtio_bindings::virtio_blk::{VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_ID_BYTES};
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;
use vm_memory::{VolatileMemory, VolatileSlice};

use crate::failures::Failures;
use crate::operation::{Operation, Target};
use crate::pinned::Pinned;
use crate::ram::Ram;
use crate::request::{Action, Request, Status};
use crate::ring::Ring;
use crate::{Error, QueueSetup, Setup, Violation, failed};

/// The tag of the poll for a kick. Every other entry has its request's head.
const KICK: u64 = u64::MAX;
/// Of completions.
const BATCH: usize = 128;
/// As an offset: none.
const STREAM: u64 = u64::MAX;

struct Slot<'a> {
    operation: Operation<'a>,
    /// While the request is being served: its status byte, and the size of all that it can write.
    reply: Option<(VolatileSlice<'a>, u32)>,
}

/// io_uring's own threads do not inherit `--backend-cpus`.
fn keep_workers_on_our_cpus(uring: &IoUring) -> std::io::Result<()> {
    // SAFETY: zeroes are an empty set, and each call gets a whole one.
    unsafe {
        let mut cpus: libc::cpu_set_t = std::mem::zeroed();
        let is_pinned = libc::sched_getaffinity(0, size_of_val(&cpus), &raw mut cpus) == 0
            && i64::from(libc::CPU_COUNT(&cpus)) < libc::sysconf(libc::_SC_NPROCESSORS_ONLN);
        match is_pinned {
            true => uring.submitter().register_iowq_aff(&cpus),
            false => Ok(()),
        }
    }
}

pub struct Worker<'a> {
    ring: Ring<'a>,
    uring: IoUring,
    target: Target<'a>,
    failures: &'a Failures<'a>,
    kick: BorrowedFd<'a>,
    call: BorrowedFd<'a>,
    /// One for each head. The kernel may use what is in one, so they are never freed.
    slots: &'a mut [Slot<'a>],
    in_flight: usize,
    is_polling_kick: bool,
}

impl<'a> Worker<'a> {
    /// # Safety
    /// The descriptors of `queue` stay open.
    pub unsafe fn new(
        setup: &'a Setup,
        queue: &QueueSetup,
        ram: &'a Ram,
        failures: &'a Failures<'a>,
    ) -> Result<Self, Error> {
        let has = |feature: u32| setup.features & 1 << feature != 0;
        // SAFETY: as the caller has promised.
        let borrow = |number| unsafe { BorrowedFd::borrow_raw(number) };
        let [file, kick, call] = [queue.image, queue.kick, queue.call].map(borrow);
        ioctl_fionbio(kick, false).map_err(failed("use an eventfd"))?;
        // Room for a step of every request. The poll is only ever queued alone.
        let uring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .build(queue.size.into())
            .map_err(failed("set up io_uring"))?;
        // It fails if a CPU is being lent meanwhile, which a pinned one never is.
        let _ = keep_workers_on_our_cpus(&uring);
        // It is released after the buffers, so whoever waits for the image waits for those too.
        (uring.submitter().register_files(&[queue.image])).map_err(failed("register the image"))?;
        let pinned = Pinned::new(&uring);
        let slot = |_| Slot {
            operation: Operation::new(),
            reply: None,
        };
        // A driver that cannot flush takes each write to be stable.
        let write_flags = if has(VIRTIO_BLK_F_FLUSH) {
            0
        } else {
            libc::RWF_DSYNC
        };
        Ok(Self {
            ring: Ring::new(ram, queue, has(VIRTIO_RING_F_EVENT_IDX))?,
            uring,
            target: Target {
                image: &setup.image,
                file,
                write_flags,
                pinned,
            },
            failures,
            kick,
            call,
            slots: Vec::leak((0..queue.size).map(slot).collect()),
            in_flight: 0,
            is_polling_kick: false,
        })
    }

    pub fn run(mut self) -> Result<Infallible, Error> {
        loop {
            while let Some(head) = self.ring.pop()? {
                self.begin(head)?;
            }
            if self.ring.publish() {
                write(self.call, &1u64.to_ne_bytes()).map_err(failed("call the guest"))?;
            }
            if self.in_flight == 0 {
                // It is cheaper than a wait in io_uring, which Linux would also count as iowait.
                match read(self.kick, &mut [0; 8]) {
                    Ok(_) | Err(Errno::INTR) => continue,
                    Err(errno) => return Err(failed("wait for the guest")(errno)),
                }
            }
            self.enter()?;
            self.reap();
        }
    }

    fn begin(&mut self, head: u16) -> Result<(), Violation> {
        let Slot { operation, reply } = &mut self.slots[usize::from(head)];
        if reply.is_some() {
            return Err(Violation::Reused(head));
        }
        let chain = &mut operation.chain;
        self.ring.read_chain(head, chain)?;
        let room = u32::try_from(chain.writable.len()).map_err(|_| Violation::TooLong)?;
        let status = chain.writable.pop_last_byte().ok_or(Violation::Framing)?;
        *reply = Some((status, room));
        self.in_flight += 1;

        let image = self.target.image;
        match Request::parse(chain, image)? {
            Request::Do(action, range) => {
                (operation.action, operation.range) = (action, range);
                if action == Action::Discard && image.is_device {
                    let outcome = self.target.discard_on_device(&operation.range);
                    self.conclude(head, outcome);
                } else {
                    self.queue_step(head);
                }
            }
            Request::Identify => {
                let mut serial = image.serial.clone().into_bytes();
                serial.resize(VIRTIO_BLK_ID_BYTES as usize, 0);
                chain.writable.copy_from(&serial);
                self.answer(head, Status::Ok);
            }
            Request::Answer(status) => self.answer(head, status),
        }
        Ok(())
    }

    #[inline]
    fn queue_step(&mut self, head: u16) {
        let operation = &mut self.slots[usize::from(head)].operation;
        let entry = operation.next_step(&mut self.target, &self.uring);
        self.queue(&entry.user_data(head.into()));
    }

    #[inline]
    fn queue(&mut self, entry: &squeue::Entry) {
        // SAFETY: it points only to the guest's RAM and into a slot, which is left alone until
        // the completion.
        unsafe { self.uring.submission().push(entry) }.expect("the queue has room for all");
    }

    /// Submits the new steps, which a RAM disk completes at once. If there are none, waits for a
    /// completion or a kick.
    fn enter(&mut self) -> Result<(), Error> {
        let mut count = u32::try_from(self.uring.submission().len()).expect("the queue is short");
        let wait = count == 0;
        if wait && !self.is_polling_kick {
            let kick = types::Fd(self.kick.as_raw_fd());
            let poll = opcode::PollAdd::new(kick, libc::POLLIN as u32);
            self.queue(&poll.build().user_data(KICK));
            (self.is_polling_kick, count) = (true, 1);
        }
        let (submitter, flags) = (self.uring.submitter(), EnterFlags::GETEVENTS.bits());
        // SAFETY: there is no further argument, and `queue` answers for the entries.
        match unsafe { submitter.enter::<()>(count, wait.into(), flags, None) } {
            Ok(_) => {}
            // The kernel says EAGAIN where it is short of memory.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN)) => {}
            Err(error) => return Err(Error::System("use io_uring", error)),
        }
        Ok(())
    }

    fn reap(&mut self) {
        // Any more wait for the next round, so that the guest has these meanwhile.
        let mut batch = [const { MaybeUninit::uninit() }; BATCH];
        let completions = self.uring.completion().fill(&mut batch);
        for completion in completions {
            let Ok(head) = u16::try_from(completion.user_data()) else {
                self.is_polling_kick = false;
                // The idle wait may have emptied it since.
                let mut count = [0; 8];
                let count = &mut [IoSliceMut::new(&mut count)];
                let _ = preadv2(self.kick, count, STREAM, ReadWriteFlags::NOWAIT);
                continue;
            };
            let operation = &mut self.slots[usize::from(head)].operation;
            match operation.step_done(completion.result(), self.target.image) {
                Ok(false) => self.queue_step(head),
                outcome => self.conclude(head, outcome.map(drop)),
            }
        }
    }

    #[inline]
    fn conclude(&mut self, head: u16, outcome: Result<(), Errno>) {
        let operation = &mut self.slots[usize::from(head)].operation;
        operation.end();
        let status = match (outcome, operation.action) {
            (Ok(()), Action::Flush) if self.failures.data_is_lost() => Status::IoError,
            (Ok(()), _) => Status::Ok,
            (Err(errno), action) => {
                self.failures.note(action, &operation.range, errno);
                Status::IoError
            }
        };
        self.answer(head, status);
    }

    #[inline]
    fn answer(&mut self, head: u16, status: Status) {
        let reply = self.slots[usize::from(head)].reply.take();
        let (status_byte, room) = reply.expect("it is being served");
        status_byte
            .get_ref(0)
            .expect("it is one byte")
            .store(status as u8);
        self.ring.answer(head, room);
        self.in_flight -= 1;
    }
}
