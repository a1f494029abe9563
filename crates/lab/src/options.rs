//! The options of `cokern lab`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// How many CPUs the machine has
    #[arg(long, value_name = "COUNT", default_value_t = 6, value_parser = clap::value_parser!(u32).range(1..=255))]
    pub cpus: u32,
    /// How much RAM it has
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = cokern_placement::parse_size)]
    pub memory: u64,
    /// The kernel that it boots
    #[arg(long, value_name = "RELEASE", default_value = "6.12")]
    pub kernel: OsString,
    /// Its firmware
    #[arg(long, value_enum, ignore_case = true, default_value_t = Firmware::Bios)]
    pub firmware: Firmware,
    /// The mode of its local APICs [default: x2apic, or xapic with --icount or on QEMU before 9.0]
    #[arg(long, value_enum, ignore_case = true)]
    pub apic: Option<Apic>,
    /// Whose CPUs it has
    #[arg(long, value_enum, ignore_case = true, default_value_t = Vendor::Amd)]
    pub vendor: Vendor,
    /// Divide its CPUs and RAM evenly among this many NUMA nodes
    #[arg(long, value_name = "NODES", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=64))]
    pub numa: u32,
    /// How many of its CPUs share each core
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=8))]
    pub threads: u32,
    /// Translate its devices' DMA through an IOMMU: Intel's, or with --iommu=amd AMD's
    #[arg(long, value_enum, ignore_case = true, value_name = "VENDOR", num_args = 0..=1, require_equals = true, default_missing_value = "intel")]
    pub iommu: Option<Vendor>,
    /// Use five-level paging
    #[arg(long)]
    pub la57: bool,
    /// Count instructions: a nanosecond inside is one instruction, summed over all CPUs
    #[arg(long)]
    pub icount: bool,
    /// Boot this Xen, uncompressed, whose dom0 gets the first CPU and half of the RAM
    #[arg(long, value_name = "FILE", conflicts_with_all = ["apic", "firmware", "iommu", "la57"])]
    pub xen: Option<PathBuf>,
    /// Stop it after this long, with status 125
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub timeout: Option<Duration>,
    /// Pass this to QEMU, after the lab's own arguments (repeatable)
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub qemu_arg: Vec<OsString>,
    /// What to run in it, as root [default: a shell]
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Firmware {
    Bios,
    Uefi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Apic {
    X2apic,
    Xapic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Vendor {
    Amd,
    Intel,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    (text.strip_suffix('s').unwrap_or(text).parse().ok())
        .filter(|seconds| *seconds > 0.0 && *seconds <= 1e9)
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds above 0 and up to 1000000000, such as 300")
}
