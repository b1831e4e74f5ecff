//! `ttft init`.

use std::io::Write;
use std::path::Path;

use super::Reply;
use crate::builtin::BUILT_IN;
use ttft_text::error::{Error, suggest};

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
    let mut file = std::fs::File::create_new(&path).map_err(|cause| Error::io("write", &path, cause))?;
    if let Err(cause) = file.write_all(text.as_bytes()).and_then(|()| file.sync_all()) {
        // A partly written file would stand in the way of the next try.
        let _ = std::fs::remove_file(&path);
        return Err(Error::io("write", &path, cause));
    }
    let path = path.display().to_string();
    Ok(Reply::saying(if json {
        format!("{}\n", serde_json::json!({ "path": path }))
    } else {
        format!("Wrote {path}. Edit it, and then: ttft run {path}\n")
    }))
}
