//! Writes the kernel and all that it is told into the guest's RAM.

use std::arch::x86_64::__cpuid_count;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cokern_abi::{COKERN_START_LA57, cokern_start};
use cokern_kernels::Image;
use cokern_paging::FIRST_MIB;
use linux_loader::bootparam::{KASLR_FLAG, XLF_5LEVEL_ENABLED};
use vm_memory::ByteValued;
use zerocopy::IntoBytes;

use crate::arguments::has_word;
use crate::{Layout, Node, Vmlinux, acpi, paging, zero_page};

/// The boot protocol puts the 64-bit entry point here.
const ENTRY_OFFSET: u64 = 0x200;
/// In ECX of CPUID's leaf 7.
const CPUID_LA57: u32 = 1 << 16;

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
    /// Loaded in place of the image, which would spend as long on unpacking as on its boot.
    pub vmlinux: Option<&'a Vmlinux>,
    /// Chooses the virtual address of `vmlinux`.
    pub random: u64,
    pub initramfs: &'a [u8],
    pub command_line: &'a str,
    pub extents: &'a [Range<u64>],
    pub low_slot: Range<u64>,
    /// The first is the CPU that boots.
    pub apic_ids: &'a [u32],
    pub spare_apic_id: u32,
    pub nodes: &'a [Node],
    pub seed: [u8; zero_page::SEED_SIZE],
}

/// Two decisions are the decompressor's, and ours when it does not run.
impl Guest<'_> {
    fn virtual_shift(&self) -> Option<u32> {
        (self.vmlinux?.shift(self.random)).filter(|_| !has_word(self.command_line, "nokaslr"))
    }

    fn starts_with_five_levels(&self) -> bool {
        self.vmlinux.is_some()
            && self.image.header.xloadflags & XLF_5LEVEL_ENABLED != 0
            && !has_word(self.command_line, "no5lvl")
            && __cpuid_count(0, 0).eax >= 7
            && __cpuid_count(7, 0).ecx & CPUID_LA57 != 0
    }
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
        guest.nodes,
    );
    let mapped = [FIRST_MIB, layout.reserved.clone(), layout.kernel.clone()];
    let root = layout.page_tables().start;
    let (page_tables, flags) = match guest.starts_with_five_levels() {
        true => (paging::identity_map_la57(root, &mapped), COKERN_START_LA57),
        false => (paging::identity_map(root, &mapped), 0),
    };
    let mut header = guest.image.header;
    header.loadflags |= guest.virtual_shift().map_or(0, |_| KASLR_FLAG);
    let zero_page = zero_page::zero_page(header, layout, &guest.low_slot, rsdp);
    let setup_data = zero_page::setup_data(layout, guest.extents, &guest.seed);
    let command_line = [guest.command_line.as_bytes(), b"\0"].concat();

    put("ACPI tables", layout.acpi(), &tables)?;
    put("page tables", layout.page_tables(), page_tables.as_bytes())?;
    put("boot parameters", layout.zero_page(), zero_page.as_slice())?;
    put("memory map", layout.setup_data(), &setup_data)?;
    put("command line", layout.command_line(), &command_line)?;
    put("initramfs", layout.initramfs.clone(), guest.initramfs)?;
    let entry = load_kernel(ram, layout.kernel.start, guest)
        .map_err(|cause| LoadError::Kernel(guest.path.into(), cause))?;

    Ok(cokern_start {
        control: layout.control().start,
        page_table: root,
        entry: layout.kernel.start + entry,
        argument: layout.zero_page().start,
        flags: flags.into(),
    })
}

/// Returns how far from `start` it is entered. Either form fits in the image's `init_size`.
fn load_kernel(ram: &File, start: u64, guest: &Guest<'_>) -> io::Result<u64> {
    if let Some(vmlinux) = guest.vmlinux {
        let shift = guest.virtual_shift().unwrap_or(0);
        vmlinux.copy(shift, |bytes, place| ram.write_all_at(bytes, start + place))?;
        return Ok(vmlinux.entry);
    }
    let in_file = &guest.image.payload;
    let mut payload =
        vec![0; usize::try_from(in_file.end - in_file.start).map_err(io::Error::other)?];
    File::open(guest.path)?.read_exact_at(&mut payload, in_file.start)?;
    ram.write_all_at(&payload, start)?;
    Ok(ENTRY_OFFSET)
}
