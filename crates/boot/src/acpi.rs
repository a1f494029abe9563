//! ACPI tables for a machine that has the guest's CPUs and nodes, the control area, and nothing else.

use std::ffi::CStr;
use std::ops::Range;

use acpi_tables::Aml;
use acpi_tables::aml::{AddressSpace, AddressSpaceCacheable, Device, Name, ResourceTemplate};
use acpi_tables::fadt::{FADTBuilder, Flags};
use acpi_tables::rsdp::Rsdp;
use acpi_tables::sdt::Sdt;
use acpi_tables::xsdt::XSDT;
use zerocopy::{Immutable, IntoBytes};

use crate::numa::{self, Node};

const OEM: [u8; 6] = *b"COKERN";
const OEM_TABLE: [u8; 8] = *b"GUEST   ";
const HEADER_SIZE: u32 = 36;

/// IA-PC boot flags. That there is no 8042 is said by leaving its bit clear.
const NO_VGA: u16 = 1 << 2;
const NO_CMOS_RTC: u16 = 1 << 5;

const LOCAL_APIC_ADDRESS: u32 = 0xfee0_0000;
const CPU_ENABLED: u32 = 1;

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct LocalApic {
    kind: u8,
    length: u8,
    uid: u8,
    apic_id: u8,
    flags: u32,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct LocalX2apic {
    kind: u8,
    length: u8,
    reserved: u16,
    apic_id: u32,
    flags: u32,
    uid: u32,
}

pub fn table(signature: &[u8; 4], revision: u8, body: &[u8]) -> Sdt {
    let mut table = Sdt::new(*signature, HEADER_SIZE, revision, OEM, OEM_TABLE, 1);
    table.append_slice(body);
    table
}

fn dsdt(control: &Range<u64>) -> Sdt {
    let id = CStr::from_bytes_with_nul(cokern_abi::COKERN_ACPI_HID).expect("a C string");
    let memory = AddressSpace::new_memory(
        AddressSpaceCacheable::Cacheable,
        true,
        control.start,
        control.end - 1,
        None,
    );
    let mut body = Vec::new();
    Device::new(
        "\\_SB_.CKRN".into(),
        vec![
            &Name::new("_HID".into(), &id.to_string_lossy().into_owned()),
            &Name::new("_CRS".into(), &ResourceTemplate::new(vec![&memory])),
        ],
    )
    .to_aml_bytes(&mut body);
    table(b"DSDT", 2, &body)
}

fn fadt(dsdt: u64) -> impl Aml {
    let mut table = FADTBuilder::new(OEM, OEM_TABLE, 1)
        .dsdt_64(dsdt)
        .flag(Flags::HwReducedAcpi)
        // Logical destinations would collide with the host's.
        .flag(Flags::ForceApicPhysicalDestinationMode)
        .flag(Flags::PwrButton)
        .flag(Flags::SlpButton);
    table.iapc_boot_arch = (NO_VGA | NO_CMOS_RTC).into();
    table.finalize()
}

/// Linux takes the first entry for the machine's bootstrap CPU. If that were the guest's own,
/// 6.12 would start no other, and if it were the real one, 6.1 would send it INIT. So it is a CPU
/// that does not exist.
fn madt(spare_apic_id: u32, apic_ids: &[u32]) -> Sdt {
    let short = |id: u32| u8::try_from(id).ok().filter(|&id| id != u8::MAX);
    // Linux reads all short entries before any long one, and the spare one has to stay first.
    let use_short = short(spare_apic_id).is_some();

    let mut body = [LOCAL_APIC_ADDRESS, 0].as_bytes().to_vec();
    for &id in [spare_apic_id].iter().chain(apic_ids) {
        match short(id).filter(|_| use_short) {
            Some(id) => {
                let entry = LocalApic {
                    kind: 0,
                    length: 8,
                    uid: id,
                    apic_id: id,
                    flags: CPU_ENABLED,
                };
                body.extend(entry.as_bytes());
            }
            None => {
                let entry = LocalX2apic {
                    kind: 9,
                    length: 16,
                    reserved: 0,
                    apic_id: id,
                    flags: CPU_ENABLED,
                    uid: id,
                };
                body.extend(entry.as_bytes());
            }
        }
    }
    table(b"APIC", 5, &body)
}

/// All tables, to be put at `base`, and the address of the RSDP among them.
pub fn tables(
    base: u64,
    control: &Range<u64>,
    spare_apic_id: u32,
    apic_ids: &[u32],
    nodes: &[Node],
) -> (Vec<u8>, u64) {
    let mut bytes = Vec::new();
    let mut add = |table: &dyn Aml| {
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        let address = base + bytes.len() as u64;
        table.to_aml_bytes(&mut bytes);
        address
    };
    let dsdt = add(&dsdt(control));
    let mut xsdt = XSDT::new(OEM, OEM_TABLE, 1);
    xsdt.add_entry(add(&fadt(dsdt)));
    xsdt.add_entry(add(&madt(spare_apic_id, apic_ids)));
    if nodes.len() > 1 {
        xsdt.add_entry(add(&numa::srat(nodes)));
        xsdt.add_entry(add(&numa::slit(nodes)));
    }
    let xsdt = add(&xsdt);
    let rsdp = add(&Rsdp::new(OEM, xsdt));
    (bytes, rsdp)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry's type and APIC id.
    fn entries(spare: u32, ids: &[u32]) -> Vec<(u8, u32)> {
        let table = madt(spare, ids);
        assert_eq!(
            table
                .as_slice()
                .iter()
                .fold(0u8, |sum, &byte| sum.wrapping_add(byte)),
            0
        );
        let mut rest = &table.as_slice()[44..];
        let mut found = Vec::new();
        while let [kind, length, ..] = *rest {
            let id = match kind {
                0 => rest[3].into(),
                _ => u32::from_le_bytes(rest[4..8].try_into().unwrap()),
            };
            found.push((kind, id));
            rest = &rest[length.into()..];
        }
        found
    }

    #[test]
    fn ids_from_255_take_x2apic_entries() {
        assert_eq!(
            entries(6, &[254, 255, 700]),
            [(0, 6), (0, 254), (9, 255), (9, 700)]
        );
    }

    #[test]
    fn a_spare_id_above_255_still_comes_first() {
        assert_eq!(entries(512, &[4, 300]), [(9, 512), (9, 4), (9, 300)]);
    }

    #[test]
    fn the_largest_machine_fits_its_place() {
        let ids: Vec<u32> = (1..8192).collect();
        let node = |apic_ids: &[u32]| Node {
            apic_ids: apic_ids.into(),
            memory: vec![0..1; 2],
            distances: vec![20; 128],
        };
        let nodes: Vec<_> = ids.chunks(64).map(node).collect();
        let (bytes, _) = tables(0, &(0..0x4000), 8192, &ids, &nodes);
        assert!(bytes.len() as u64 <= crate::layout::ACPI_SIZE);
    }
}
