//! The OCI layout into which skopeo has copied one image.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Problem;
use crate::config::Config;

#[derive(Deserialize)]
struct Blob {
    digest: String,
}

#[derive(Deserialize)]
struct Index {
    manifests: [Blob; 1],
}

#[derive(Deserialize)]
struct Manifest {
    config: Blob,
    layers: Option<Vec<IgnoredAny>>,
}

/// Its configuration, and how many layers its manifest has.
pub fn read(layout: &Path) -> Result<(Config, usize), Problem> {
    let read = |blob: &Blob| fs::read(layout.join("blobs").join(blob.digest.replace(':', "/")));
    let index: Index = serde_json::from_slice(&fs::read(layout.join("index.json"))?)?;
    let manifest: Manifest = serde_json::from_slice(&read(&index.manifests[0])?)?;
    let config = Config::parse(&read(&manifest.config)?)?;
    Ok((config, manifest.layers.map_or(0, |layers| layers.len())))
}
