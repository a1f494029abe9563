use std::io::Write;

use proptest::prelude::*;

use super::*;

const LINK_ADDRESS: u32 = 16 << 20;
const SIZE: u32 = 1 << 20;
/// Where the one segment goes, and how long it is.
const PLACE: u32 = 4096;
const LENGTH: u32 = 600 << 10;
const HEADERS: u64 = 64 + 56;

fn header() -> setup_header {
    setup_header {
        pref_address: LINK_ADDRESS.into(),
        init_size: SIZE,
        kernel_alignment: 2 << 20,
        ..Default::default()
    }
}

/// A segment in which every byte is 0x7f, one empty section, and then the lists.
fn image(lists: &[&[u32]]) -> Vec<u8> {
    let (address, length) = (u64::from(LINK_ADDRESS + PLACE), u64::from(LENGTH));
    let mut bytes = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x3e\0\x01\0\0\0".to_vec();
    bytes.extend([address + 16, 64, HEADERS + length].as_bytes());
    bytes.extend([0u16, 0, 64, 56, 1, 64, 1, 0].as_bytes());
    bytes.extend([PT_LOAD.into(), HEADERS, 0, address, length, length, 0].as_bytes());
    bytes.extend(vec![0x7f; LENGTH as usize]);
    bytes.extend([0; 64]);
    for list in lists {
        let addresses = list.iter().map(|place| (1 << 31) + LINK_ADDRESS + place);
        bytes.extend([0].into_iter().chain(addresses).flat_map(u32::to_le_bytes));
    }
    bytes
}

fn parse(image: &[u8]) -> Option<Vmlinux> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(image).unwrap();
    Vmlinux::parse(file, &header())
}

fn loaded(kernel: &Vmlinux, shift: u32) -> io::Result<Vec<u8>> {
    let mut ram = vec![0; SIZE as usize];
    kernel.copy(shift, |bytes, place| {
        ram[usize::try_from(place).unwrap()..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    })?;
    Ok(ram)
}

#[test]
fn each_kind_of_word_moves_even_across_chunks() {
    let edge = PLACE + u32::try_from(CHUNK).unwrap();
    for early in 0..8 {
        let (wide, inverse, narrow) = (edge - early, PLACE, 2 * edge - PLACE + 6 - early);
        let kernel = parse(&image(&[&[wide], &[inverse], &[narrow]])).unwrap();
        assert_eq!(kernel.entry, u64::from(PLACE) + 16);
        let mut expected = loaded(&kernel, 0).unwrap();
        assert_eq!(expected[PLACE as usize - 1..][..2], [0, 0x7f]);
        let mut put = |place: u32, word: &[u8]| {
            expected[place as usize..][..word.len()].copy_from_slice(word);
        };
        put(wide, 0x7f7f_7f7f_801f_7f7f_u64.as_bytes());
        put(inverse, 0x7edf_7f7f_u32.as_bytes());
        put(narrow, 0x801f_7f7f_u32.as_bytes());
        assert!(loaded(&kernel, 10 << 20).unwrap() == expected, "{early}");
    }
}

#[test]
fn its_variables_start_with_the_first_writable_segment() {
    const FLAGS: usize = 64 + 4;
    let mut image = image(&[]);
    assert_eq!(parse(&image).unwrap().data, 0);
    image[FLAGS..][..4].copy_from_slice(PF_W.as_bytes());
    assert_eq!(parse(&image).unwrap().data, u64::from(PLACE));
}

#[test]
fn of_two_lists_neither_is_inverse() {
    let ram = loaded(&parse(&image(&[&[], &[PLACE]])).unwrap(), 2 << 20).unwrap();
    assert_eq!(ram[PLACE as usize..][..4], *0x7f9f_7f7f_u32.as_bytes());
}

#[test]
fn it_moves_only_with_lists_and_within_a_gibibyte() {
    assert_eq!(parse(&image(&[])).unwrap().shift(5), None);
    let kernel = parse(&image(&[&[PLACE], &[]])).unwrap();
    let shifts = (0..1000).filter_map(|random| kernel.shift(random));
    assert_eq!(shifts.max(), Some(1006 << 20));
}

#[test]
fn lists_of_another_form_are_left_to_the_image() {
    let forms: [&[&[u32]]; 4] = [&[&[]], &[&[][..]; 4], &[&[9, 1], &[]], &[&[], &[SIZE]]];
    for lists in forms {
        assert!(parse(&image(lists)).is_none(), "{lists:?}");
    }
}

proptest! {
    #![proptest_config(cokern_testing::seeded())]

    #[test]
    fn no_damage_writes_outside_the_kernels_place(at in 0..140usize, byte: u8) {
        let mut image = image(&[&[PLACE + LENGTH - 8], &[PLACE]]);
        let length = image.len();
        image[(length - 20 + at) % length] = byte;
        if let Some(kernel) = parse(&image) {
            prop_assert!(kernel.entry < SIZE.into());
            // `loaded` panics on such a write.
            let _ = loaded(&kernel, 2 << 20);
        }
    }
}
