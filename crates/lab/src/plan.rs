//! From the options to QEMU's command line. Nothing here has an effect.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::Path;

use crate::options::{Apic, Firmware, Options, Vendor};

pub const SESSION_PORT: &str = "cokern.session";

/// One tick an instruction, and one instruction a nanosecond.
const ICOUNT_KHZ: u128 = 1_000_000;
/// Debian's CONFIG_HZ.
const KERNEL_HZ: u128 = 250;

const MIB: u64 = 1 << 20;
const LEAST_MEMORY: u64 = 256 * MIB;
const MOST_MEMORY: u64 = 512 << 30;

/// Before this, a kernel that patches its own code can crash on parallel CPUs.
const PARALLEL_SINCE: QemuVersion = QemuVersion(8, 1);
const X2APIC_SINCE: QemuVersion = QemuVersion(9, 0);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot divide {cpus} CPUs evenly for --numa {numa} and --threads {threads}; pass --cpus {would_work}"
    )]
    UnevenCpus {
        cpus: u32,
        numa: u32,
        threads: u32,
        would_work: u32,
    },
    #[error(
        "cannot give the lab {0} bytes of memory: it takes from 256M to 512G; pass a size such as --memory 4G"
    )]
    Memory(u64),
    #[error("cannot use --apic x2apic: QEMU {}.{} does not emulate it; install QEMU 9.0 or later, or pass --apic xapic", .0.0, .0.1)]
    NoX2apic(QemuVersion),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QemuVersion(pub u32, pub u32);

impl QemuVersion {
    /// Reads what `--version` prints.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text
            .split_once("version ")?
            .1
            .split(|c: char| !c.is_ascii_digit());
        Some(Self(
            numbers.next()?.parse().ok()?,
            numbers.next()?.parse().ok()?,
        ))
    }
}

/// What QEMU boots, and the descriptors that it inherits.
pub struct Wiring<'a> {
    pub kernel: &'a Path,
    /// The rate of this machine's time-stamp counter.
    pub tsc_khz: u128,
    pub initramfs: RawFd,
    pub console: RawFd,
    pub session: RawFd,
    /// Each virtiofs tag, with the socket to its server.
    pub shares: &'a [(&'a str, RawFd)],
}

/// A machine that this QEMU can emulate.
#[derive(Debug)]
pub struct Plan<'a> {
    options: &'a Options,
    parallel: bool,
    x2apic: bool,
}

impl<'a> Plan<'a> {
    pub fn new(options: &'a Options, qemu: QemuVersion) -> Result<Self, Error> {
        let Options {
            cpus,
            numa,
            threads,
            memory,
            ..
        } = *options;
        if cpus % (numa * threads) != 0 {
            let would_work = cpus.next_multiple_of(numa * threads);
            return Err(Error::UnevenCpus {
                cpus,
                numa,
                threads,
                would_work,
            });
        }
        if !(LEAST_MEMORY..=MOST_MEMORY).contains(&memory) {
            return Err(Error::Memory(memory));
        }
        let x2apic = match options.apic {
            Some(Apic::X2apic) if qemu < X2APIC_SINCE => return Err(Error::NoX2apic(qemu)),
            Some(apic) => apic == Apic::X2apic,
            None => qemu >= X2APIC_SINCE && !options.icount && options.xen.is_none(),
        };
        // Lending a device changes the memory map under the other CPUs' accesses to their xAPICs.
        let remaps_under_apic = options.iommu.is_some() && !x2apic;
        Ok(Self {
            options,
            parallel: qemu >= PARALLEL_SINCE && !options.icount && !remaps_under_apic,
            x2apic,
        })
    }

    /// Whether the kernel can be entered past its own unpacker, which UEFI needs and which is what
    /// turns five-level paging on.
    pub fn can_skip_unpacker(&self) -> bool {
        self.options.firmware == Firmware::Bios && !self.options.la57
    }

    pub fn arguments(&self, wiring: &Wiring<'_>) -> Vec<OsString> {
        // No part of these holds a space or anything that a user typed.
        let lines = [self.machine(), self.memory(), devices(wiring)].concat();
        let mut arguments: Vec<OsString> = lines
            .iter()
            .flat_map(|line| line.split(' '))
            .map(Into::into)
            .collect();
        arguments.extend(self.boot_files(wiring));
        arguments.extend(self.options.qemu_arg.iter().cloned());
        arguments
    }

