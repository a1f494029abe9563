//! `--link`: which guests are to be linked, and what address each has on its links.

use std::net::Ipv4Addr;

use crate::{Name, Record};

/// A guest's attachments have room for as many again that are being closed.
pub const MOST_LINKS: usize = 16;

/// Link-local addresses, well clear of those that clouds use for services.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 1, 0);
const ADDRESSES: u32 = 127 * HOSTS;
/// Leaves out each .0 and .255, which some programs take for a network's own.
const HOSTS: u32 = 254;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("cannot link guest {0} to itself; its own programs meet on localhost")]
    ToItself(Name),
    #[error("cannot link to {0}: no guest has that name; start it first, or see `cokern ls`")]
    Unknown(Name),
    #[error("cannot link to {0}: it has ended ({1}); start it again first")]
    Ended(Name, String),
    #[error("cannot link to {0}: it is a payload, which has no network; share a region with --shm")]
    Payload(Name),
    #[error(
        "cannot link {0}: a guest can have {MOST_LINKS} links; stop one of its peers, or use --net nat"
    )]
    TooMany(Name),
}

/// `wanted` has no repeats.
pub fn check_links(own: &Name, wanted: &[Name], others: &[Record]) -> Result<(), LinkError> {
    if wanted.len() > MOST_LINKS {
        return Err(LinkError::TooMany(own.clone()));
    }
    wanted.iter().try_for_each(|name| {
        let refusal = match others.iter().find(|other| other.name == *name) {
            _ if name == own => LinkError::ToItself,
            None => LinkError::Unknown,
            Some(Record {
                ending: Some(ending),
                ..
            }) => return Err(LinkError::Ended(name.clone(), ending.reason.clone())),
            Some(other) if other.payload.is_some() => LinkError::Payload,
            Some(other) if other.attachments.links.len() >= MOST_LINKS => LinkError::TooMany,
            Some(_) => return Ok(()),
        };
        Err(refusal(name.clone()))
    })
}

/// The first that is free of its `old` one and those that follow from its name.
pub(crate) fn link_address(
    name: &Name,
    old: Option<Ipv4Addr>,
    others: &[Record],
) -> Option<Ipv4Addr> {
    // FNV-1a, as the standard library's hash may change from one release to the next.
    let hash = (name.as_str().bytes()).fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    let is_taken = |address| {
        (others.iter()).any(|other| other.ending.is_none() && other.link_address == Some(address))
    };
    let fresh = (0..ADDRESSES)
        .map(|step| (hash % ADDRESSES + step) % ADDRESSES)
        .map(|index| FIRST_ADDRESS.to_bits() + ((index / HOSTS) << 8) + index % HOSTS + 1)
        .map(Ipv4Addr::from_bits);
    (old.into_iter().chain(fresh)).find(|&address| !is_taken(address))
}

/// Those that are up, of the guests that `own` asked for and the guests that asked for it.
pub(crate) fn peers_of<'a>(own: &Record, others: &'a [Record]) -> Vec<&'a Record> {
    let is_peer = |other: &&Record| {
        own.wanted_links.contains(&other.name) || other.wanted_links.contains(&own.name)
    };
    let is_up = |other: &&Record| other.ending.is_none() && other.link_address.is_some();
    (others.iter().filter(|other| other.name != own.name))
        .filter(is_up)
        .filter(is_peer)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ending;

    fn names(text: &str) -> Vec<Name> {
        (text.split_whitespace().map(|name| name.parse().unwrap())).collect()
    }

    fn up(name: &str, wanted: &str) -> Record {
        let record = Record::sample(name);
        Record {
            wanted_links: names(wanted),
            link_address: link_address(&record.name, None, &[]),
            ..record
        }
    }

    #[test]
    fn an_address_follows_the_name_unless_a_running_guest_has_it() {
        let mut holder = up("db", "");
        let name = holder.name.clone();
        assert_eq!(holder.link_address, Some(Ipv4Addr::new(169, 254, 90, 130)));
        let other = link_address(&name, None, std::slice::from_ref(&holder));
        assert!(other.is_some() && other != holder.link_address);

        holder.ending = Some(Ending::killed("killed"));
        assert_eq!(
            link_address(&name, None, &[holder.clone()]),
            holder.link_address
        );
    }

    #[test]
    fn addresses_stay_in_their_range() {
        for number in 0..50_000 {
            let name = format!("g{number}").parse().unwrap();
            let address = link_address(&name, None, &[]).unwrap().octets();
            assert!(matches!(address, [169, 254, 1..=127, 1..=254]));
        }
    }

    #[test]
    fn a_link_is_made_whichever_end_asked_for_it() {
        let own = up("own", "asked booting ended");
        let booting = Record {
            link_address: None,
            ..up("booting", "")
        };
        let ended = Record {
            ending: Some(Ending::killed("killed")),
            ..up("ended", "own")
        };
        let (asked, asker) = (up("asked", ""), up("asker", "own"));
        let all = [
            own.clone(),
            asked,
            asker,
            up("other", "asked"),
            booting,
            ended,
        ];
        let peers: Vec<_> = (peers_of(&own, &all).iter().map(|peer| peer.name.clone())).collect();
        assert_eq!(peers, names("asked asker"));
    }

    #[test]
    fn refusals_name_the_fault() {
        let mut full = up("full", "");
        full.attachments.links = vec![String::new(); MOST_LINKS];
        let ended = Record {
            ending: Some(Ending::killed("killed")),
            ..up("ended", "")
        };
        let others = [up("db", ""), full, ended];
        let check = |wanted| check_links(&names("own")[0], &names(wanted), &others);
        assert!(check("db").is_ok());
        for (wanted, fault) in [
            ("own", "to itself"),
            ("db absent", "no guest has that name"),
            ("ended", "it has ended (killed)"),
            ("full", "can have 16 links"),
        ] {
            let message = check(wanted).unwrap_err().to_string();
            assert!(message.contains(fault), "{message}");
        }
    }
}
