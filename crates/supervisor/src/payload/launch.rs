//! From a spec to the payload's first instruction. An error anywhere leaves nothing lent.

use std::os::unix::fs::FileExt;

use cokern_abi::{COKERN_LINE_LOG, COKERN_PAYLOAD_LINE_STOP};
use cokern_devices::{GuestRam, Transport, eventfd};
use cokern_host::Partition;
use cokern_payload::{Layout, Report, Setting};
use vmm_sys_util::eventfd::EventFd;

use super::log::Log;
use super::{Plan, Spec};
use crate::error::{LaunchError, failed};
use crate::loan::open_partition;
use crate::post::Post;

/// A payload that has started.
pub struct Payload {
    /// With no device, it serves the control area alone.
    pub transport: Transport,
    pub report: Report,
    pub log: Log,
    pub stop_line: EventFd,
    pub partition: Partition,
}

/// Fills the record in as it goes.
pub fn launch(spec: &Spec, post: &mut Post<'_>) -> Result<Payload, LaunchError> {
    let (registry, folder) = (post.registry, post.folder());
    let file = spec.read()?;
    let partition = open_partition(&spec.basics)?;

    let placement_lock = registry.lock_placement()?;
    let plan = Plan::new(spec, &file, &registry.list_at_once()?)?;
    let loan = (plan.placement).lend(plan.run, &partition, post)?;
    drop(placement_lock);

    let setting = Setting {
        extents: &loan.extents,
        tsc_khz: partition.machine().tsc_khz,
        arguments: &plan.arguments,
    };
    let layout = Layout::new(&plan.program, &setting);
    let ram_file = partition.open_ram()?;
    for (address, bytes) in &layout.parts {
        (ram_file.write_all_at(bytes, *address)).map_err(failed("write the payload to its RAM"))?;
    }
    let report = Report::map(ram_file, layout.report).map_err(failed("map the payload's RAM"))?;
    let ram = GuestRam::map(partition.open_ram()?, &loan.extents)
        .map_err(failed("map the payload's RAM"))?;
    let transport = Transport::new(&partition, ram, layout.start.control, Vec::new())?;

    let log = Log::open(&folder, spec.basics.detach).map_err(failed("open the payload's log"))?;
    partition.bind_kick(COKERN_LINE_LOG, &log.doorbell)?;
    let stop_line = eventfd::new().map_err(failed("make an eventfd"))?;
    partition.bind_call(COKERN_PAYLOAD_LINE_STOP, &stop_line)?;
    post.record.restarting = false;
    post.save()?;

    partition.start(layout.start)?;
    Ok(Payload {
        transport,
        report,
        log,
        stop_line,
        partition,
    })
}
