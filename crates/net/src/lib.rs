//! The host's side of a guest's network.
//!
//! The supervisor holds a [`Network`]: a tap, which goes with its descriptor, and a child process,
//! the keeper. The keeper enters a lease in a ledger that all guests share, and `settle` makes the
//! host's rules and sysctls what the ledger's leases need. Leaving is the same with one lease less,
//! so anyone can finish for a process that was killed: that is [`sweep`].

mod changes;
mod conntrack;
mod dns;
mod error;
mod firewall;
mod forwarding;
mod identity;
mod keeper;
mod ledger;
mod link;
mod network;
mod options;
mod port;
mod publish;
mod resolv_conf;
mod settle;
mod subnet;
mod sysctl;
mod table;
mod tap;
mod tool;
mod watched;

pub use error::Error;
pub use keeper::keep;
pub use network::Network;
pub use options::Options;
pub use settle::sweep;
