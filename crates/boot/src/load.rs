//! Writes the kernel and all that it is told into the guest's RAM.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cokern_abi::cokern_start;
use cokern_kernels::Image;
use vm_memory::ByteValued;
use zerocopy::IntoBytes;

use crate::{Layout, acpi, paging, zero_page};

/// The boot protocol puts the 64-bit entry point here.
const ENTRY_OFFSET: u64 = 0x200;
/// cokern.ko's stub runs there, and the decompressor reads the BIOS data area.
const FIRST_MIB: Range<u64> = 0..1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot load the kernel {0:?}: {1}; if it was being rewritten, try again")]
    Kernel(PathBuf, #[source] io::Error),
    #[error("cannot load the guest: no room for its {0}")]
    NoRoom(&'static str),
    #[error("cannot write the guest's {0} to its RAM: {1}")]
    Write(&'static str, #[source] io::Error),
}

/// Everything that a guest starts with.
pub struct Guest<'a> {
    pub path: &'a Path,
    pub image: &'a Image,
    pub initramfs: &'a [u8],
    pub command_line: &'a str,
    pub extents: &'a [Range<u64>],
    pub low_slot: Range<u64>,
    /// The first is the CPU that boots.
    pub apic_ids: &'a [u32],
    pub spare_apic_id: u32,
    pub seed: [u8; zero_page::SEED_SIZE],
}

/// `ram` is zeroed, and its offsets are physical addresses.
pub fn load(ram: &File, layout: &Layout, guest: &Guest<'_>) -> Result<cokern_start, LoadError> {
    let put = |what, place: Range<u64>, bytes: &[u8]| {
        if bytes.len() as u64 > place.end - place.start {
            return Err(LoadError::NoRoom(what));
        }
        ram.write_all_at(bytes, place.start)
            .map_err(|cause| LoadError::Write(what, cause))
    };

    let (tables, rsdp) = acpi::tables(
        layout.acpi().start,
        &layout.control(),
        guest.spare_apic_id,
        guest.apic_ids,
    );
    let mapped = [FIRST_MIB, layout.reserved.clone(), layout.kernel.clone()];
    let page_tables = paging::identity_map(layout.page_tables().start, &mapped);
    let zero_page = zero_page::zero_page(guest.image.header, layout, &guest.low_slot, rsdp);
    let setup_data = zero_page::setup_data(layout, guest.extents, &guest.seed);
    let command_line = [guest.command_line.as_bytes(), b"\0"].concat();

    put("ACPI tables", layout.acpi(), &tables)?;
    put("page tables", layout.page_tables(), page_tables.as_bytes())?;
    put("boot parameters", layout.zero_page(), zero_page.as_slice())?;
    put("memory map", layout.setup_data(), &setup_data)?;
    put("command line", layout.command_line(), &command_line)?;
    put("initramfs", layout.initramfs.clone(), guest.initramfs)?;
    let payload =
        read_payload(guest).map_err(|cause| LoadError::Kernel(guest.path.into(), cause))?;
    put("kernel", layout.kernel.clone(), &payload)?;

    Ok(cokern_start {
        control: layout.control().start,
        page_table: layout.page_tables().start,
        entry: layout.kernel.start + ENTRY_OFFSET,
        argument: layout.zero_page().start,
    })
}

fn read_payload(guest: &Guest<'_>) -> io::Result<Vec<u8>> {
    let Range { start, end } = guest.image.payload;
    let mut payload = vec![0; usize::try_from(end - start).map_err(io::Error::other)?];
    let mut file = File::open(guest.path)?;
    file.seek(SeekFrom::Start(start))?;
    file.read_exact(&mut payload)?;
    Ok(payload)
}
