//! Between a command line and the recipe in which it is kept.

use std::env;
use std::ffi::OsString;

use clap::{Args, FromArgMatches};
use cokern_supervisor::{Name, Order, Recipe};

use crate::error::{Error, Result};
use crate::run_options::Options;

/// `cokern run` alone.
pub fn grammar() -> clap::Command {
    Options::augment_args(clap::Command::new("run"))
        .no_binary_name(true)
        .args_override_self(true)
}

pub fn parse(arguments: &[OsString]) -> Result<Options> {
    (grammar().try_get_matches_from(arguments))
        .and_then(|matches| Options::from_arg_matches(&matches))
        .map_err(|error| Error::Usage(complaint(&error)))
}

/// What clap says, without its advice on the command line.
pub fn complaint(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let first = text
        .split("\n\n")
        .next()
        .unwrap_or_default()
        .trim_start_matches("error: ");
    let words: Vec<_> = first
        .split(|it: char| it.is_whitespace() || it.is_control())
        .filter(|it| !it.is_empty())
        .collect();
    words.join(" ")
}

/// `options` are those of `arguments`, in the current folder.
pub fn new(arguments: Vec<OsString>, options: &Options, file: Option<OsString>) -> Recipe {
    Recipe {
        version: Recipe::VERSION,
        arguments,
        folder: env::current_dir().unwrap_or_default().into(),
        env: options.session.env.clone(),
        file,
    }
}

pub fn of_this_command(options: &Options) -> Option<Recipe> {
    let arguments = env::args_os().skip(2).collect();
    options.detach.then(|| new(arguments, options, None))
}

/// The caller has changed to the recipe's folder.
pub fn follow(recipe: Recipe, name: &Name) -> Result<Order> {
    let mut options = parse(&recipe.arguments)?;
    (options.name, options.session.env) = (Some(name.clone()), recipe.env.clone());
    options.into_order(Some(recipe))
}
