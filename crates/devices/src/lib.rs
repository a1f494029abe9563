//! The host's end of the trap-free virtio transport, and the devices on it.
//!
//! The [`Transport`] answers the guest's rare requests and hands each queue to a back end. From
//! then on data and interrupts go between the guest, cokern.ko and that back end: nothing here
//! reads a ring.

pub mod backend;
mod console;
mod control;
pub mod device;
pub mod eventfd;
mod files;
pub mod launch;
mod negotiation;
mod net;
mod ram;
mod rng;
mod tap;
mod transport;
mod tree;
pub mod vhost_user;
mod vhost_worker;
mod vsock;
mod window;

pub use console::console;
pub use control::GuestState;
pub use device::{Device, DeviceError};
pub use files::{read_only_folder, volume};
pub use net::Net;
pub use ram::GuestRam;
pub use rng::rng;
pub use tap::Tap;
pub use transport::{Transport, TransportError};
pub use tree::Trust;
pub use vsock::Vsock;
pub use window::{OutOfTurn, Window};
