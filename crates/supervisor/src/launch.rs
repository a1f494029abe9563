//! From a spec to the guest's first instruction: plan, lend, load, wire up, start.
//!
//! Every step undoes itself on drop, so an error anywhere leaves nothing lent.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;

use cokern_boot::{Layout, Needs, Vmlinux};
use cokern_devices::{GuestRam, Transport, Vsock, eventfd};
use cokern_host::Partition;
use cokern_kernels::Prefix;
use cokern_log::LogFile;
use cokern_net::Network;
use cokern_protocol::client::Serving;
use cokern_protocol::vsock::Listener;
use cokern_protocol::{BootConfig, Token};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::agent::Agent;
use crate::devices::{disk_devices, spawn_backends};
use crate::error::{LaunchError, failed};
use crate::guest_log::GuestLog;
use crate::loan::{Loan, open_partition};
use crate::post::Post;
use crate::{Connection, Plan, Reply, Spec, initramfs, pinning, served};

/// A guest that has started. The fields drop in order: back ends end and PCI functions are reset
/// before the RAM goes, and only then do the host's drivers get those back.
pub struct Guest {
    pub agent: Agent,
    pub transport: Transport,
    pub log: GuestLog,
    pub pci: Option<cokern_pci::Bus>,
    pub remains: Remains,
    pub network: Option<Network>,
    _pci_loan: cokern_pci::Loan,
    _exports: Vec<Serving>,
}

impl Guest {
    /// Once it has stopped, gives back all but the RAM.
    pub fn into_remains(self) -> Result<Remains, LaunchError> {
        self.remains.partition.reclaim_cpus()?;
        Ok(self.remains)
    }
}

/// What a dump takes.
pub struct Remains {
    pub partition: Partition,
    kernel: Range<u64>,
    extents: Vec<Range<u64>>,
}

impl Remains {
    pub fn offer(&self, client: Option<&Connection>) {
        let Some(client) = client else { return };
        let (kernel, extents) = (self.kernel.clone(), self.extents.clone());
        match self.partition.open_ram() {
            Ok(ram) => client.send(&Reply::Dump { kernel, extents }, Some(ram.as_fd())),
            Err(error) => client.send(&Reply::Refused(error.to_string()), None),
        }
    }
}

/// Fills the record in as it goes.
pub fn launch(spec: &Spec, post: &mut Post<'_>) -> Result<Guest, LaunchError> {
    let prefix = Prefix::of_running_program()?;
    let (registry, folder) = (post.registry, post.folder());
    // Here, so that it outlasts the partition, which keeps its functions open.
    let mut pci_loan = cokern_pci::Loan::default();
    let partition = open_partition(spec)?;
    let machine = partition.machine();
    if machine.x2apic && !spec.drivers.x2apic {
        return Err(LaunchError::NoX2apic(spec.kernel.release.clone()));
    }

    let disks = cokern_disks::open(&spec.disks)?;
    let (imports, exports) = served::open_disks(spec, registry)?;
    let (name, libexec) = (spec.name.as_str(), prefix.libexec_folder());
    let network = Network::open(&spec.network, name, post.record.address, &libexec)?;
    post.record.address = network.as_ref().and_then(Network::address);

    let token = Token::random().map_err(failed("make the agent's token"))?;
    let agent_listener = Listener::bind().map_err(failed("listen on vsock"))?;
    let config = BootConfig {
        imports,
        ..BootConfig::guest(name, token, agent_listener.port())
    };
    let interface = (network.as_ref().map(Network::interface)).or(spec.network.routed_interface());
    let initramfs = initramfs::build(spec, &prefix, config, interface)?;
    let (mut devices, echo) = spawn_backends(spec, &prefix, &folder)?;
    pci_loan.take(&spec.pci, name, spec.guard)?;
    let functions = cokern_pci::Devices::open(&pci_loan, spec.guard)?;
    let placement_lock = registry.lock_placement()?;
    let plan = Plan::new(spec, &registry.list_at_once()?)?;
    let needs = Needs::new(&plan.image, initramfs.len());
    let Loan {
        apic_ids,
        extents,
        nodes,
    } = plan.placement.lend(needs.run(), &partition, post)?;
    drop(placement_lock);

    let ram_file = partition.open_ram()?;
    let layout = Layout::new(&needs, &extents, u64::from_ne_bytes(random()?))?;
    let command_line = cokern_boot::command_line(
        apic_ids.len(),
        machine.tsc_khz,
        machine.spare_apic_id,
        &plan.arguments,
        plan.image.header.cmdline_size,
    )?;
    // By a restart, the cache may have dropped it.
    let vmlinux = (spec.drivers.vmlinux.as_ref())
        .and_then(|path| Vmlinux::parse(File::open(path).ok()?, &plan.image.header));
    let guest = cokern_boot::Guest {
        path: &spec.kernel.image,
        image: &plan.image,
        vmlinux: vmlinux.as_ref(),
        random: u64::from_ne_bytes(random()?),
        initramfs: &initramfs,
        command_line: &command_line,
        extents: &extents,
        low_slot: partition.lend_low_slot()?,
        apic_ids: &apic_ids,
        spare_apic_id: machine.spare_apic_id,
        nodes: &nodes,
        seed: random()?,
    };
    let start = cokern_boot::load(&ram_file, &layout, &guest)?;

    let ram =
        GuestRam::map(partition.open_ram()?, &extents).map_err(failed("map the guest's RAM"))?;
    let vsock = Vsock::new(&ram, post.record.restarts)?;
    let agent = Agent::new(vsock.cid(), token, agent_listener);
    post.record.cid = Some(vsock.cid());
    devices.push(Box::new(vsock));
    devices.extend(disk_devices(disks, apic_ids.len(), &prefix, &folder)?);
    devices.extend(
        network
            .as_ref()
            .map(|network| network.device(&ram))
            .transpose()?,
    );
    let transport = Transport::new(&partition, ram.clone(), start.control, devices)?;
    let (lines, cpus) = (transport.free_lines(), apic_ids.len());
    let pci = (functions.map(|it| it.attach(&partition, &ram, start.control, lines, cpus)))
        .transpose()?;

    let log_file = LogFile::open(folder.log()).map_err(failed("open the guest's log"))?;
    let log_doorbell = eventfd::new().map_err(failed("make an eventfd"))?;
    partition.bind_kick(cokern_abi::COKERN_LINE_LOG, &log_doorbell)?;
    if let Some(cpus) = &spec.backend_cpus {
        pinning::pin_vhost_workers(cpus).map_err(failed("move vhost to the --backend-cpus"))?;
    }
    post.record.note_kernel(spec);
    post.record.restarting = false;
    post.save()?;

    partition.start(start)?;
    // On `cokern run`'s stdout, the console is the init's alone.
    let echo = (!spec.runs_on_console()).then_some(echo);
    let log = GuestLog::new(
        ram_file,
        &layout,
        vmlinux.as_ref(),
        extents.clone(),
        log_doorbell,
        log_file,
        echo,
    );
    Ok(Guest {
        agent,
        transport,
        log,
        pci,
        remains: Remains {
            partition,
            kernel: layout.kernel,
            extents,
        },
        network,
        _pci_loan: pci_loan,
        _exports: exports,
    })
}

fn random<const N: usize>() -> Result<[u8; N], LaunchError> {
    let mut bytes = [0; N];
    getrandom(&mut bytes, GetRandomFlags::empty()).map_err(failed("get random bytes"))?;
    Ok(bytes)
}
