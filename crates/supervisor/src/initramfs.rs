//! What a guest starts from: the agent, its configuration, the drivers, and any initrd of its own.

use std::io::Read;
use std::path::{Path, PathBuf};

use cokern_kernels::{Initramfs, Kernel, Prefix};
use cokern_protocol::{
    AGENT_BESIDE_INITRD, BootConfig, CONFIG_PATH, DRIVERS_FOLDER, FILE_SYSTEMS_FOLDER, Interface,
    Mount, PCI_DRIVERS_FOLDER, ROUTER_FOLDER, Root, host_layers, is_shown,
};

use crate::Spec;
use crate::error::{LaunchError, failed};

/// `config` has the guest's name, channel and imports.
pub fn build(
    spec: &Spec,
    prefix: &Prefix,
    mut config: BootConfig,
    interface: Option<Interface>,
) -> Result<Vec<u8>, LaunchError> {
    configure(&mut config, spec, interface)?;
    let initrd = spec.system.open_initrd()?;
    let place = initrd.as_ref().map_or("/init", |_| AGENT_BESIDE_INITRD);
    let mut initramfs = Initramfs::with_agent(&prefix.libexec("cokern-agent"), place)?;
    initramfs.add_modules(DRIVERS_FOLDER, &spec.drivers.files)?;
    let router = spec.drivers.router.as_deref().unwrap_or_default();
    for (folder, files) in [
        (PCI_DRIVERS_FOLDER, &*spec.drivers.pci),
        (ROUTER_FOLDER, router),
    ] {
        initramfs.add_modules(folder, files)?;
    }
    for (kind, files) in &spec.drivers.file_systems {
        initramfs.add_modules(&format!("{FILE_SYSTEMS_FOLDER}/{kind}"), files)?;
    }
    initramfs.add_file(CONFIG_PATH, &config.encode());

    let mut archive = initramfs.finish();
    if let Some((file, size)) = initrd {
        (file.take(size).read_to_end(&mut archive)).map_err(failed("read the initramfs"))?;
    }
    Ok(archive)
}

fn configure(
    config: &mut BootConfig,
    spec: &Spec,
    interface: Option<Interface>,
) -> Result<(), LaunchError> {
    let system = &spec.system;
    (config.env, config.dir) = (spec.env.clone(), spec.dir.clone().into());
    (config.user, config.follows_clock) = (spec.user.clone(), spec.follows_clock);
    config.interface = interface.map(|interface| match interface {
        Interface::Dhcp if system.has_own_init() => Interface::Unconfigured,
        other => other,
    });
    config.init = system.init.clone();
    if system.initrd.is_some() {
        (config.root, config.init) = (Root::Initramfs, Some("/init".into()));
    } else if system.agent_mounts_disk() {
        config.root = Root::Disk {
            device: spec.append.value_of("root").map(Into::into),
            options: spec.append.value_of("rootflags").unwrap_or_default().into(),
            read_only: spec.root_disk_is_read_only(),
        };
    }

    if system.shows_host_files() {
        show_host_files(config, &spec.kernel)?;
    } else if spec.kernel.modules.is_some() {
        let target = usual_place(&spec.kernel);
        config.mounts.push(Mount::Modules { target });
    }
    let volumes = spec.volumes.iter().enumerate();
    (config.mounts).extend(volumes.map(|(index, volume)| volume.mount(index)));
    Ok(())
}

fn usual_place(kernel: &Kernel) -> PathBuf {
    Path::new("/lib/modules").join(&kernel.release)
}

fn show_host_files(config: &mut BootConfig, kernel: &Kernel) -> Result<(), LaunchError> {
    config.mounts = host_layers().map_err(failed("read the host's mount table"))?;
    // The modules of a kernel that is not installed are among those files, but not in their place.
    if let Some(modules) = &kernel.modules
        && modules.canonicalize().ok() != usual_place(kernel).canonicalize().ok()
        && is_shown(modules)
    {
        let (source, target) = (modules.clone(), usual_place(kernel));
        config.mounts.push(Mount::Bind { source, target });
    }
    Ok(())
}
