//! A model's files, from a folder or from the hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use hf_hub::api::sync::ApiBuilder;
use serde::de::DeserializeOwned;
use tokenizers::Tokenizer;

/// A folder, or else the name of a model on the hub.
pub struct ModelFiles(pub String);

impl ModelFiles {
    /// Downloads the file, unless the hub's cache has it.
    pub fn path(&self, file: &str) -> Result<PathBuf> {
        let ModelFiles(model) = self;
        if Path::new(model).is_dir() {
            return Ok(Path::new(model).join(file));
        }
        let found = ApiBuilder::from_env().build()?.model(model.clone()).get(file);
        found.with_context(|| {
            format!("{model:?} is not a folder, and the hub gave no {file} for it")
        })
    }

    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        let path = self.path("config.json")?;
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
        read().with_context(|| format!("cannot read {path:?}"))
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let path = self.path("tokenizer.json")?;
        tokenizers::from_file(&path).map_err(|error| anyhow!("cannot read {path:?}: {error}"))
    }
}
