//! Every function that could be lent, for `cokern topology`.

use serde::Serialize;

use crate::{Address, sysfs};

/// By base class.
const KINDS: [(&str, &str); 8] = [
    ("0x01", "storage"),
    ("0x02", "network"),
    ("0x03", "display"),
    ("0x04", "multimedia"),
    ("0x07", "communication"),
    ("0x0c", "serial bus"),
    ("0x0d", "wireless"),
    ("0x12", "accelerator"),
];

#[derive(Debug, Serialize)]
pub struct Summary {
    pub address: String,
    pub kind: &'static str,
    pub node: Option<u32>,
    pub driver: Option<String>,
    pub iommu_group: Option<u32>,
}

/// Without bridges, in the order of their addresses.
pub fn survey() -> Vec<Summary> {
    let mut addresses: Vec<_> = sysfs::addresses().filter(|it| !it.is_bridge()).collect();
    addresses.sort();
    let summary = |address: Address| {
        let class = address.attribute("class").unwrap_or_default();
        let kind = KINDS.iter().find(|(start, _)| class.starts_with(start));
        Summary {
            address: address.to_string(),
            kind: kind.map_or("other", |(_, kind)| kind),
            node: (address.attribute("numa_node")).and_then(|it| it.parse().ok()),
            driver: address.driver(),
            iommu_group: address.group().and_then(|it| it.parse().ok()),
        }
    };
    addresses.into_iter().map(summary).collect()
}
