//! Texts that a command may name as its options: inputs, here-documents and the entries of ConfigMaps.

use std::path::Path;

use indexmap::IndexMap;

use super::{MOST_WRITTEN, base_name};
use crate::formats::text;
use crate::units::{Complaint, complaint};

/// Each text by its path. A text is `None` if the inputs do not settle it.
#[derive(Debug, Default)]
pub struct Files(IndexMap<String, Option<String>>);

impl Files {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Adds a file. One that is written twice with different texts is unsettled.
    pub fn write(&mut self, path: &str, text: String) {
        self.0.entry(path.to_owned()).or_insert(Some(text.clone())).take_if(|known| *known != text);
    }

    /// Adds to a file's end. The file is unsettled if it is not sure that this happens.
    pub fn append(&mut self, path: &str, text: &str, is_sure: bool) {
        let known = self.0.entry(path.to_owned()).or_insert(Some(String::new()));
        *known = known.take().filter(|_| is_sure).map(|known| known + text);
    }

    /// The text of the file that a command in `script` names as `path`. A container sees its files in other folders,
    /// so the file whose path ends most like that one is taken. Failing that, the file may lie beside the script.
    pub fn read(&self, path: &str, script: &str) -> Result<Option<String>, Complaint> {
        let likeness = |own: &str| {
            own.rsplit(['/', '\\']).zip(path.rsplit(['/', '\\'])).take_while(|(own, step)| own == step).count()
        };
        let most = self.0.keys().map(|own| likeness(own)).max().unwrap_or(0).max(1);
        let mut texts = self.0.iter().filter(|(own, _)| likeness(own) == most).map(|(_, text)| text);
        let beside = |name| text::read(&Path::new(script).with_file_name(name), MOST_WRITTEN as u64).ok();
        match texts.next() {
            Some(text) if text.is_some() && texts.all(|other| other == text) => Ok(text.clone()),
            Some(_) => Err(complaint(
                format!("the files give several texts for {}, and do not settle which one is used", base_name(path)),
                "give each its own name, or set the variables that the script's conditions test",
            )),
            None => {
                let is_below = Path::new(path).is_relative() && !path.contains("..");
                let bytes = is_below.then(|| beside(path)).flatten().or_else(|| beside(base_name(path)));
                Ok(bytes.map(|bytes| text::decode(&bytes).into_owned()))
            }
        }
    }
}
