//! The hardware, and how the kernel was booted on it, as /proc and /sys tell.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use cokern_placement::{CpuList, HostMemory, MIN_MEMORY, Topology, format_size};

use crate::{Finding, Status, Use};

const SECURE_BOOT: &str =
    "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
const MSR_TSC_ADJUST: u64 = 0x3b;

struct Machine<'a> {
    root: &'a Path,
    flags: String,
}

/// `root` is `/` outside tests.
pub fn findings(root: &Path) -> Vec<Finding> {
    let machine = Machine::new(root);
    vec![
        machine.cores(),
        machine.memory(),
        machine.lockdown(),
        machine.module_loading(),
        machine.encryption(),
        machine.tsc(),
        machine.svm(),
        machine.iommu(),
    ]
}

impl<'a> Machine<'a> {
    fn new(root: &'a Path) -> Self {
        let cpuinfo = fs::read_to_string(root.join("proc/cpuinfo")).unwrap_or_default();
        let flags = cpuinfo.lines().find(|line| line.starts_with("flags"));
        let flags = flags.unwrap_or_default().into();
        Self { root, flags }
    }

    /// Empty if there is no such file.
    fn text(&self, path: &str) -> String {
        let bytes = fs::read(self.root.join(path)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim().into()
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|it| it == flag)
    }

    fn cores(&self) -> Finding {
        let found = |detail: String| Finding::ok("cores", Use::Guests, detail);
        let topology = match Topology::read(self.root) {
            Ok(topology) => topology,
            Err(error) => return found(String::new()).missing_if(true, error),
        };
        let others = topology
            .online
            .iter()
            .filter(|(_, cpu)| !cpu.siblings.contains(0));
        let free: CpuList = others.map(|(&number, _)| number).collect();
        found(format!("CPU {free} can be lent"))
            .missing_if(
                self.text("sys/hypervisor/guest_type") == "PV",
                "a paravirtual Xen domain cannot start CPUs; boot without Xen",
            )
            .missing_if(
                topology.existing().len() < 2,
                "the one CPU stays with the host; use a machine with two cores, or `cokern lab`",
            )
            .warn_if(
                free.is_empty(),
                "no whole core is free; stop a guest, put CPUs online, or pass --split-cores",
            )
    }

    fn memory(&self) -> Finding {
        let memory = HostMemory::read(self.root);
        let spare = memory.as_ref().map_or(0, HostMemory::spare);
        Finding::ok(
            "memory",
            Use::Guests,
            format_args!("{} can be lent", format_size(spare)),
        )
        .unless(Status::Missing, memory.err())
        .warn_if(
            spare < MIN_MEMORY,
            "too little is free for a guest; stop a guest or a program",
        )
    }

    fn lockdown(&self) -> Finding {
        let mode = self.text("sys/kernel/security/lockdown");
        let is_locked = !mode.is_empty() && !mode.contains("[none]");
        // Four bytes of attributes come first.
        let is_secure = fs::read(self.root.join(SECURE_BOOT)).is_ok_and(|it| it.get(4) == Some(&1));
        Finding::ok("lockdown", Use::Guests, "off")
            .missing_if(is_locked && is_secure, "Secure Boot has locked the kernel down; turn it off in the firmware, or run `mokutil --disable-validation`, and reboot")
            .missing_if(is_locked, "the kernel is locked down; drop its lockdown= argument, and reboot")
            .warn_if(is_secure && mode.is_empty(), "Secure Boot is on, and may lock the kernel down; mount securityfs on /sys/kernel/security to see")
    }

    fn module_loading(&self) -> Finding {
        let wants_signatures = self.text("sys/module/module/parameters/sig_enforce") == "Y";
        let is_disabled = self.text("proc/sys/kernel/modules_disabled") == "1";
        Finding::ok("modules", Use::Guests, "can be loaded")
            .missing_if(is_disabled && !cokern_host::is_loaded(), "loading is turned off; reboot, and load cokern before kernel.modules_disabled is set")
            .warn_if(wants_signatures, "only signed ones load; enrol DKMS's key with `mokutil --import /var/lib/dkms/mok.pub`, or boot without module.sig_enforce")
    }

    fn encryption(&self) -> Finding {
        // Linux shows this flag only while it encrypts.
        Finding::ok("sme", Use::Guests, "memory is not encrypted").missing_if(
            self.has_flag("sme"),
            "memory is encrypted, and two kernels cannot agree on that; boot with mem_encrypt=off",
        )
    }

    /// Only root can read these, and only with the msr module loaded.
    fn tsc_adjustments(&self) -> Vec<u64> {
        let cpus = fs::read_dir(self.root.join("dev/cpu"))
            .into_iter()
            .flatten()
            .flatten();
        let read = |cpu: fs::DirEntry| {
            let mut value = [0; 8];
            let registers = File::open(cpu.path().join("msr")).ok()?;
            registers.read_exact_at(&mut value, MSR_TSC_ADJUST).ok()?;
            Some(u64::from_le_bytes(value))
        };
        cpus.filter_map(read).collect()
    }

