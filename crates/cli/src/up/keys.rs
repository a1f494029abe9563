//! The keys of a guest's table, and what a wrong one was meant to be.

use clap::ArgAction;

use crate::recipe;

/// Options that mean nothing in a file.
const NOT_KEYS: [(&str, &str); 4] = [
    ("detach", "every guest of a file is detached"),
    ("dry-run", "a file is always started"),
    ("name", "a guest has the name of its table"),
    ("rm", "`cokern down` removes the guests"),
];

/// Words of Compose's, and others that look nothing like ours.
const SYNONYMS: [(&str, &str); 10] = [
    ("args", "command"),
    ("cmd", "command"),
    ("depends-on", "link"),
    ("image", "root"),
    ("port", "publish"),
    ("ports", "publish"),
    ("ram", "memory"),
    ("regions", "shm"),
    ("services", "guests"),
    ("working-dir", "workdir"),
];
const LEAST_LIKENESS: f64 = 0.75;
const LONGEST_KEY: usize = 64;

pub struct Key {
    pub name: String,
    aliases: Vec<String>,
    pub is_flag: bool,
    pub is_repeatable: bool,
}

pub fn of_guest() -> Vec<Key> {
    let key = |option: &clap::Arg| {
        Some(Key {
            name: option.get_long()?.into(),
            aliases: (option
                .get_all_aliases()
                .into_iter()
                .flatten()
                .map(Into::into))
            .collect(),
            is_flag: matches!(option.get_action(), ArgAction::SetTrue),
            is_repeatable: matches!(option.get_action(), ArgAction::Append),
        })
    };
    (recipe::grammar().get_arguments().filter_map(key))
        .filter(|key| NOT_KEYS.iter().all(|(name, _)| *name != key.name))
        .collect()
}

/// `_` will do for `-`.
pub fn find<'a>(keys: &'a [Key], word: &str) -> Result<&'a Key, String> {
    let plain = word.replace('_', "-");
    if let Some((_, why)) = NOT_KEYS.iter().find(|(name, _)| *name == plain) {
        return Err(format!("{word:?} is not a key, as {why}; remove it"));
    }
    let names = keys.iter().map(|key| key.name.as_str()).chain(["command"]);
    (keys
        .iter()
        .find(|key| key.name == plain || key.aliases.contains(&plain)))
    .ok_or_else(|| unknown(word, &names.collect::<Vec<_>>()))
}

pub fn unknown(word: &str, known: &[&str]) -> String {
    let word: String = word.chars().take(LONGEST_KEY).collect();
    let plain = word
        .trim_start_matches('-')
        .to_lowercase()
        .replace('_', "-");
    let synonym = (SYNONYMS.iter()).find(|(theirs, ours)| *theirs == plain && known.contains(ours));
    let nearest = (known
        .iter()
        .map(|name| (strsim::jaro_winkler(&plain, name), name)))
    .filter(|(likeness, _)| *likeness >= LEAST_LIKENESS)
    .max_by(|one, other| one.0.total_cmp(&other.0));
    match synonym
        .map(|(_, ours)| ours)
        .or(nearest.map(|(_, name)| name))
    {
        Some(meant) => format!("unknown key {word:?}; did you mean {meant:?}?"),
        None => format!("unknown key {word:?}; choose from {}", known.join(", ")),
    }
}
