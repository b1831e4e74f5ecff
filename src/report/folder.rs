//! The output folder. Files are written aside and moved in together, so a run that fails or is
//! interrupted leaves the previous results whole.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

use crate::error::Error;
use crate::interrupt;

/// Lists the files that we wrote: the only ones that may be replaced or removed.
const MANIFEST: &str = ".ttft-files";

/// By name, the command that wrote a file, and its size. One of another size has been changed, and is no longer ours.
type Manifest = BTreeMap<String, (String, u64)>;

/// The staging folders of this process. Whoever holds the lock is not interrupted.
static STAGED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn staged() -> MutexGuard<'static, Vec<PathBuf>> {
    STAGED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends the process on Ctrl-C or a request to terminate, with nothing half written.
pub fn clean_up_on_interrupt() {
    // Without a handler, all that is lost is this tidiness.
    let _ = ctrlc::set_handler(|| {
        let staged = staged();
        // Once it has another name, no thread can add to it.
        for (folder, doomed) in staged.iter().map(|folder| (folder, folder.with_added_extension("gone"))) {
            let _ = fs::rename(folder, &doomed).and_then(|()| fs::remove_dir_all(doomed));
        }
        std::process::exit(130);
    });
}

pub struct Folder {
    out: PathBuf,
    command: String,
    staging: TempDir,
}

impl Folder {
    /// `names` are of files that are sure to come, so that no long run is refused at its end.
    pub fn stage<'a>(out: &Path, command: &str, names: impl IntoIterator<Item = &'a str>) -> Result<Self, Error> {
        check(out, &ours(out), names)?;
        let mut staged = staged();
        let staging = fs::create_dir_all(out).and_then(|()| TempDir::with_prefix_in(".ttft-staging-", out));
        let staging = staging.map_err(|cause| Error::io("write to", out, cause))?;
        staged.retain(|folder| folder.exists());
        staged.push(staging.path().to_owned());
        Ok(Self { out: out.to_owned(), command: command.to_owned(), staging })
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

    /// Replaces the files of this command's last run, and returns the names of the new ones.
    pub fn publish(self) -> Result<Vec<String>, Error> {
        interrupt::check();
        let _uninterrupted = staged();
        let new = sizes(self.staging.path()).map_err(|cause| Error::io("read", &self.out, cause))?;
        let mut manifest = ours(&self.out);
        check(&self.out, &manifest, new.keys().map(String::as_str))?;
        // A plot that this run did not draw would pass for one of its own.
        let is_stale =
            |name: &String, (command, _): &mut (String, u64)| *command == self.command && !new.contains_key(name);
        let stale: Vec<_> = manifest.extract_if(.., is_stale).collect();
        manifest.extend(new.iter().map(|(name, size)| (name.clone(), (self.command.clone(), *size))));
        self.write(MANIFEST, serde_json::to_string(&manifest).expect("a manifest is plain data"))?;
        for name in new.keys().map(String::as_str).chain([MANIFEST]) {
            fs::rename(self.staged(name), self.out.join(name)).map_err(|cause| self.failed(name, cause))?;
        }
        for (name, _) in stale {
            fs::remove_file(self.out.join(&name)).map_err(|cause| self.failed(&name, cause))?;
        }
        Ok(new.into_keys().collect())
    }
}

/// Of a folder's own files, without links.
fn sizes(folder: &Path) -> std::io::Result<BTreeMap<String, u64>> {
    let file = |entry: fs::DirEntry| {
        Some((entry.file_name().into_string().ok()?, entry.metadata().ok().filter(fs::Metadata::is_file)?.len()))
    };
    Ok(fs::read_dir(folder)?.flatten().filter_map(file).collect())
}

fn ours(out: &Path) -> Manifest {
    let (listed, there) = (fs::read(out.join(MANIFEST)).unwrap_or_default(), sizes(out).unwrap_or_default());
    let mut manifest: Manifest = serde_json::from_slice(&listed).unwrap_or_default();
    manifest.retain(|name, (_, size)| there.get(name) == Some(size));
    manifest
}

fn check<'a>(out: &Path, ours: &Manifest, names: impl IntoIterator<Item = &'a str>) -> Result<(), Error> {
    match names.into_iter().find(|name| out.join(name).symlink_metadata().is_ok() && !ours.contains_key(*name)) {
        Some(name) => Err(Error::input(
            format!("{} would be replaced, and it is not as ttft wrote it", out.join(name).display()),
            "choose another --out, or move that file away",
        )),
        None => Ok(()),
    }
}
