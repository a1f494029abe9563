//! The headers in `abi/`, as Rust sees them. Their comments are there.

#![no_std]
#![allow(
    clippy::missing_safety_doc,
    non_camel_case_types,
    clippy::undocumented_unsafe_blocks
)]

include!(concat!(env!("OUT_DIR"), "/abi.rs"));

// SAFETY: integers with no padding between them, so any bytes are a value.
#[cfg(feature = "vm-memory")]
unsafe impl vm_memory::ByteValued for cokern_request {}
// SAFETY: as above.
#[cfg(feature = "vm-memory")]
unsafe impl vm_memory::ByteValued for cokern_device {}
// SAFETY: as above.
#[cfg(feature = "vm-memory")]
unsafe impl vm_memory::ByteValued for cokern_function {}
// SAFETY: as above.
#[cfg(feature = "vm-memory")]
unsafe impl vm_memory::ByteValued for cokern_config_access {}
// SAFETY: as above.
#[cfg(feature = "vm-memory")]
unsafe impl vm_memory::ByteValued for cokern_usage {}