    fn boot_files(&self, wiring: &Wiring<'_>) -> [OsString; 6] {
        let line = self.kernel_arguments(wiring.tsc_khz);
        let initramfs = format!("/proc/self/fd/{}", wiring.initramfs);
        let Some(xen) = &self.options.xen else {
            return boot(wiring.kernel, line, initramfs.into());
        };
        // Linux and its initramfs become Xen's modules.
        let mut modules = OsString::from(wiring.kernel);
        modules.push(format!(" {},{initramfs}", line.replace("=ttyS0", "=hvc0")));
        let mib = self.options.memory / MIB / 2;
        let dom0 = format!("dom0_mem={mib}M,max:{mib}M dom0_max_vcpus=1 dom0_vcpus_pin");
        boot(xen, format!("console=com1 {dom0}"), modules)
    }

    fn machine(&self) -> Vec<String> {
        let Options {
            cpus,
            numa,
            threads,
            ..
        } = *self.options;
        let mut lines = vec![
            "-nodefaults -no-user-config -display none -no-reboot".into(),
            "-machine q35,sata=off,smbus=off,i8042=off,vmport=off".into(),
            format!("-accel tcg,{}", self.accelerator()),
            format!("-cpu {}", self.cpu()),
            format!(
                "-smp {cpus},sockets={numa},cores={},threads={threads}",
                cpus / numa / threads
            ),
        ];
        if self.options.firmware == Firmware::Uefi {
            lines.push("-bios OVMF.fd".into());
        }
        if self.options.icount {
            lines.push("-icount shift=0,sleep=off -seed 1 -rtc base=2026-01-01,clock=vm".into());
        }
        // Linux leaves x2APIC mode unless it can remap interrupts.
        let wide = switch(self.x2apic);
        lines.extend(
            match self.options.iommu.or(self.x2apic.then_some(Vendor::Intel)) {
                Some(Vendor::Intel) => Some(format!("-device intel-iommu,intremap=on,eim={wide}")),
                // With pt, QEMU lets all DMA through.
                Some(Vendor::Amd) => {
                    Some(format!("-device amd-iommu,intremap=on,xtsup={wide},pt=off"))
                }
                None => None,
            },
        );
        lines
    }

    fn accelerator(&self) -> &'static str {
        match (self.parallel, self.options.icount && self.x2apic) {
            (true, _) => "thread=multi",
            (false, false) => "thread=single",
            // QEMU aborts if the APIC timer's MSR is read in the middle of a translated block.
            (false, true) => "thread=single,one-insn-per-tb=on",
        }
    }

    fn cpu(&self) -> String {
        let identity = match self.options.vendor {
            Vendor::Intel => "vendor=GenuineIntel,family=6,model=94,stepping=3,svm=off",
            // Linux looks for AMD's threads in a CPUID leaf that QEMU fills in but, under TCG,
            // announces only if forced to.
            Vendor::Amd if self.options.threads > 1 => {
                "vendor=AuthenticAMD,family=25,model=1,xlevel=0x8000001e,topoext=on,x-force-features=on"
            }
            Vendor::Amd => "vendor=AuthenticAMD",
        };
        // With ERMS and FSRM, Linux and libc copy by `rep movsb`, which TCG runs a byte at a time.
        // With MONITOR, an offline CPU waits in `mwait`, where TCG spins.
        format!(
            "max,{identity},x2apic={},la57={},erms=off,fsrm=off,monitor=off",
            switch(self.x2apic),
            switch(self.options.la57)
        )
    }

    /// RAM is shared because the file servers read and write it.
    fn memory(&self) -> Vec<String> {
        let Options {
            cpus, numa, memory, ..
        } = *self.options;
        let node_mib = memory.div_ceil(MIB * u64::from(numa));
        let mut lines = vec![format!("-m {}M", node_mib * u64::from(numa))];
        for node in 0..numa {
            lines.push(format!(
                "-object memory-backend-memfd,id=ram{node},size={node_mib}M,share=on"
            ));
            let (first, last) = (node * cpus / numa, (node + 1) * cpus / numa - 1);
            lines.push(match numa {
                1 => "-machine memory-backend=ram0".into(),
                _ => format!("-numa node,nodeid={node},cpus={first}-{last},memdev=ram{node}"),
            });
        }
        lines
    }

    fn kernel_arguments(&self, tsc_khz: u128) -> String {
        // The timer checks compare clocks that drift apart whenever the emulator waits for a core.
        let mut arguments = format!(
            "console=ttyS0 loglevel=5 panic=-1 tsc=reliable no_timer_check cryptomgr.notests intel_iommu={}",
            switch(self.options.iommu.is_some())
        );
        let tsc_khz = if self.options.icount {
            ICOUNT_KHZ
        } else {
            tsc_khz
        };
        arguments += &format!(
            " tsc_early_khz={tsc_khz} lpj={}",
            tsc_khz * 1000 / KERNEL_HZ
        );
        if self.parallel && !self.x2apic {
            // While PCI is probed, QEMU can give another CPU's APIC access a stale memory map. The
            // agent starts the others afterwards.
            arguments += " maxcpus=1 noreplace-smp";
        }
        if self.options.icount {
            // The clock leaps while a task waits for a file, which would look like a hang.
            arguments += " nokaslr sysctl.kernel.hung_task_timeout_secs=0";
        }
        arguments
    }
}

