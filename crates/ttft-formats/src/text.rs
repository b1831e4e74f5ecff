//! Files as text.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use ttft_text::error::Error;
use ttft_text::units::readable_bytes;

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

/// UTF-8, or what a byte-order mark names. Any other byte, such as an accented letter of Windows-1252, becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// A name without its case, spaces and punctuation. Western accented letters go too, since `decode` may have lost them.
pub fn bare(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric() || ('À'..='ÿ').contains(&c), "")
}
