//! The host's end of the trap-free virtio transport, and the devices on it.
//!
//! The [`Transport`] answers the guest's rare requests and hands each queue to a back end. From
//! then on data and interrupts go between the guest, cokern.ko and that back end: nothing here
//! reads a ring.

mod backend;
mod console;
mod control;
mod device;
pub mod eventfd;
mod files;
mod negotiation;
mod ram;
mod transport;
mod vhost_user;
mod vsock;

pub use console::console;
pub use control::GuestState;
pub use device::{Device, DeviceError};
pub use files::read_only_folder;
pub use ram::GuestRam;
pub use transport::{Transport, TransportError};
pub use vsock::Vsock;
