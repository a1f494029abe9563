//! Listings, for people and for programs.

use std::fmt;

use serde::Serialize;

use crate::error::{Result, print};

#[derive(clap::Args)]
pub struct Json {
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value).expect("a view is plain data"))
}

pub fn print_table<const N: usize>(rows: &[[String; N]]) -> Result<()> {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let line: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        print(line.trim_end())
    })
}

/// A label, and what lies beneath it.
pub struct Tree(pub String, pub Vec<Tree>);

impl Tree {
    pub fn leaf(label: String) -> Self {
        Self(label, Vec::new())
    }

    fn draw(&self, margin: &str, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        to.write_str(&self.0)?;
        for (index, branch) in self.1.iter().enumerate() {
            let is_last = index + 1 == self.1.len();
            let (fork, below) = if is_last {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            write!(to, "\n{margin}{fork}")?;
            branch.draw(&format!("{margin}{below}"), to)?;
        }
        Ok(())
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.draw("", to)
    }
}
