//! `cokern check`: what this machine can do, and the cure for what it cannot.
//!
//! It only reads, and needs no privilege.

mod machine;
mod software;

use std::fmt::Display;
use std::path::Path;

use cokern_kernels::Prefix;
use serde::Serialize;

/// What a finding bears on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Use {
    Guests,
    Guard,
    Pci,
    /// One option or verb.
    Extras,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warning,
    Missing,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub needed_for: Use,
    pub status: Status,
    pub detail: String,
    pub cure: Option<String>,
}

impl Finding {
    fn ok(name: &'static str, needed_for: Use, detail: impl Display) -> Self {
        Self {
            name,
            needed_for,
            status: Status::Ok,
            detail: detail.to_string(),
            cure: None,
        }
    }

    /// `fault` reads as any error of ours does: the cause, then a semicolon and the cure.
    fn unless(self, status: Status, fault: Option<impl Display>) -> Self {
        let Some(fault) = fault.filter(|_| self.status == Status::Ok) else {
            return self;
        };
        let fault = fault.to_string();
        let (detail, cure) = fault.split_once("; ").unzip();
        Self {
            status,
            detail: detail.unwrap_or(&fault).into(),
            cure: cure.map(Into::into),
            ..self
        }
    }

    /// The first fault stands.
    fn missing_if(self, is_missing: bool, fault: impl Display) -> Self {
        self.unless(Status::Missing, is_missing.then_some(fault))
    }

    fn warn_if(self, is_doubtful: bool, fault: impl Display) -> Self {
        self.unless(Status::Warning, is_doubtful.then_some(fault))
    }
}

/// Its JSON is a promise: add to it, and change nothing.
#[derive(Debug, Serialize)]
pub struct Report {
    pub guests: bool,
    pub guard: bool,
    pub pci: bool,
    pub checks: Vec<Finding>,
}

impl Report {
    pub fn of_this_machine(prefix: &Prefix) -> Self {
        let mut checks = software::findings(prefix);
        checks.extend(machine::findings(Path::new("/")));
        checks.sort_by_key(|finding| finding.needed_for as u8);
        let has = |wanted| {
            let is_needed = |it: &&Finding| [Use::Guests, wanted].contains(&it.needed_for);
            (checks.iter().filter(is_needed)).all(|it| it.status != Status::Missing)
        };
        Self {
            guests: has(Use::Guests),
            guard: has(Use::Guard),
            pci: has(Use::Pci),
            checks,
        }
    }
}
