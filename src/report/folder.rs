//! The output folder. Files are written aside and moved in together, so a run that fails leaves
//! the previous results whole.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::error::Error;

/// Lists the files of the last run: the only ones that the next may remove.
const MANIFEST: &str = ".ttft-files";

pub struct Folder {
    out: PathBuf,
    staging: TempDir,
}

impl Folder {
    pub fn stage(out: &Path) -> Result<Self, Error> {
        let staging = fs::create_dir_all(out).and_then(|()| TempDir::with_prefix_in(".ttft-staging-", out));
        Ok(Self { out: out.to_owned(), staging: staging.map_err(|cause| Error::io("write to", out, cause))? })
    }

    /// Where a file waits to be published.
    pub fn staged(&self, name: &str) -> PathBuf {
        self.staging.path().join(name)
    }

    pub fn failed(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::io("write", &self.out.join(name), cause)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<(), Error> {
        fs::write(self.staged(name), content).map_err(|cause| self.failed(name, cause))
    }

    /// Replaces the last run's files, and returns the names of the new ones.
    pub fn publish(self) -> Result<Vec<String>, Error> {
        let names = |folder: &Path| -> Result<Vec<String>, Error> {
            let entries = fs::read_dir(folder).map_err(|cause| Error::io("read", &self.out, cause))?;
            Ok(entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
        };
        let mut new = names(self.staging.path())?;
        new.sort();
        self.write(MANIFEST, new.join("\n"))?;
        if let Some(name) = new.iter().find(|name| self.out.join(name).is_dir()) {
            return Err(self.failed(name, "a folder has that name"));
        }
        let old = fs::read_to_string(self.out.join(MANIFEST)).unwrap_or_default();
        for name in new.iter().map(String::as_str).chain([MANIFEST]) {
            fs::rename(self.staged(name), self.out.join(name)).map_err(|cause| self.failed(name, cause))?;
        }
        // A plot that this run did not draw would pass for one of its own.
        for stale in names(&self.out)?.iter().filter(|name| old.lines().any(|old| old == *name) && !new.contains(name))
        {
            fs::remove_file(self.out.join(stale)).map_err(|cause| self.failed(stale, cause))?;
        }
        Ok(new)
    }
}
