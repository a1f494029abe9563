//! `cokern dump`: a guest's RAM as an ELF core, in the form that kdump's /proc/vmcore has.

mod elf;
mod vmcoreinfo;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cokern_log::Ram;

use vmcoreinfo::Vmcoreinfo;

const PAGE: usize = 4096;
/// Extents are whole multiples of it.
const CHUNK: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its RAM went back to the host meanwhile; start it with --keep-crashed")]
    Gone,
    #[error("it was interrupted")]
    Interrupted,
    #[error("{0}; choose a place with room for its RAM")]
    Write(#[from] io::Error),
}

/// `kernel` is where its image was loaded. Pages of zeros become holes. `progress` is told how many
/// bytes are done, and says whether to go on. Returns whether VMCOREINFO was found.
pub fn write_core(
    ram: &impl Ram,
    extents: &[Range<u64>],
    kernel: &Range<u64>,
    core: &File,
    progress: impl Fn(u64) -> bool,
) -> Result<bool, Error> {
    let start = elf::start_of_ram(extents.len());
    let (mut chunk, mut done, mut info) = (vec![0; CHUNK], 0, None);
    for address in extents.iter().flat_map(|it| it.clone().step_by(CHUNK)) {
        ram.read(address, &mut chunk).map_err(|_| Error::Gone)?;
        let mut pages = (0..CHUNK).step_by(PAGE);
        info = info.or_else(|| pages.find_map(|at| Vmcoreinfo::parse(&chunk[at..], kernel)));
        write_sparsely(core, &chunk, start + done)?;
        done += CHUNK as u64;
        if !progress(done) {
            return Err(Error::Interrupted);
        }
    }
    core.set_len(start + done)?;
    core.write_all_at(&elf::head(extents, kernel, info.as_ref()), 0)?;
    Ok(info.is_some())
}

fn write_sparsely(file: &File, bytes: &[u8], mut offset: u64) -> io::Result<()> {
    let is_blank = |page: &[u8; PAGE]| *page == [0; PAGE];
    for run in (bytes.as_chunks().0).chunk_by(|one, next| is_blank(one) == is_blank(next)) {
        if !is_blank(&run[0]) {
            file.write_all_at(run.as_flattened(), offset)?;
        }
        offset += run.as_flattened().len() as u64;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn each_address_is_found_through_the_headers_and_zeros_take_no_room() {
        let (ram, mut core) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        ram.set_len(24 * MIB).unwrap();
        let note = vmcoreinfo::note("SYMBOL(_stext)=ffffffff81000000\nNUMBER(phys_base)=2097152\n");
        ram.write_all_at(&note, 4 * MIB + 4096).unwrap();
        ram.write_all_at(b"text", 18 * MIB).unwrap();
        let (extents, kernel) = ([4 * MIB..6 * MIB, 16 * MIB..24 * MIB], 18 * MIB..22 * MIB);
        assert!(write_core(&ram, &extents, &kernel, &core, |_| true).unwrap());

        let mut bytes = Vec::new();
        core.read_to_end(&mut bytes).unwrap();
        let word = |at: usize| usize::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
        // Each segment's virtual and physical address, and its bytes.
        let segments: Vec<_> = (0..bytes[56].into())
            .map(|index: usize| 64 + 56 * index)
            .map(|at| {
                (
                    word(at + 16),
                    word(at + 24),
                    &bytes[word(at + 8)..][..word(at + 32)],
                )
            })
            .collect();
        assert_eq!(segments.len(), 4);
        assert_eq!(segments[0].2, note);
        let image = (segments[1].0, segments[1].1, &segments[1].2[..4]);
        assert_eq!(image, (0xffff_ffff_8100_0000, 18 << 20, &b"text"[..]));
        assert_eq!(
            (segments[3].1, &segments[3].2[2 << 20..][..4]),
            (16 << 20, &b"text"[..])
        );
        assert!(core.metadata().unwrap().blocks() * 512 < MIB);
    }
}
