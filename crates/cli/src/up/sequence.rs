//! The order in which a file's guests start.

use std::collections::BTreeMap;

use cokern_supervisor::Name;

use super::file::{File, Guest, Setting};
use crate::error::{Error, Result};
use crate::recipe;

/// By index, those of the file's guests that one has to follow, and those that it had better.
struct Needs {
    servers: Vec<usize>,
    peers: Vec<usize>,
}

/// Each comes after those that it names, and otherwise as in the file. Where links make a circle,
/// the later guest asks for the link in place of the earlier, which comes to the same.
pub fn arrange(file: &File) -> Result<Vec<Guest>> {
    let indexes: BTreeMap<_, _> = (file.guests.iter().map(|guest| &guest.name))
        .zip(0..)
        .collect();
    let within = |names: &[Name]| {
        names
            .iter()
            .filter_map(|it| indexes.get(it).copied())
            .collect()
    };
    let needs_of = |guest: &Guest| {
        let options = recipe::parse(&guest.arguments())?;
        Ok(Needs {
            servers: within(&options.servers()?),
            peers: within(options.links()),
        })
    };
    let needs: Vec<_> = (file.guests.iter())
        .map(|guest| needs_of(guest).map_err(|error| file.at(guest.line, error)))
        .collect::<Result<_>>()?;

    let mut waiting: BTreeMap<_, _> = file.guests.iter().cloned().enumerate().collect();
    let mut arranged = Vec::new();
    while let Some(first) = waiting.values().next() {
        let are_up = |others: &[usize]| others.iter().all(|it| !waiting.contains_key(it));
        let mut able = waiting
            .keys()
            .copied()
            .filter(|&it| are_up(&needs[it].servers));
        let Some(next) =
            (able.clone().find(|&it| are_up(&needs[it].peers))).or_else(|| able.next())
        else {
            let why = format!(
                "{} waits for a disk or a NIC of guests that wait for each other's; take one out",
                first.name
            );
            return Err(file.at(first.line_of(&["disk", "net"]), Error::Usage(why)));
        };
        let mut guest = waiting.remove(&next).expect("it was among them");
        for peer in &needs[next].peers {
            if let Some(peer) = waiting.get_mut(peer) {
                hand_link_over(&mut guest, peer);
            }
        }
        arranged.push(guest);
    }
    Ok(arranged)
}

fn hand_link_over(from: &mut Guest, to: &mut Guest) {
    let is_it =
        |it: &mut Setting| it.key == "link" && it.value.as_deref() == Some(to.name.as_str());
    if let Some(link) = from.settings.extract_if(.., is_it).last() {
        let value = Some(from.name.to_string());
        to.settings.push(Setting { value, ..link });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each guest, with those that it asks to link to.
    fn arranged(text: &str) -> Result<Vec<(String, Vec<String>)>> {
        let links = |guest: Guest| {
            let links = guest.settings.into_iter().filter(|it| it.key == "link");
            (
                guest.name.to_string(),
                links.filter_map(|it| it.value).collect(),
            )
        };
        let file = File::parse("f".into(), text.as_bytes())?;
        Ok(arrange(&file)?.into_iter().map(links).collect())
    }

    #[test]
    fn guests_follow_their_peers_and_servers_and_otherwise_the_file() {
        let text =
            "[guests]\nweb.link = ['db', 'other']\ndb.disk = '@store:/a'\nz = {}\nstore = {}";
        let names: Vec<_> = arranged(text).unwrap().into_iter().map(|it| it.0).collect();
        assert_eq!(names, ["z", "store", "db", "web"]);
    }

    #[test]
    fn a_circle_of_servers_is_refused() {
        let error = arranged("[guests.a]\nnet = 'via=b'\n[guests.b]\ndisk = '@a:/x'").unwrap_err();
        assert!(error.to_string().starts_with("f:2: a waits"), "{error}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..cokern_testing::seeded() })]

        #[test]
        fn every_link_is_asked_for_by_its_later_end(
            peers in prop::collection::vec(prop::collection::btree_set(0..5usize, 0..3), 5),
        ) {
            let (mut text, mut wanted) = (String::new(), Vec::new());
            for (guest, mut peers) in peers.into_iter().enumerate() {
                peers.remove(&guest);
                text += &format!("[guests.{guest}]\nlink = {:?}\n", Vec::from_iter(&peers));
                wanted.extend(peers.into_iter().map(|peer| [guest, peer].map(|it| it.to_string())));
            }
            let guests = arranged(&text).unwrap();
            let rank = |name: &String| guests.iter().position(|it| it.0 == *name).unwrap();
            for mut ends in wanted {
                ends.sort_by_key(rank);
                prop_assert!(guests[rank(&ends[1])].1.contains(&ends[0]));
                prop_assert!(!guests[rank(&ends[0])].1.contains(&ends[1]));
            }
        }
    }
}
