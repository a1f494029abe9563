//! The guest's kernel command line.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Each keeps the guest off something that belongs to the host or to the whole machine.
const SAFETY: &[&str] = &[
    // The IO-APICs, the 8259's trigger modes, PCI, the serial ports, port 0x80 and the IOMMU.
    "noapic",
    "acpi=noirq",
    "acpi_sci=edge",
    "apic_extnmi=none",
    "pci=off",
    "8250.nr_uarts=0",
    "io_delay=none",
    "iommu=off",
    // A broadcast IPI reaches every kernel.
    "no_ipi_broadcast=1",
    // With one CPU, Linux would strip the LOCK prefixes that shared memory needs.
    "noreplace-smp",
    // Each of these would reset the machine, or start CPUs from memory that is no longer ours.
    "panic=0",
    "sysctl.kernel.kexec_load_disabled=1",
    "nohibernate",
    // State that a core, a package or the machine shares.
    "tsc=reliable",
    "dis_ucode_ldr",
    "nmi_watchdog=0",
    "mce=ignore_ce",
    "nosgx",
    "mem_encrypt=off",
    "intel_pstate=disable",
    "intel_idle.max_cstate=0",
    "rdt=!cmt,!mbmtotal,!mbmlocal,!l3cat,!l3cdp,!l2cat,!l2cdp,!mba,!smba,!bmec",
    // Where the host is itself virtual, its hypervisor would go on writing to reclaimed RAM.
    "nopv",
    // KVM can hold INIT back; the others drive a package, the memory controller or a port.
    "module_blacklist=kvm_intel,kvm_amd,intel_uncore,intel_uncore_frequency,intel_rapl_msr,rapl,\
     intel_powerclamp,x86_pkg_temp_thermal,isst_if_common,ipmi_si,pcspkr,edac_mce_amd,amd64_edac,\
     sb_edac,skx_edac,i10nm_edac,i7core_edac,ie31200_edac,igen6_edac,pnd2_edac",
];

/// A user's own adds to these or may replace them.
const DEFAULTS: &[&str] = &[
    // The first would point the package's one hardware feedback table into the guest's RAM. The
    // second reads and clears a register of AMD's chipset. The rest are the blacklisted modules,
    // where they are built in. A second list adds to this one.
    "initcall_blacklist=thermal_throttle_init_device,print_s5_reset_status_mmio,\
     vmx_init,vt_init,svm_init,intel_uncore_init,rapl_pmu_init,pkg_temp_thermal_init,powerclamp_init",
    // The host reads the log from RAM. Every message rings for it, and none is printed.
    "console=null",
    "ignore_loglevel",
    "printk.devkmsg=on",
    // The self-tests of the kernel's ciphers are a quarter of all that a guest's start costs.
    "cryptomgr.notests",
    // Process 1 is given each word that Linux does not know, but for those before this.
    "rdinit=/init",
];

/// A guest gets its entropy from the host. This source tests itself for a tenth of the boot, and
/// only FIPS mode needs it.
const NO_JITTER: &str = "initcall_blacklist=jent_mod_init ";

const EARLY_CONSOLE: &str =
    "the serial ports are the host's, and `cokern logs -f` shows early boot without one";

