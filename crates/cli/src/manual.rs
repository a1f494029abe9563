//! `cokern completion`, and the man pages. Both come from the options' own definitions.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Arguments;
use crate::error::{Error, Result, failed};

#[derive(clap::Args)]
pub struct CompletionOptions {
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManualOptions {
    folder: PathBuf,
}

/// The generators would offer the hidden verbs too.
fn public_verbs() -> clap::Command {
    let all = Arguments::command();
    let verbs = all
        .get_subcommands()
        .filter(|verb| !verb.is_hide_set())
        .cloned();
    clap::Command::new("cokern")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(verbs)
}

pub fn completion(options: &CompletionOptions) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut public_verbs(), "cokern", &mut script);
    io::stdout().write_all(&script).map_err(Error::Output)?;
    Ok(0)
}

pub fn manual(options: &ManualOptions) -> Result<u8> {
    let more = "The whole manual is in share/doc/cokern: begin with README.md.";
    let pages = public_verbs().after_long_help(more);
    clap_mangen::generate_to(pages, &options.folder).map_err(failed("write the man pages"))?;
    Ok(0)
}
