//! Reads the files that a scenario names, each once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Fault;
use crate::cost::{Config, Format, read_config};
use crate::error::Problem;
use crate::profile::Profile;
use crate::scenario::{MOST_BYTES, keys};
use crate::text;
use crate::workload::trace::{Reading, Source, Trace};

pub struct Files<'a> {
    folder: &'a Path,
    pub known: Known,
}

/// Those that have been read, by their paths as given.
#[derive(Clone, Debug, Default)]
pub struct Known {
    traces: BTreeMap<(PathBuf, Reading), Arc<Trace>>,
    pub profiles: BTreeMap<PathBuf, Arc<Profile>>,
}

impl<'a> Files<'a> {
    pub fn new(folder: &'a Path, known: Known) -> Self {
        Self { folder, known }
    }

    pub(super) fn trace(&mut self, path: &Path, reading: Reading) -> Result<Arc<Trace>, Fault> {
        let key = (path.to_owned(), reading);
        if !self.known.traces.contains_key(&key) {
            let path = found("workload.trace", keys::located(self.folder, path))?;
            let trace = Source::new(&path).and_then(|source| Trace::read(&path.display().to_string(), &source, &key.1));
            self.known.traces.insert(key.clone(), trace.map_err(Fault::File)?.into());
        }
        Ok(Arc::clone(&self.known.traces[&key]))
    }

    pub(super) fn profile(&mut self, path: &Path) -> Result<Arc<Profile>, Fault> {
        if !self.known.profiles.contains_key(path) {
            let file = found("engine.profile", within(keys::located(self.folder, path), "profile.toml"))?;
            let profile = Profile::parse(&file.display().to_string(), &read(&file)?).map_err(Fault::File)?;
            self.known.profiles.insert(path.to_owned(), profile.into());
        }
        Ok(Arc::clone(&self.known.profiles[path]))
    }

    pub(super) fn config(&self, path: &Path, weights: Option<Format>) -> Result<Config, Fault> {
        let path = keys::located(self.folder, path);
        // Hugging Face's cache names its current snapshot in a file.
        let snapshot = read(&path.join("refs/main")).map(|commit| path.join("snapshots").join(commit.trim()));
        let file = found("model.config", within(snapshot.unwrap_or(path), "config.json"))?;
        // NVIDIA's checkpoints state their format in a file of its own.
        let beside = Some(file.with_file_name("hf_quant_config.json"))
            .filter(|beside| beside.is_file() && file.ends_with("config.json"));
        let (name, quantization) = (file.display().to_string(), beside.map(|beside| read(&beside)).transpose()?);
        Ok(read_config(&name, &read(&file)?, quantization.as_deref(), weights).map_err(|complaint| {
            let (fault, remedy) = complaint.rsplit_once('\n').unwrap_or_default();
            Problem::new("model.config", format!("in {name}, {fault}"), remedy)
        })?)
    }
}

/// The file of this name, if the path is a folder's.
fn within(path: PathBuf, name: &str) -> PathBuf {
    if path.is_dir() { path.join(name) } else { path }
}

fn found(key: &str, path: PathBuf) -> Result<PathBuf, Problem> {
    let remedy = match path.to_string_lossy().contains(char::is_control) {
        true => "write a path with / or in single quotes: in double ones, \\t and \\n are other characters",
        false => "check the path; in a scenario, it is relative to the scenario's file",
    };
    match path.exists() && !path.is_dir() {
        true => Ok(path),
        false => Err(Problem::new(key, format!("there is no file {}", path.display()), remedy)),
    }
}

fn read(path: &Path) -> Result<String, Fault> {
    Ok(text::decode(&text::read(path, MOST_BYTES).map_err(Fault::File)?).into_owned())
}
