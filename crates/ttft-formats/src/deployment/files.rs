//! Texts that a command may name as its options: inputs, the entries of ConfigMaps, and what a script writes.

use std::path::Path;

use indexmap::IndexMap;

use super::{MOST_WRITTEN, base_name};
use crate::text;
use ttft_text::units::{Complaint, complaint};

#[derive(Clone, Debug, Default)]
pub struct Files {
    /// The inputs by their paths, and each ConfigMap's entries under its name.
    pub given: IndexMap<String, String>,
    written: IndexMap<String, Written>,
}

#[derive(Clone, Debug)]
struct Written {
    /// The text, or `None` if it depends on a branch that the script does not settle.
    text: Option<String>,
    /// Whether the text is added to what the file held before the script ran.
    is_appended: bool,
}

impl Files {
    /// Notes what a script writes. `is_sure` is false in a branch that may not be taken.
    pub fn write(&mut self, path: &str, text: &str, appends: bool, is_sure: bool) {
        let own = Written { text: Some(text.to_owned()).filter(|_| is_sure || !appends), is_appended: appends };
        match self.written.get_mut(path) {
            Some(known) if appends => known.text = known.text.take().zip(own.text).map(|(old, new)| old + &new),
            Some(known) if !is_sure && known.text != own.text => known.text = None,
            _ => drop(self.written.insert(path.to_owned(), own)),
        }
    }

    /// The text of the file that a command names as `path`. The command stands in the file `script`, and its container
    /// has these ConfigMaps `mounted`.
    pub fn read(&self, path: &str, script: &str, mounted: &[String]) -> Result<Option<String>, Complaint> {
        let unsettled = |remedy| {
            complaint(
                format!("the files give several texts for {}, and do not say which is used", base_name(path)),
                remedy,
            )
        };
        let before = || {
            let mut given = most_alike(&self.given, path);
            let is_mounted = |own: &str| mounted.iter().any(|name| own.split('/').next() == Some(name));
            if given.iter().any(|(own, _)| is_mounted(own)) {
                given.retain(|(own, _)| is_mounted(own));
            }
            match given.split_first() {
                Some(((_, text), others)) if others.iter().all(|other| other.1 == *text) => Ok(Some((*text).clone())),
                Some(_) => Err(unsettled("give only the one that the engine reads")),
                None => Ok(beside(script, path)),
            }
        };
        match most_alike(&self.written, path)[..] {
            [] => before(),
            [(_, Written { text: Some(text), is_appended: true })] => {
                Ok(Some(before()?.unwrap_or_default() + "\n" + text))
            }
            [(_, Written { text: Some(text), .. })] => Ok(Some(text.clone())),
            _ => Err(unsettled("set the variables that the script's conditions test, at its top")),
        }
    }
}

/// The files whose paths end most like `path`, in at least their name. A container sees its files in other folders.
fn most_alike<'a, T>(files: &'a IndexMap<String, T>, path: &str) -> Vec<(&'a str, &'a T)> {
    let likeness =
        |own: &str| own.rsplit(['/', '\\']).zip(path.rsplit(['/', '\\'])).take_while(|(own, step)| own == step).count();
    let most = files.keys().map(|own| likeness(own)).max().unwrap_or(0).max(1);
    files.iter().filter(|(own, _)| likeness(own) == most).map(|(own, file)| (own.as_str(), file)).collect()
}

/// The text of a file that lies beside a script, or in a folder below it.
fn beside(script: &str, path: &str) -> Option<String> {
    let read = |name| text::read(&Path::new(script).with_file_name(name), MOST_WRITTEN as u64).ok();
    let is_below = Path::new(path).is_relative() && !path.contains("..");
    let bytes = is_below.then(|| read(path)).flatten().or_else(|| read(base_name(path)))?;
    Some(text::decode(&bytes).into_owned())
}
