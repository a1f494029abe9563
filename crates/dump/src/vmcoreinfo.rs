//! The note in which Linux describes itself to debuggers. It starts a page, which may be any.

use std::ops::Range;

const NAME: &[u8; 12] = b"VMCOREINFO\0\0";
const NAME_SIZE: u32 = 11;
const HEAD_SIZE: usize = 24;
/// Its text has at most a page.
pub const LARGEST: usize = HEAD_SIZE + crate::PAGE;
/// Linux's `__START_KERNEL_map`.
const IMAGE_MAP: u64 = 0xffff_ffff_8000_0000;

pub struct Vmcoreinfo {
    pub note: Vec<u8>,
    phys_base: i64,
}

impl Vmcoreinfo {
    /// Takes only that of the kernel at `kernel`: a file in the page cache may be another's.
    pub fn parse(bytes: &[u8], kernel: &Range<u64>) -> Option<Self> {
        let (head, rest) = bytes.split_first_chunk::<HEAD_SIZE>()?;
        let (&[name_size, text_size, kind, ..], _) = head.as_chunks::<4>() else {
            return None;
        };
        if u32::from_le_bytes(name_size) != NAME_SIZE || kind != [0; 4] || !head.ends_with(NAME) {
            return None;
        }
        let text_size = u32::from_le_bytes(text_size) as usize;
        let text = str::from_utf8(rest.get(..text_size)?).ok()?;
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
        let first_code = u64::from_str_radix(value("SYMBOL(_stext)=")?, 16).ok()?;
        let phys_base: i64 = value("NUMBER(phys_base)=")?.parse().ok()?;
        let place = (first_code.wrapping_sub(IMAGE_MAP)).wrapping_add_signed(phys_base);
        let note = bytes.get(..HEAD_SIZE + text_size.next_multiple_of(4))?;
        (kernel.contains(&place) && note.len() <= LARGEST).then(|| Self {
            note: note.into(),
            phys_base,
        })
    }

    /// Of a physical address within the kernel's image.
    pub fn virtual_address(&self, physical: u64) -> u64 {
        (physical.wrapping_sub_signed(self.phys_base)).wrapping_add(IMAGE_MAP)
    }
}

#[cfg(test)]
pub fn note(text: &str) -> Vec<u8> {
    let sizes = [NAME_SIZE, text.len().try_into().unwrap(), 0].map(u32::to_le_bytes);
    let mut note = [sizes.as_flattened(), NAME, text.as_bytes()].concat();
    note.resize(note.len().next_multiple_of(4), 0);
    note
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEXT: &str = "SYMBOL(_stext)=ffffffff9a000000\nNUMBER(phys_base)=-402653184\n";
    const KERNEL: Range<u64> = 32 << 20..96 << 20;

    #[test]
    fn only_the_note_of_this_kernel_counts() {
        let info = Vmcoreinfo::parse(&note(TEXT), &KERNEL).unwrap();
        assert_eq!(info.virtual_address(KERNEL.start), 0xffff_ffff_9a00_0000);
        assert!(Vmcoreinfo::parse(&note(TEXT), &(96 << 20..160 << 20)).is_none());
        assert!(Vmcoreinfo::parse(&note(&TEXT.repeat(100)), &KERNEL).is_none());
    }

    proptest! {
        #![proptest_config(cokern_testing::seeded())]

        #[test]
        fn a_damaged_note_is_passed_over_or_fits_its_place(at: prop::sample::Index, byte: u8) {
            let mut bytes = note(TEXT);
            *at.get_mut(&mut bytes) = byte;
            bytes.resize(1 << 16, 0);
            let length = Vmcoreinfo::parse(&bytes, &KERNEL).map_or(0, |info| info.note.len());
            prop_assert!(length <= LARGEST && length.is_multiple_of(4));
        }
    }
}
