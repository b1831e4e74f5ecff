//! `ttft init`.

use std::io::Write;
use std::path::Path;

use super::Reply;
use crate::error::{Error, suggest};
use crate::scenario::BUILT_IN;

pub fn init(name: &Path, from: Option<&str>, json: bool) -> Result<Reply, Error> {
    let path = if name.extension().is_some_and(|ending| ending == "toml") {
        name.to_owned()
    } else {
        name.with_added_extension("toml")
    };
    let built_in = |wanted: &str| BUILT_IN.iter().find(|(name, _)| *name == wanted);
    let namesake = path.file_stem().and_then(|stem| built_in(stem.to_str()?));
    let from = from.or(namesake.map(|(name, _)| *name)).unwrap_or("starter");
    let unknown = || {
        Error::input(
            format!("--from {from}: there is no such scenario"),
            suggest(from, BUILT_IN.iter().map(|(name, _)| *name)),
        )
    };
    let (_, text) = built_in(from).ok_or_else(unknown)?;
    if path.exists() {
        return Err(Error::input(
            format!("{} is there already", path.display()),
            "choose another name, or remove that file",
        ));
    }
    let written = std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|cause| Error::io("write", &path, cause))?;
    let path = path.display().to_string();
    Ok(Reply::saying(if json {
        format!("{}\n", serde_json::json!({ "path": path }))
    } else {
        format!("Wrote {path}. Edit it, and then: ttft run {path}\n")
    }))
}