    fn tsc(&self) -> Finding {
        let sources =
            self.text("sys/devices/system/clocksource/clocksource0/available_clocksource");
        let is_steady = self.has_flag("constant_tsc") && self.has_flag("nonstop_tsc");
        let adjustments = self.tsc_adjustments();
        let detail = match self.has_flag("tsc_adjust") && adjustments.is_empty() {
            true => "steady (to read TSC_ADJUST too, run as root after `modprobe msr`)",
            false => "steady",
        };
        Finding::ok("tsc", Use::Guests, detail)
            .warn_if(adjustments.iter().any(|&it| it != 0), "TSC_ADJUST is not 0 on every CPU, so a guest's would differ from the host's; update the firmware, and start guests with --clock own")
            .warn_if(!sources.split(' ').any(|it| it == "tsc"), "the host does not trust it, and guests have no other clock; see `dmesg | grep -i tsc`, and update the firmware")
            .warn_if(!is_steady, "it may change rate or stop, and guests have no other clock; turn frequency scaling and deep C-states off in the firmware")
    }

    fn svm(&self) -> Finding {
        let is_amds = self.text("proc/cpuinfo").contains("AuthenticAMD");
        Finding::ok("svm", Use::Guard, "with nested paging")
            .missing_if(!self.has_flag("svm") && is_amds, "SVM is off; turn it on in the firmware, or nested virtualization in the hypervisor")
            .missing_if(!(self.has_flag("svm") && self.has_flag("npt")), "this CPU lacks AMD's SVM with nested paging; run only guests that you trust, or try --guard in `cokern lab`")
    }

    fn iommu(&self) -> Finding {
        let groups =
            fs::read_dir(self.root.join("sys/kernel/iommu_groups")).map_or(0, Iterator::count);
        Finding::ok("iommu", Use::Pci, format_args!("{groups} groups, with interrupt remapping"))
            .missing_if(groups == 0, "no IOMMU is in use; turn VT-d or AMD-Vi on in the firmware, and boot with intel_iommu=on")
            .missing_if(!self.text("proc/interrupts").contains(" IR-"), "interrupts are not remapped; turn that on in the firmware, and boot without intremap=off")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CPUINFO: &str = "proc/cpuinfo";
    const LOCKDOWN: &str = "sys/kernel/security/lockdown";
    const SOURCES: &str = "sys/devices/system/clocksource/clocksource0/available_clocksource";
    const GOOD: [(&str, &str); 5] = [
        (CPUINFO, "flags\t: smep svm npt constant_tsc nonstop_tsc\n"),
        (LOCKDOWN, "[none] integrity\n"),
        (SOURCES, "tsc hpet \n"),
        ("sys/kernel/iommu_groups/0/type", "DMA\n"),
        ("proc/interrupts", "  9:  0  IR-IO-APIC  9-fasteoi  acpi\n"),
    ];

    /// What is wrong with a good machine after these changes.
    fn faults(changes: &[(&str, &str)]) -> Vec<Finding> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in GOOD.iter().chain(changes) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let is_fault =
            |it: &Finding| it.status != Status::Ok && !["cores", "memory"].contains(&it.name);
        findings(root.path()).into_iter().filter(is_fault).collect()
    }

    #[test]
    fn each_fault_is_found_alone_and_has_its_cure() {
        use Status::{Missing, Warning};
        assert!(faults(&[]).is_empty());
        let locked = (LOCKDOWN, "none [integrity]\n");
        let (encrypted, adjusted) = (GOOD[0].1.replace("smep", "sme"), "x".repeat(100));
        let no_svm = format!("vendor_id: AuthenticAMD\n{}", GOOD[0].1.replace("svm", ""));
        let signatures = ("sys/module/module/parameters/sig_enforce", "Y\n");
        for (changes, status, cure) in [
            (&[locked][..], Missing, "lockdown="),
            (
                &[locked, (SECURE_BOOT, "\x06\0\0\0\x01")],
                Missing,
                "mokutil",
            ),
            (&[signatures], Warning, "mok.pub"),
            (&[(CPUINFO, &encrypted)], Missing, "mem_encrypt=off"),
            (&[(CPUINFO, &no_svm)], Missing, "turn it on"),
            (
                &[(CPUINFO, "flags: svm npt constant_tsc")],
                Warning,
                "C-states",
            ),
            (&[(SOURCES, "hpet\n")], Warning, "dmesg"),
            (&[("dev/cpu/1/msr", &adjusted)], Warning, "--clock own"),
            (
                &[("proc/interrupts", " 9: 0 IO-APIC")],
                Missing,
                "intremap=off",
            ),
        ] {
            let faults = faults(changes);
            assert_eq!((faults.len(), faults[0].status), (1, status), "{faults:?}");
            assert!(
                faults[0].cure.as_ref().unwrap().contains(cure),
                "{faults:?}"
            );
        }
    }
}
