//! Walks the TOML, and names the line of each fault.

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{File, Guest, Region, Setting};
use crate::error::{Error, Result};
use crate::up::keys::{self, Key, unknown};
use crate::{recipe, values};

const VERSION: &str = "1";
const MOST_GUESTS: usize = 1024;

type Word<'a> = Spanned<DeString<'a>>;
type Value<'a> = Spanned<DeValue<'a>>;

impl File {
    pub fn parse(label: String, bytes: &[u8]) -> Result<Self> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let mut reader = Reader {
            line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
            keys: keys::of_guest(),
            grammar: recipe::grammar(),
            file: Self {
                label,
                ..Self::default()
            },
        };
        let document = DeTable::parse(&text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let rest = text
                .get(at..)
                .unwrap_or_default()
                .lines()
                .next()
                .unwrap_or_default();
            let near: String = rest.chars().take(40).collect();
            reader.fault(
                at,
                format!(
                    "{}, at {near:?}; write TOML, with text in plain double quotes",
                    error.message()
                ),
            )
        })?;
        reader.document(document.get_ref())?;
        Ok(reader.file)
    }
}

struct Reader {
    line_ends: Vec<usize>,
    keys: Vec<Key>,
    grammar: clap::Command,
    file: File,
}

impl Reader {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn fault(&self, offset: usize, message: impl ToString) -> Error {
        let message = message.to_string().replace(char::is_control, " ");
        self.file.at(self.line(offset), Error::Usage(message))
    }

    fn table<'a>(&self, value: &'a Value<'a>, example: &str) -> Result<&'a DeTable<'a>> {
        let fault = || {
            self.fault(
                value.span().start,
                format!("expected a table here; write {example}"),
            )
        };
        value.get_ref().as_table().ok_or_else(fault)
    }

    /// A number is taken as it was written: kernel 6.10 is not 6.1.
    fn text(&self, value: &Value<'_>) -> Result<String> {
        let fault = |message| Err(self.fault(value.span().start, message));
        match value.get_ref() {
            DeValue::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                fault("this is not UTF-8; save the file as that")
            }
            DeValue::String(text) if text.contains('\0') => {
                fault("no value can hold a zero byte; remove it")
            }
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(truth) => Ok(truth.to_string()),
            _ => fault("expected one value here; write it in double quotes"),
        }
    }

    fn document(&mut self, document: &DeTable<'_>) -> Result<()> {
        if let Some(version) = document.get("version")
            && self.text(version)? != VERSION
        {
            let message = format!(
                "this cokern knows version {VERSION} of the file; write that, or upgrade cokern"
            );
            return Err(self.fault(version.span().start, message));
        }
        for (key, value) in document {
            match &**key.get_ref() {
                "version" => {}
                "guests" => (self.table(value, "[guests.NAME]")?.iter())
                    .try_for_each(|(name, table)| self.guest(name, table))?,
                "shm" => (self.table(value, "[shm.NAME]")?.iter())
                    .try_for_each(|(name, table)| self.region(name, table))?,
                other => {
                    return Err(self.fault(
                        key.span().start,
                        unknown(other, &["guests", "shm", "version"]),
                    ));
                }
            }
        }
        Ok(())
    }

    fn region(&mut self, name: &Word<'_>, table: &Value<'_>) -> Result<()> {
        let start = name.span().start;
        let mut size = None;
        for (key, value) in self.table(table, "[shm.NAME]")? {
            if key.get_ref() != "size" {
                return Err(self.fault(key.span().start, unknown(key.get_ref(), &["size"])));
            }
            size = Some(
                values::region_size(&self.text(value)?)
                    .map_err(|why| self.fault(value.span().start, why))?,
            );
        }
        let region = Region {
            name: (name.get_ref().parse()).map_err(|why| self.fault(start, why))?,
            size: size
                .ok_or_else(|| self.fault(start, "a region needs a size; add size = \"64M\""))?,
            line: self.line(start),
        };
        self.file.regions.push(region);
        Ok(())
    }

    fn guest(&mut self, name: &Word<'_>, table: &Value<'_>) -> Result<()> {
        let start = name.span().start;
        if self.file.guests.len() == MOST_GUESTS {
            return Err(self.fault(
                start,
                format!("a file can have {MOST_GUESTS} guests; divide it"),
            ));
        }
        let mut guest = Guest {
            name: (name.get_ref().parse()).map_err(|why| self.fault(start, why))?,
            line: self.line(start),
            settings: Vec::new(),
            command: Vec::new(),
        };
        for (word, value) in self.table(table, "[guests.NAME], and its keys below that")? {
            let start = word.span().start;
            if word.get_ref() == "command" {
                let fault = || {
                    self.fault(
                        start,
                        r#"a command is a list of words; write ["sh", "-c", "..."]"#,
                    )
                };
                let words = value.get_ref().as_array().ok_or_else(fault)?;
                guest.command = words
                    .iter()
                    .map(|it| self.text(it))
                    .collect::<Result<_>>()?;
                continue;
            }
            let key =
                keys::find(&self.keys, word.get_ref()).map_err(|why| self.fault(start, why))?;
            if guest.settings.iter().any(|setting| setting.key == key.name) {
                return Err(self.fault(
                    start,
                    format!("{} is given twice, in two spellings; keep one", key.name),
                ));
            }
            let (values, key) = (self.values(key, value)?, key.name.clone());
            for (offset, value) in values {
                let (key, line) = (key.clone(), self.line(offset));
                let setting = Setting { key, value, line };
                if let Err(error) = self.grammar.try_get_matches_from_mut([setting.argument()]) {
                    return Err(self.fault(offset, recipe::complaint(&error)));
                }
                guest.settings.push(setting);
            }
        }
        self.file.guests.push(guest);
        Ok(())
    }

    /// One for each time that the option is to be given, with where it stands.
    fn values(&self, key: &Key, value: &Value<'_>) -> Result<Vec<(usize, Option<String>)>> {
        let start = value.span().start;
        let one = |value: &Value<'_>| match self.text(value)? {
            text if text.starts_with("~/") => Err(self.fault(
                value.span().start,
                "no shell reads this, so ~ is nobody's home; write the whole path",
            )),
            text => Ok((value.span().start, Some(text))),
        };
        match value.get_ref() {
            DeValue::Boolean(truth) if key.is_flag => {
                Ok(Vec::from_iter(truth.then_some((start, None))))
            }
            _ if key.is_flag => Err(self.fault(
                start,
                format!("write {0} = true or {0} = false, without quotes", key.name),
            )),
            DeValue::Table(variables) if key.name == "env" => (variables.iter())
                .map(|(name, it)| {
                    Ok((
                        it.span().start,
                        Some(format!("{}={}", name.get_ref(), self.text(it)?)),
                    ))
                })
                .collect(),
            DeValue::Array(values) if key.is_repeatable => values.iter().map(one).collect(),
            DeValue::Array(cpus) if key.name.ends_with("-cpus") => {
                let cpus = cpus
                    .iter()
                    .map(|it| self.text(it))
                    .collect::<Result<Vec<_>>>()?;
                Ok(vec![(start, Some(cpus.join(",")))])
            }
            _ => Ok(vec![one(value)?]),
        }
    }
}
