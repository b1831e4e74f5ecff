//! Text as people and Python save it.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::error::Error;
use crate::units::readable_bytes;

/// A whole file, which may be a pipe, of at most so many bytes.
pub fn read(path: &Path, most: u64) -> Result<Vec<u8>, Error> {
    let failed = |cause| Error::io("read", path, cause);
    let (file, mut bytes) = (std::fs::File::open(path).map_err(failed)?, Vec::new());
    let is_too_large = file.metadata().map_err(failed)?.len() > most
        || file.take(most + 1).read_to_end(&mut bytes).map_err(failed)? as u64 > most;
    let refusal = || {
        Error::input(
            format!("{} has more than {}", path.display(), readable_bytes(most as f64)),
            "check that it is the right file",
        )
    };
    if is_too_large { Err(refusal()) } else { Ok(bytes) }
}

/// That of text which begins so, if it has a byte-order mark or is plainly UTF-16.
pub fn encoding(start: &[u8]) -> Option<&'static Encoding> {
    match (Encoding::for_bom(start), start) {
        (Some((encoding, _)), _) => Some(encoding),
        (None, [1..=255, 0, 1..=255, 0, ..]) => Some(UTF_16LE),
        (None, [0, 1..=255, 0, 1..=255, ..]) => Some(UTF_16BE),
        (None, _) => None,
    }
}

/// UTF-8, or else Windows-1252.
pub fn lenient(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

/// Text in UTF-8, UTF-16 or Windows-1252, with any kind of line end.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let text = encoding(bytes).map_or_else(|| lenient(bytes), |encoding| encoding.decode(bytes).0);
    if text.contains('\n') { text } else { text.replace('\r', "\n").into() }
}

/// A name without its case, spaces and punctuation.
pub fn bare(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

/// Python writes `Infinity` and `NaN` bare, which JSON does not allow.
pub fn quote_constants(text: &str) -> String {
    let (mut quoted, mut rest) = (String::with_capacity(text.len()), text);
    let (mut is_in_string, mut is_escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        if let Some(word) =
            ["Infinity", "-Infinity", "NaN"].into_iter().find(|word| !is_in_string && rest.starts_with(word))
        {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        is_in_string ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
        quoted.push(next);
        rest = &rest[next.len_utf8()..];
    }
    quoted
}
