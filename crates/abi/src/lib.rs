//! The headers in `abi/`, as Rust sees them. Their comments are there.

#![allow(non_camel_case_types, clippy::undocumented_unsafe_blocks)]

use vm_memory::ByteValued;

include!(concat!(env!("OUT_DIR"), "/abi.rs"));

// SAFETY: integers with no padding between them, so any bytes are a value.
unsafe impl ByteValued for cokern_request {}
// SAFETY: as above.
unsafe impl ByteValued for cokern_device {}
