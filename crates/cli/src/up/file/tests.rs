use proptest::prelude::*;

use super::*;

const SAMPLE: &str = r#"version = 1
# café
[shm.ring]
size = "1M"

[guests.db]
memory = "1G"
kernel = 6.10
split_cores = true
guard = false
cpuset = [4, "6-7"]
disk = ["b.img", "a.img,ro"]
env = { A = "-x y", N = 1 }
command = ["sleep", 9, "--é"]
"#;

fn parse(bytes: impl AsRef<[u8]>) -> Result<File> {
    File::parse("f.toml".into(), bytes.as_ref())
}

#[test]
fn a_table_becomes_the_arguments_of_run() {
    let file = parse(SAMPLE).unwrap();
    let expected = "--detach|--name=db|--cpuset-cpus=4,6-7|--disk=b.img|--disk=a.img,ro|--env=A=-x y|\
                    --env=N=1|--kernel=6.10|--memory=1G|--split-cores|--|sleep|9|--é";
    assert_eq!(file.guests[0].arguments().join("|".as_ref()), expected);
    assert_eq!(
        (file.regions[0].name.as_str(), file.regions[0].size),
        ("ring", 1 << 20)
    );
    assert_eq!(file.guests[0].line_of(&["volume", "disk"]), 12);
}

#[test]
fn files_that_windows_saved_mean_the_same() {
    let text = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let old_comment = [
        b"# caf\xe9",
        SAMPLE.trim_start_matches("version = 1").as_bytes(),
    ]
    .concat();
    for bytes in [text.clone().into_bytes(), little, big, old_comment] {
        assert_eq!(parse(bytes).unwrap().guests, parse(SAMPLE).unwrap().guests);
    }
    let error = parse(b"[guests.a]\nroot = 'caf\xe9'")
        .unwrap_err()
        .to_string();
    assert!(error.starts_with("f.toml:2: this is not UTF-8"), "{error}");
}

#[test]
fn each_mistake_has_its_line_and_its_cure() {
    for (old, new, line, cure) in [
        ("memory", "memroy", 7, r#"did you mean "memory"?"#),
        ("memory", "Memory", 7, r#"did you mean "memory"?"#),
        ("disk =", "disks =", 12, r#"did you mean "disk"?"#),
        ("disk =", "ports =", 12, r#"did you mean "publish"?"#),
        ("command", "comand", 14, r#"did you mean "command"?"#),
        ("memory", "zzz", 7, "choose from"),
        ("memory", "name", 7, "name of its table"),
        ("[guests.db]", "[guest.db]", 6, r#"did you mean "guests"?"#),
        ("[guests.db]", "[[guests]]", 6, "write [guests.NAME]"),
        ("[guests.db]", "[guests.'a b']", 6, "cannot name a guest"),
        ("size", "sise", 4, r#"did you mean "size"?"#),
        ("size = \"1M\"", "", 3, "needs a size"),
        ("\"1G\"", "\"1,5G\"", 7, "with a point"),
        ("\"1G\"", "1G", 7, "double quotes"),
        ("\"1G\"", "“1G”", 7, "plain double quotes"),
        ("\"1G\"", "[\"1G\"]", 7, "one value"),
        ("guard = false", "memory = '2G'", 10, "duplicate key"),
        ("guard = false", "guard = 'yes'", 10, "guard = true"),
        ("guard = false", "cpuset-cpus = '1'", 11, "two spellings"),
        ("\"a.img,ro\"", "\n'~/a.img'", 13, "whole path"),
        ("[\"sleep\", 9, \"--é\"]", "'sleep 9'", 14, "list of words"),
        ("version = 1", "version = 2", 1, "upgrade cokern"),
    ] {
        let error = parse(SAMPLE.replace(old, new)).unwrap_err();
        let message = error.to_string();
        assert!(
            message.starts_with(&format!("f.toml:{line}: ")) && message.contains(cure),
            "{new}: {message}"
        );
        assert_eq!(error.exit_status(), 2);
    }
}

#[test]
fn deep_nesting_is_refused() {
    assert!(parse(format!("a = {}", "[".repeat(100_000))).is_err());
}

proptest! {
    #![proptest_config(cokern_testing::seeded())]

    #[test]
    fn a_damaged_file_is_read_or_gets_one_plain_line(at: prop::sample::Index, byte: u8) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        *at.get_mut(&mut bytes) = byte;
        if let Err(error) = parse(bytes) {
            let message = error.to_string();
            prop_assert!(message.starts_with("f.toml:") && !message.contains(char::is_control));
        }
    }
}
