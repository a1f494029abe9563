//! What the agent, the first process of a guest or of the lab, shares with those who start it.
//!
//! - [`BootConfig`] tells it, through the initramfs, what machine to set up.
//! - A session runs one [`Command`] over any byte stream, in [`frame`]s; [`client`] is the near end.
//! - A session can instead [`export`] a disk to another guest.
//! - In a guest, sessions and the [`control`] connection travel over [`vsock`].

pub mod client;
mod command;
pub mod config;
pub mod control;
pub mod export;
pub mod frame;
mod host_layers;
mod mount_table;
mod token;
pub mod vsock;

pub use command::{Command, DEFAULT_PATH, WindowSize};
pub use config::{
    AGENT_BESIDE_INITRD, BootConfig, CONFIG_PATH, Channel, DRIVERS_FOLDER, FILE_SYSTEMS_FOLDER,
    Interface, MODULES_TAG, Mount, PCI_DRIVERS_FOLDER, ROOT_FILE_SYSTEMS, ROOT_TAG, ROUTER_FOLDER,
    Root,
};
pub use host_layers::{host_layers, is_shown};
pub use mount_table::mount_table;
pub use token::Token;

/// Covers every format of this crate. The boot configuration and each session start with it.
pub const VERSION: u32 = 1;

/// Starts the line that the agent leaves in the kernel's log when it cannot go on.
pub const FATAL_PREFIX: &str = "cokern-agent: fatal: ";
