//! What `cokern stats` gets from a supervisor.

use cokern_abi::cokern_usage;
use cokern_host::Exits;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Counters {
    pub exits: Exits,
    pub reading: Reading,
}

impl Counters {
    pub fn of_exits(exits: Exits) -> Self {
        let reading = Reading::Unavailable;
        Self { exits, reading }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reading {
    /// No Linux is running there.
    Unavailable,
    Awaited,
    Given(#[serde(with = "Usage")] cokern_usage),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "cokern_usage")]
struct Usage {
    uptime: u64,
    busy: u64,
    memory_total: u64,
    memory_available: u64,
    disk_read: u64,
    disk_written: u64,
    network_received: u64,
    network_sent: u64,
    doorbells_sent: u64,
    doorbells_received: u64,
}
