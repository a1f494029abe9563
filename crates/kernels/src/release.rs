//! Kernel releases, such as `6.1.0-59-amd64`, and choosing one by a prefix.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use kernel {0:?}: no kernel is installed; give --kernel the path of a bzImage")]
    NoneInstalled(String),
    #[error(
        "cannot use kernel {0:?}: it is not installed; choose from {choices}, or give the path of a bzImage",
        choices = .1.join(", ")
    )]
    Unknown(String, Vec<String>),
    #[error(
        "cannot use kernel {0:?}: several match; choose from {choices}",
        choices = .1.join(", ")
    )]
    Ambiguous(String, Vec<String>),
}

/// The longest that `uname` can report.
const LENGTH_LIMIT: usize = 64;

/// The major and minor version, if `release` is one and is safe in a path or a message.
pub fn version(release: &str) -> Option<(u32, u32)> {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b'/';
    if release.len() > LENGTH_LIMIT || !release.bytes().all(is_plain) {
        return None;
    }
    let (major, rest) = release.split_once('.')?;
    let minor = rest.split(|letter: char| !letter.is_ascii_digit()).next()?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// The release that `wanted` names in full, or else the only one that it begins.
pub fn choose<'a>(wanted: &str, installed: &'a [String]) -> Result<&'a str, Error> {
    let trimmed = wanted.trim();
    let prefix = ["vmlinuz-", "linux-", "v"]
        .iter()
        .find_map(|ornament| trimmed.strip_prefix(ornament))
        .unwrap_or(trimmed);
    if let Some(exact) = installed.iter().find(|release| *release == prefix) {
        return Ok(exact);
    }
    let matches: Vec<_> = installed.iter().filter(|it| begins(it, prefix)).collect();
    let wanted = wanted.to_owned();
    match matches[..] {
        [only] => Ok(only),
        [] if installed.is_empty() => Err(Error::NoneInstalled(wanted)),
        [] => Err(Error::Unknown(wanted, installed.to_vec())),
        _ => Err(Error::Ambiguous(
            wanted,
            matches.into_iter().cloned().collect(),
        )),
    }
}

fn begins(release: &str, prefix: &str) -> bool {
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric();
    release
        .strip_prefix(prefix)
        .is_some_and(|rest| rest.starts_with(is_separator) || prefix.ends_with(is_separator))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(wanted: &str) -> Result<String, String> {
        let installed =
            ["6.1.0-59-amd64", "6.12.9", "6.12.9-rt", "6.12.90+deb12"].map(String::from);
        choose(wanted, &installed)
            .map(String::from)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_prefix_ends_on_a_component_boundary() {
        for wanted in [
            "6.1",
            "6.1.",
            "6.1.0-59",
            " 6.1\n",
            "v6.1",
            "vmlinuz-6.1.0-59-amd64",
        ] {
            assert_eq!(chosen(wanted).unwrap(), "6.1.0-59-amd64");
        }
        assert_eq!(chosen("6.12.90").unwrap(), "6.12.90+deb12");
        assert!(chosen("6.1.0-5").is_err());
    }

    #[test]
    fn a_whole_release_beats_longer_ones() {
        assert_eq!(chosen("6.12.9").unwrap(), "6.12.9");
    }

    #[test]
    fn refusals_list_the_choices() {
        let ambiguous = chosen("6.12").unwrap_err();
        assert!(ambiguous.ends_with("choose from 6.12.9, 6.12.9-rt, 6.12.90+deb12"));
        for wanted in ["5.10", "", "\x1b[2J"] {
            let unknown = chosen(wanted).unwrap_err();
            assert!(unknown.contains("6.1.0-59-amd64, 6.12.9,") && !unknown.contains('\x1b'));
        }
    }

    #[test]
    fn only_a_plain_release_has_a_version() {
        assert_eq!(version("6.12.9+deb12"), Some((6, 12)));
        assert_eq!(version("7.0-rc1"), Some((7, 0)));
        for bad in ["", "6", "six.one", "6.1/../x", "6.1\x1b", "6.1 x"] {
            assert_eq!(version(bad), None, "{bad:?}");
        }
    }
}
