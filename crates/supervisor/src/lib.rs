//! One process for each guest, and no daemon.
//!
//! [`supervise`] is that process: it runs `launch`, then `watch`, then gives everything back,
//! and `sequel` decides whether that begins again.
//! A bare-metal program has its own two in [`payload`].
//! Commands find it through the [`Registry`] and talk to it over a [`Connection`].

mod agent;
mod clients;
mod connection;
mod counters;
mod deadline;
mod devices;
mod drivers;
mod ending;
mod error;
mod guest_log;
mod initramfs;
mod launch;
mod link_plan;
mod loan;
mod main_command;
mod name;
pub mod payload;
mod peers;
mod pinning;
mod plan;
mod post;
mod readiness;
mod recipe;
mod record;
pub mod region;
mod registry;
mod restart;
mod sequel;
pub mod served;
mod signals;
mod spec;
mod supervise;
mod system;
pub mod volume;
mod watch;

pub use cokern_host::Process;
pub use connection::{Connection, Reply, Request};
pub use counters::{Counters, Reading};
pub use drivers::Drivers;
pub use ending::{Ending, FAILED, KILLED, State};
pub use link_plan::{LinkError, check_links};
pub use loan::Placement;
pub use name::{Name, NameError};
pub use plan::{Plan, PlanError};
pub use recipe::Recipe;
pub use record::{Attachments, Extent, LONG_GRACE, Record, SHUTDOWN_TIME};
pub use registry::{Folder, Registry, RegistryError};
pub use restart::Policy;
pub use signals::HeldSignals;
pub use spec::{Basics, Order, Spec};
pub use supervise::supervise;
pub use system::{Root, System, SystemError};
