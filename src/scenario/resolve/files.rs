//! Reads the files that a scenario names, each once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Fault;
use crate::cost::{Config, Format, read_config};
use crate::error::{Error, Problem};
use crate::profile::Profile;
use crate::workload::trace::{Trace, decode};

pub struct Files<'a> {
    folder: &'a Path,
    pub known: Known,
}

/// Those that have been read, by their paths as given.
#[derive(Clone, Debug, Default)]
pub struct Known {
    traces: BTreeMap<PathBuf, Arc<Trace>>,
    pub profiles: BTreeMap<PathBuf, Arc<Profile>>,
}

impl<'a> Files<'a> {
    pub fn new(folder: &'a Path, known: Known) -> Self {
        Self { folder, known }
    }

    pub(super) fn trace(&mut self, path: &Path) -> Result<Arc<Trace>, Fault> {
        if !self.known.traces.contains_key(path) {
            let (name, bytes) = self.read("workload.trace", path)?;
            self.known.traces.insert(path.to_owned(), Trace::parse(&name, &bytes).map_err(Fault::File)?.into());
        }
        Ok(Arc::clone(&self.known.traces[path]))
    }

    pub(super) fn profile(&mut self, path: &Path) -> Result<Arc<Profile>, Fault> {
        if !self.known.profiles.contains_key(path) {
            let (name, bytes) = self.read("engine.profile", path)?;
            self.known
                .profiles
                .insert(path.to_owned(), Profile::parse(&name, &decode(&bytes)).map_err(Fault::File)?.into());
        }
        Ok(Arc::clone(&self.known.profiles[path]))
    }

    pub(super) fn config(&self, path: &Path, weights: Option<Format>) -> Result<Config, Fault> {
        let (name, bytes) = self.read("model.config", path)?;
        Ok(read_config(&name, &decode(&bytes), weights).map_err(|complaint| {
            let (fault, remedy) = complaint.split_once('\n').unwrap_or_default();
            Problem::new("model.config", format!("in {name}, {fault}"), remedy)
        })?)
    }

    /// The file's name for messages, and its content.
    fn read(&self, key: &str, path: &Path) -> Result<(String, Vec<u8>), Fault> {
        let path = self.folder.join(path);
        if !path.exists() || path.is_dir() {
            let remedy = "check the path; in a scenario, it is relative to the scenario's file";
            return Err(Problem::new(key, format!("there is no file {}", path.display()), remedy).into());
        }
        let bytes = std::fs::read(&path).map_err(|cause| Fault::File(Error::io("read", &path, cause)))?;
        Ok((path.display().to_string(), bytes))
    }
}
