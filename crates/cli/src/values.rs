//! Parsers for options' values.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use cokern_abi::COKERN_MAX_REGION_SIZE;
use cokern_placement::{CpuList, format_size, parse_size};

const PAGE: u64 = 4096;
/// About thirty years.
const MOST_SECONDS: f64 = 1e9;

/// `30`, `0.5` or `30s`.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let number = text
        .trim()
        .strip_suffix('s')
        .unwrap_or(text)
        .trim()
        .parse()
        .ok();
    number
        .filter(|seconds| (0.0..=MOST_SECONDS).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "give a number of seconds, such as 30 or 0.5".into())
}

pub fn positive_seconds(text: &str) -> Result<Duration, String> {
    match seconds(text)? {
        Duration::ZERO => Err("give more than 0 seconds".into()),
        time => Ok(time),
    }
}

pub fn cpu_count(text: &str) -> Result<u32, String> {
    let whole = text.trim().strip_suffix(".0").unwrap_or(text).trim();
    whole.parse().map_err(|_| {
        "a guest gets whole CPUs; give a count such as 2, or name them with --cpuset-cpus".into()
    })
}

/// Rounded up to whole pages.
pub fn region_size(text: &str) -> Result<u64, String> {
    match parse_size(text).map_err(|error| error.to_string())? {
        size @ 1..PAGE if text.trim().ends_with(|last: char| last.is_ascii_digit()) => Err(
            format!("a bare number is bytes, and a region has at least 4K; did you mean {size}M?"),
        ),
        size @ 1..=COKERN_MAX_REGION_SIZE => Ok(size.next_multiple_of(PAGE)),
        _ => Err(format!(
            "give a size from 4K to {}",
            format_size(COKERN_MAX_REGION_SIZE)
        )),
    }
}

pub fn user(text: &str) -> Result<String, String> {
    match text.split(':').collect::<Vec<_>>()[..] {
        [user] | [user, _] if !user.is_empty() => Ok(text.into()),
        _ => Err("write USER or USER:GROUP, each a name in the guest or a number".into()),
    }
}

pub fn host_cpus(text: &str) -> Result<CpuList, String> {
    match text.parse::<CpuList>().map_err(|error| error.to_string())? {
        cpus if cpus.is_empty() => Err("name at least one of the host's CPUs, such as 0".into()),
        cpus => Ok(cpus),
    }
}

pub fn absolute_path(path: PathBuf) -> Result<PathBuf, String> {
    match path.is_absolute() {
        true => Ok(path),
        false => Err("give an absolute path in the guest, such as \"$PWD\"".into()),
    }
}

/// `KEY=VALUE`, or `KEY` for this process's own value, if it has one.
pub fn variable(text: OsString) -> Result<(OsString, Option<OsString>), String> {
    let mut parts = text
        .as_bytes()
        .splitn(2, |&byte| byte == b'=')
        .map(OsStr::from_bytes);
    match (parts.next(), parts.next()) {
        (Some(key), value) if !key.is_empty() => Ok((
            key.into(),
            value.map(Into::into).or_else(|| std::env::var_os(key)),
        )),
        _ => Err("a variable needs a name; write KEY=VALUE".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_are_read_as_people_type_them() {
        for text in ["30", "30s", " 30 s", "30.0"] {
            assert_eq!(seconds(text), Ok(Duration::from_secs(30)), "{text}");
        }
        for text in ["", "-1", "nan", "inf", "1e30", "5m", "1,5"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_region_is_whole_pages_within_the_limits() {
        for (text, size) in [
            ("1k", 4096),
            ("4096", 4096),
            ("4097", 8192),
            ("256G", 1 << 38),
        ] {
            assert_eq!(region_size(text), Ok(size), "{text}");
        }
        for (text, cure) in [("0", "4K to 256G"), ("257G", "4K to 256G"), ("64", "64M")] {
            assert!(region_size(text).unwrap_err().contains(cure), "{text}");
        }
    }

    #[test]
    fn a_variable_splits_at_its_first_equals_sign() {
        assert_eq!(
            variable("A=b=c".into()),
            Ok(("A".into(), Some("b=c".into())))
        );
        assert_eq!(variable("A=".into()), Ok(("A".into(), Some("".into()))));
        assert_eq!(
            variable("PATH".into()),
            Ok(("PATH".into(), std::env::var_os("PATH")))
        );
        assert!(variable("=b".into()).is_err());
    }
}
