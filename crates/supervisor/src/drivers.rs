//! What a guest's kernel has to load, and what it can do.

use std::ffi::OsString;
use std::path::PathBuf;

use cokern_kernels::{Cache, Config, GUEST_MODULES, OwnModule, Prefix, Result, own_module};
use cokern_protocol::ROOT_FILE_SYSTEMS;
use serde::{Deserialize, Serialize};

use crate::Spec;

const ROUTER_OPTIONS: [&str; 4] = ["NF_TABLES_IPV4", "NFT_CT", "NFT_NAT", "NFT_MASQ"];
const ROUTER_MODULES: [&str; 3] = ["nft_chain_nat", "nft_ct", "nft_masq"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Drivers {
    /// What the agent loads, in order.
    pub(crate) files: Vec<OsString>,
    /// Each file system that its root may have, with what to load for it.
    pub(crate) file_systems: Vec<(String, Vec<OsString>)>,
    /// Those of its PCI functions.
    pub(crate) pci: Vec<OsString>,
    /// What it needs to route for other guests, if it can.
    pub(crate) router: Option<Vec<OsString>>,
    /// The kernel itself, if it could be unpacked.
    pub(crate) vmlinux: Option<OsString>,
    pub(crate) entropy: bool,
    pub(crate) x2apic: bool,
}

impl Drivers {
    /// The names of the stock modules for `spec`. Fails if its kernel lacks one.
    pub fn check(spec: &Spec, config: &Config) -> Result<Vec<&'static str>> {
        config.check_for_guest()?;
        let mut names = GUEST_MODULES.to_vec();
        if !spec.disks.is_empty() {
            config.require("VIRTIO_BLK", "--disk")?;
            names.push("virtio_blk");
        }
        if spec.network.has_tap() {
            config.require("VIRTIO_NET", "--net")?;
            names.push("virtio_net");
        }
        if !spec.served_disks.is_empty() {
            config.require("BLK_DEV_NBD", "another guest's disk")?;
            names.push("nbd");
        }
        if !spec.pci.is_empty() {
            config.require("PCI_MSI", "--pci")?;
        }
        if !spec.links.is_empty() {
            config.require("INET", "--link")?;
        }
        names.extend(config.has("HW_RANDOM_VIRTIO").then_some("virtio_rng"));
        Ok(names)
    }

    /// This is slow where cokern_guest.ko has to be built, or the kernel unpacked.
    pub fn find(spec: &Spec, config: &Config, prefix: &Prefix) -> Result<Self> {
        let names = Self::check(spec, config)?;
        let mut files = spec.kernel.module_files(&names)?;
        files.push(own_module(prefix, &spec.kernel, OwnModule::Guest)?);
        let as_text = |files: Vec<PathBuf>| files.into_iter().map(Into::into).collect();
        let file_systems = (ROOT_FILE_SYSTEMS.into_iter())
            .filter(|_| spec.system.agent_mounts_disk())
            .filter(|kind| config.has(&format!("{}_FS", kind.to_uppercase())))
            .map(|kind| Ok((kind.into(), as_text(spec.kernel.module_files(&[kind])?))))
            .collect::<Result<_>>()?;
        let mut pci = Vec::new();
        for alias in spec
            .pci
            .iter()
            .copied()
            .filter_map(cokern_pci::driver_alias)
        {
            for file in spec.kernel.driver_files(&alias)? {
                if !pci.contains(&file) && !files.contains(&file) {
                    pci.push(file);
                }
            }
        }
        let can_route = !spec.pci.is_empty() && ROUTER_OPTIONS.iter().all(|it| config.has(it));
        let router = can_route.then(|| spec.kernel.module_files(&ROUTER_MODULES));
        Ok(Self {
            pci: as_text(pci),
            router: router.transpose()?.map(as_text),
            files: as_text(files),
            file_systems,
            vmlinux: spec.kernel.unpacked(&Cache::of_user()?)?.map(Into::into),
            entropy: names.contains(&"virtio_rng"),
            x2apic: config.has("X86_X2APIC"),
        })
    }
}
