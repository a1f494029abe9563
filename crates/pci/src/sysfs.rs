//! What the host's kernel says of one function, and its switches for it.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use cokern_abi::COKERN_FUNCTION_BARS;

use crate::Address;

const BUS: &str = "/sys/bus/pci";
const IORESOURCE_MEM: u64 = 0x200;
/// The low bits of a resource's flags are those of its BAR.
const BAR_KIND: u64 = 0xf;
/// Host, ISA, PCI, CardBus and other bridges, but not those of the class "other".
const BRIDGE_CLASSES: std::ops::Range<u64> = 0x06_0000..0x06_8000;
const IOMMU_CLASS: u64 = 0x08_0600;

/// One that decodes memory.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    pub start: u64,
    pub size: u64,
    pub kind: u64,
}

pub type Bars = [Option<Bar>; COKERN_FUNCTION_BARS as usize];

pub fn name_of(path: &Path) -> String {
    (path.file_name().unwrap_or_default().to_string_lossy()).into()
}

/// A folder that is missing has none.
pub fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

pub fn text(path: PathBuf) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim_end().into())
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

fn parse_bar(line: &str) -> Option<Bar> {
    let mut numbers = line.split(' ').map(hex);
    let (start, last, flags) = (numbers.next()??, numbers.next()??, numbers.next()??);
    (flags & IORESOURCE_MEM != 0 && start != 0).then(|| Bar {
        start,
        size: last - start + 1,
        kind: flags & BAR_KIND,
    })
}

impl Address {
    pub(crate) fn folder(self) -> PathBuf {
        Path::new(BUS).join("devices").join(self.to_string())
    }

    pub(crate) fn attribute(self, name: &str) -> Option<String> {
        text(self.folder().join(name))
    }

    fn link(self, name: &str) -> Option<String> {
        Some(name_of(&self.folder().join(name).read_link().ok()?))
    }

    pub(crate) fn driver(self) -> Option<String> {
        self.link("driver")
    }

    pub(crate) fn driver_override(self) -> Option<String> {
        self.attribute("driver_override")
            .filter(|it| it != "(null)")
    }

    /// The number of its IOMMU group.
    pub(crate) fn group(self) -> Option<String> {
        self.link("iommu_group")
    }

    pub(crate) fn group_members(self) -> impl Iterator<Item = Self> {
        let members = entries(self.folder().join("iommu_group/devices"));
        members.filter_map(|path| name_of(&path).parse().ok())
    }

    pub(crate) fn is_bridge(self) -> bool {
        let class = self.attribute("class").as_deref().and_then(hex);
        class.is_some_and(|class| BRIDGE_CLASSES.contains(&class) || class == IOMMU_CLASS)
            || self.folder().join("pci_bus").exists()
    }

    pub(crate) fn bars(self) -> io::Result<Bars> {
        let table = fs::read_to_string(self.folder().join("resource"))?;
        let mut lines = table.lines();
        Ok(std::array::from_fn(|_| lines.next().and_then(parse_bar)))
    }

    pub(crate) fn set_driver_override(self, driver: Option<&str>) -> io::Result<()> {
        let line = format!("{}\n", driver.unwrap_or_default());
        fs::write(self.folder().join("driver_override"), line)
    }

    /// Returns once the driver has let go.
    pub(crate) fn unbind(self) -> io::Result<()> {
        fs::write(self.folder().join("driver/unbind"), self.to_string())
    }

    pub(crate) fn bind(self, driver: &str) -> io::Result<()> {
        let switch = Path::new(BUS).join("drivers").join(driver).join("bind");
        fs::write(switch, self.to_string())
    }
}

pub fn addresses() -> impl Iterator<Item = Address> {
    entries(Path::new(BUS).join("devices")).filter_map(|path| name_of(&path).parse().ok())
}

pub fn has_driver(name: &str) -> bool {
    Path::new(BUS).join("drivers").join(name).exists()
}

/// How many MSI and MSI-X vectors the functions of this driver have now.
pub fn vectors_of(driver: &str) -> usize {
    let functions = entries(Path::new(BUS).join("drivers").join(driver));
    (functions.flat_map(|function| entries(function.join("msi_irqs")))).count()
}