/// Names that undo a safety argument without being one. Each also covers its longer forms.
const HAZARDS: &[(&str, &str)] = &[
    ("acpi_rsdp", "the guest would read the host's tables"),
    ("amd_iommu", "the IOMMU is the host's"),
    (
        "disable_cpu_apicid",
        "the guest would start a CPU that is not its own",
    ),
    ("disableapic", "doorbells need the local APIC"),
    ("earlycon", EARLY_CONSOLE),
    ("earlyprintk", EARLY_CONSOLE),
    ("enable_mtrr_cleanup", "the MTRRs are the host's"),
    ("i8042.", "the keyboard controller is the host's"),
    ("intel_iommu", "the IOMMU is the host's"),
    ("memmap", "the guest could use RAM that is not its own"),
    ("nolapic", "doorbells need the local APIC"),
    ("nomce", "a machine check would shut the whole machine down"),
    ("nox2apic", "both kernels must use one APIC mode"),
    (
        "sysctl.kernel.nmi_watchdog",
        "the guest would program counters that raise NMIs",
    ),
    ("8250_core.", "the serial ports are the host's"),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArgumentError {
    #[error("cannot append {0:?}: it would undo {1}, which protects the host; leave it out")]
    Undoes(String, &'static str),
    #[error("cannot append {0:?}: {1}; leave it out")]
    Hazard(String, &'static str),
    #[error(
        "cannot append so much: the command line would have {length} bytes, and this kernel takes \
         {limit}; shorten --append"
    )]
    TooLong { length: usize, limit: usize },
}

/// What `--append` gave, checked to undo no safety argument.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExtraArguments(String);

impl ExtraArguments {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The value that the last `name=` has.
    pub fn value_of(&self, name: &str) -> Option<&str> {
        let words = self.0.split(' ').map(|word| word.trim_matches('"'));
        let mut pairs = words.filter_map(|word| word.split_once('='));
        pairs
            .rfind(|(key, _)| *key == name)
            .map(|(_, value)| value.trim_matches('"'))
    }

    pub fn has_word(&self, word: &str) -> bool {
        has_word(&self.0, word)
    }

    /// `ours` are trusted, and come first so that the user's can replace them.
    pub fn after(&self, ours: &[String]) -> Self {
        Self([ours, std::slice::from_ref(&self.0)].concat().join(" "))
    }
}

pub(crate) fn has_word(line: &str, word: &str) -> bool {
    line.split(' ').any(|given| given == word)
}

fn name_of(argument: &str) -> &str {
    argument.split_once('=').map_or(argument, |(name, _)| name)
}

/// By name and by number, the CPU features without which Linux leaves machine checks off.
fn is_machine_check_feature(feature: &str) -> bool {
    ["mce", "7", "mca", "14"].contains(&feature)
}

fn check(word: &str) -> Result<(), ArgumentError> {
    // Linux drops quotes, and takes - for _ and, in a sysctl's name, / for a dot.
    let plain = word.replace('"', "");
    let spell = |name: &str| name.replace('-', "_").replace('/', ".");
    let name = match spell(name_of(&plain)).as_str() {
        "sysctl.kernel.panic" | "kernel.panic" => "panic".to_owned(),
        // Linux matches these by prefix, so "mceoff" is "mce=off".
        name if name.starts_with("mce") || name.starts_with("rdt") => name[..3].to_owned(),
        "apic" if plain == "apic" => "noapic".to_owned(),
        "console" if plain.starts_with("console=uart") => "earlycon".to_owned(),
        "clearcpuid" if plain.split(['=', ',']).any(is_machine_check_feature) => "mce".to_owned(),
        name => name.to_owned(),
    };

    if let Some((_, why)) = HAZARDS.iter().find(|(start, _)| name.starts_with(start)) {
        return Err(ArgumentError::Hazard(word.to_owned(), why));
    }
    match SAFETY.iter().find(|ours| spell(name_of(ours)) == name) {
        Some(ours) if *ours != plain => {
            let shown = if ours.len() > 40 { name_of(ours) } else { ours };
            Err(ArgumentError::Undoes(word.to_owned(), shown))
        }
        _ => Ok(()),
    }
}

impl FromStr for ExtraArguments {
    type Err = ArgumentError;

    /// Quotes hide nothing, as the earliest parser ignores them. To Linux, the byte 0xa0 is a
    /// space even within a UTF-8 character.
    fn from_str(text: &str) -> Result<Self, ArgumentError> {
        text.as_bytes()
            .split(|&byte| byte <= b' ' || byte == 0xa0)
            .try_for_each(|word| check(&String::from_utf8_lossy(word)))?;
        Ok(Self(text.trim().replace(char::is_control, " ")))
    }
}

/// `limit` is the image's `cmdline_size`. The user's part comes last, where an open quote or a
/// `--` cannot swallow ours.
pub fn command_line(
    cpus: usize,
    tsc_khz: u32,
    spare_apic_id: u32,
    extra: &ExtraArguments,
    limit: u32,
) -> Result<String, ArgumentError> {
    let jitter = extra.value_of("fips").map_or(NO_JITTER, |_| "");
    let line = format!(
        "{} {jitter}{} disable_cpu_apicid={spare_apic_id} possible_cpus={cpus} tsc_early_khz={tsc_khz} {}",
        SAFETY.join(" "),
        DEFAULTS.join(" "),
        extra.0
    );
    let (length, limit) = (line.trim_end().len(), limit as usize);
    if length > limit {
        return Err(ArgumentError::TooLong { length, limit });
    }
    Ok(line.trim_end().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn harmless_arguments_come_last() {
        let text = "nohz_full=1 apic=debug console=hvc0 clearcpuid=smap panic_on_warn=1 initcall_blacklist=foo dyndbg=\"file a.c +p\" pci=off";
        let line = command_line(2, 3_000_000, 9, &text.parse().unwrap(), 2047).unwrap();
        assert!(line.starts_with("noapic "));
        assert!(line.contains(" disable_cpu_apicid=9 possible_cpus=2 tsc_early_khz=3000000 "));
        assert!(line.ends_with(text));
    }

    #[test]
    fn no_spelling_undoes_a_safety_argument() {
        for text in [
            "pci=on",
            "quiet panic=-1",
            "\"panic=1\"",
            "panic=\"1\"",
            "a\tacpi=off",
            "a\nmce=off",
            "mceoff",
            "nomce",
            "no-ipi-broadcast=0",
            "sysctl.kernel.panic=5",
            "sysctl/kernel/kexec_load_disabled=0",
            "x=\"a memmap=1G@0 b\"",
            "\u{e0}iommu=soft",
            "module_blacklist=foo",
            "8250.nr_uarts=4",
            "i8042.nopnp",
            "apic",
            "rdtl3cat",
            "clearcpuid=smap,mca",
            "console=uart8250,io,0x3f8",
            "earlyprintk=serial",
            "disable_cpu_apicid=1",
        ] {
            assert!(text.parse::<ExtraArguments>().is_err(), "{text}");
        }
    }

    #[test]
    fn fips_mode_keeps_its_source_of_entropy() {
        let line = |text: &str| command_line(1, 1, 1, &text.parse().unwrap(), 2047).unwrap();
        assert!(line("").contains(NO_JITTER) && !line("fips=1").contains(NO_JITTER));
    }

    #[test]
    fn the_last_value_counts() {
        let extra: ExtraArguments = "nfsroot=x root=/dev/vda1 \"root=/dev/vda2\" ro"
            .parse()
            .unwrap();
        assert_eq!(extra.value_of("root"), Some("/dev/vda2"));
        assert_eq!(extra.value_of("ro"), None);
    }

    #[test]
    fn a_line_that_linux_would_cut_is_refused() {
        let extra = "x".repeat(2000).parse().unwrap();
        let error = command_line(1, 1, 1, &extra, 2047).unwrap_err();
        assert!(matches!(error, ArgumentError::TooLong { limit: 2047, .. }));
    }
}
