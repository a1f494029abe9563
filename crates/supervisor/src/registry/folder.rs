//! What is in one guest's folder.

use std::fs;
use std::path::{Path, PathBuf};

use cokern_host::state_file::{self, Flaw};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{RegistryError, failed, if_found};
use crate::record::VERSION;
use crate::{Recipe, Record};

const RECIPE: &str = "recipe.json";

fn save(path: &Path, value: &impl Serialize) -> Result<(), RegistryError> {
    state_file::save(path, value).map_err(failed(path))
}

fn load<T: DeserializeOwned>(path: &Path, known: u32) -> Result<Option<T>, RegistryError> {
    state_file::load(path, known).map_err(|flaw| match flaw {
        Flaw::Unreadable(cause) => RegistryError::File(path.into(), cause),
        Flaw::Damaged(cause) => RegistryError::Damaged(path.into(), cause),
        Flaw::Version(found) => RegistryError::Version(path.into(), found, known),
    })
}

#[derive(Clone, Debug)]
pub struct Folder(pub(super) PathBuf);

impl Folder {
    pub(super) fn state(&self) -> PathBuf {
        self.0.join("state.json")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    pub fn control_socket(&self) -> PathBuf {
        self.0.join("control")
    }

    pub fn console_socket(&self) -> PathBuf {
        self.0.join("console")
    }

    pub(crate) fn backend_socket(&self) -> PathBuf {
        self.0.join("backend")
    }

    pub(crate) fn save(&self, record: &Record) -> Result<(), RegistryError> {
        save(&self.state(), record)
    }

    pub(super) fn load(&self) -> Result<Option<Record>, RegistryError> {
        load(&self.state(), VERSION)
    }

    pub(crate) fn save_recipe(&self, recipe: &Recipe) -> Result<(), RegistryError> {
        save(&self.0.join(RECIPE), recipe)
    }

    /// A foreground guest has none.
    pub fn recipe(&self) -> Result<Option<Recipe>, RegistryError> {
        load(&self.0.join(RECIPE), Recipe::VERSION)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The record goes first, which frees the name in one step.
    pub(super) fn clear(&self) -> Result<(), RegistryError> {
        if_found(fs::remove_file(self.state()))
            .and_then(|_| if_found(fs::remove_dir_all(&self.0)))
            .map(drop)
            .map_err(failed(&self.0))
    }
}
