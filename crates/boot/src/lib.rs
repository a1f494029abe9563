//! Lays a stock bzImage out in lent RAM, with all that firmware would have given it.
//!
//! [`Layout`] decides where things go and [`load`] writes them. All but `load` is pure.

mod acpi;
mod arguments;
mod layout;
mod load;
mod numa;
mod paging;
mod vmlinux;
mod zero_page;

pub use arguments::{ArgumentError, ExtraArguments, command_line};
pub use layout::{Layout, LayoutError, Needs};
pub use load::{Guest, LoadError, load};
pub use numa::Node;
pub use vmlinux::Vmlinux;
pub use zero_page::{SEED_SIZE, seed_address};

use cokern_paging::{LARGE_PAGE, PAGE};
