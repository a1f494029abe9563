//! The options that `run` and `exec` share.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, PathBufValueParser, TypedValueParser};
use cokern_protocol::{Command, WindowSize};

use crate::values;

#[derive(clap::Args)]
pub struct SessionOptions {
    /// Pass stdin on to the command
    #[arg(short, long)]
    pub interactive: bool,
    /// Run the command on a terminal
    #[arg(short, long)]
    pub tty: bool,
    /// Set a variable; KEY alone passes on this shell's value
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = OsStringValueParser::new().try_map(values::variable))]
    pub env: Vec<(OsString, Option<OsString>)>,
    /// Where the command starts [default: /; for exec, the guest's]
    #[arg(short, long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(values::absolute_path))]
    pub workdir: Option<PathBuf>,
    /// Who the command runs as, by the guest's names or by number [default: root; for exec, the guest's]
    #[arg(short, long, value_name = "USER[:GROUP]", value_parser = values::user)]
    pub user: Option<String>,
}

impl SessionOptions {
    pub fn into_command(self, args: Vec<OsString>) -> Command {
        Command {
            args,
            env: self
                .env
                .into_iter()
                .filter_map(|(key, value)| Some((key, value?)))
                .collect(),
            dir: self.workdir,
            stdin: self.interactive,
            terminal: self.tty.then(WindowSize::current),
            main: false,
            user: self.user,
        }
    }
}