fn boot(kernel: &Path, line: String, initrd: OsString) -> [OsString; 6] {
    [
        "-kernel".into(),
        kernel.into(),
        "-append".into(),
        line.into(),
        "-initrd".into(),
        initrd,
    ]
}

fn devices(wiring: &Wiring<'_>) -> Vec<String> {
    let mut lines = vec![
        format!(
            "-chardev socket,id=console,fd={} -serial chardev:console",
            wiring.console
        ),
        format!("-chardev socket,id=session,fd={}", wiring.session),
        "-device virtio-serial-pci,max_ports=2".into(),
        format!("-device virtserialport,chardev=session,name={SESSION_PORT}"),
    ];
    for (tag, socket) in wiring.shares {
        lines.push(format!(
            "-chardev socket,id={tag},fd={socket} -device vhost-user-fs-pci,chardev={tag},tag={tag}"
        ));
    }
    lines
}

fn switch(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    const NEW: QemuVersion = QemuVersion(10, 0);
    const OLD: QemuVersion = QemuVersion(7, 2);

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        options: Options,
    }

    /// The arguments, joined by `|`.
    fn plan(line: &str, qemu: QemuVersion) -> Result<String, Error> {
        let options = Line::parse_from(["lab"].into_iter().chain(line.split_whitespace())).options;
        let wiring = Wiring {
            kernel: Path::new("/a, b/vmlinuz"),
            tsc_khz: 2_000_000,
            initramfs: 3,
            console: 4,
            session: 5,
            shares: &[("root", 6)],
        };
        Ok(Plan::new(&options, qemu)?
            .arguments(&wiring)
            .join("|".as_ref())
            .into_string()
            .unwrap())
    }

    #[test]
    fn each_option_changes_the_machine() {
        let default = plan("", NEW).unwrap();
        for (line, effect) in [
            (
                "--cpus 8 --numa 2 --threads 2",
                "|8,sockets=2,cores=2,threads=2|",
            ),
            ("--numa 3", "nodeid=2,cpus=4-5,memdev=ram2"),
            ("--numa 3 --memory 1G", "-m|1026M|"),
            ("--threads 2", "topoext=on"),
            ("--firmware UEFI", "OVMF"),
            ("--apic xapic", "x2apic=off"),
            ("--apic xapic", "maxcpus=1"),
            ("--vendor intel", "GenuineIntel"),
            ("--iommu", "intel_iommu=on"),
            ("--iommu=amd", "amd-iommu"),
            ("--iommu --apic xapic", "thread=single|"),
            ("--la57", "la57=on"),
            ("--xen x", "-kernel|x|-append|console=com1 dom0_mem=2048M"),
            ("--xen x", "|-initrd|/a, b/vmlinuz console=hvc0 "),
            ("--icount", "thread=single|"),
            ("--icount", "x2apic=off"),
            ("--icount --apic x2apic", "one-insn-per-tb=on"),
            ("--icount", "tsc_early_khz=1000000 lpj=4000000"),
        ] {
            assert!(plan(line, NEW).unwrap().contains(effect), "{line}");
            assert!(!default.contains(effect), "{line}");
        }
    }

    #[test]
    fn an_old_qemu_gets_what_it_can_run() {
        let arguments = plan("", OLD).unwrap();
        assert!(
            arguments.contains("thread=single")
                && arguments.contains("x2apic=off")
                && !arguments.contains("intel-iommu")
        );
        assert_eq!(plan("--apic x2apic", OLD), Err(Error::NoX2apic(OLD)));
    }

    #[test]
    fn paths_stay_whole_and_extra_arguments_come_last() {
        let arguments = plan("--qemu-arg -device --qemu-arg=edu -- ls -l", NEW).unwrap();
        assert!(
            arguments.contains("|-kernel|/a, b/vmlinuz|") && arguments.ends_with("|-device|edu")
        );
    }

    #[test]
    fn impossible_machines_are_refused() {
        assert!(matches!(
            plan("--numa 4", NEW),
            Err(Error::UnevenCpus { would_work: 8, .. })
        ));
        assert!(matches!(plan("--memory 16M", NEW), Err(Error::Memory(_))));
    }

    #[test]
    fn versions_are_read() {
        assert_eq!(
            QemuVersion::parse("QEMU emulator version 10.0.2 (Debian 1:10.0.2)"),
            Some(NEW)
        );
        assert_eq!(QemuVersion::parse("no such thing"), None);
    }
}
