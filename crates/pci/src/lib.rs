//! `--pci`: a PCI function that the guest's own driver runs.
//!
//! [`check`] refuses what cannot be lent. A [`Loan`] moves a function from its driver to VFIO and
//! back, and [`sweep`] finishes that for a supervisor that was killed. The [`Bus`] confines its DMA,
//! relays its interrupts, and serves its configuration space as the `overlay` shows it.

mod address;
mod bus;
mod capability;
mod check;
mod error;
mod function;
mod host_use;
mod ledger;
mod loan;
mod mailbox;
mod overlay;
mod survey;
mod sysfs;
mod vfio;

pub use address::Address;
pub use bus::{Bus, Devices};
pub use check::{check, driver_alias};
pub use error::{BusError, Error};
pub use loan::{Loan, sweep};
pub use survey::{Summary, survey};
