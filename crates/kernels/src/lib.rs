//! Finds a kernel, checks that it can be a guest, and prepares its modules and initramfs.
//!
//! Start at [`Kernel::find`]. Whatever is slow to make is kept in a cache; see `docs/kernels.md`.

mod cache;
mod files;
#[cfg(test)]
mod fixtures;
mod image;
mod initramfs;
mod kbuild;
mod kernel;
mod kmod;
mod options;
mod own_module;
mod prefix;
mod release;
mod serde_path;
mod sources;
mod tree;
mod unpack;

pub use cache::{Cache, Key};
pub use image::Image;
pub use initramfs::Initramfs;
pub use kernel::Kernel;
pub use kmod::GUEST_MODULES;
pub use options::Config;
pub use own_module::{OwnModule, check_own_module, own_module};
pub use prefix::Prefix;

pub type Result<T> = std::result::Result<T, Error>;

/// Each prints as one line, with its cause and its cure.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cache(#[from] cache::Error),
    #[error(transparent)]
    File(#[from] files::Error),
    #[error(transparent)]
    Image(#[from] image::Error),
    #[error(transparent)]
    Initramfs(#[from] initramfs::Error),
    #[error(transparent)]
    Kbuild(#[from] kbuild::Error),
    #[error(transparent)]
    Kernel(#[from] kernel::Error),
    #[error(transparent)]
    Kmod(#[from] kmod::Error),
    #[error(transparent)]
    Options(#[from] options::Error),
    #[error(transparent)]
    Release(#[from] release::Error),
    #[error(transparent)]
    Unpack(#[from] unpack::Error),
}
