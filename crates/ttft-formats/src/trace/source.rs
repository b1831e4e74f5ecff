//! A trace's bytes as a stream of text, so that no file is ever held whole.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use ttft_sim::interrupt;

use crate::text;
use ttft_text::error::Error;

/// The most bytes in a row. It is large because a log may hold whole prompts.
pub const LONGEST_ROW: usize = 16_000_000;
/// The most bytes that are read from a pipe. A pipe cannot be read twice, so its content is kept in memory.
const MOST_PIPED: u64 = 250_000_000;
const HEAD: u64 = 1 << 16;
const OTHER_KINDS: [(&[u8], &str); 6] = [
    (b"PK\x03\x04", "a zip file or an Excel workbook"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
    (b"PAR1", "a Parquet file"),
    (b"\x28\xb5\x2f\xfd", "packed by zstd"),
    (b"BZh9", "packed by bzip2"),
    (b"\xfd7zXZ", "packed by xz"),
];

#[derive(Clone, Debug)]
pub enum Source {
    File(PathBuf),
    Bytes(Arc<[u8]>),
}

/// A trace's text in UTF-8, as `text::decode` gives it. Every line ends in `\n` alone, including the last.
pub struct Stream<'a> {
    inner: Box<dyn Read + 'a>,
    follows_return: bool,
    /// The bytes read since the start of the current row. The reader of the rows resets this count to 0.
    pub row_bytes: Rc<Cell<usize>>,
}

impl Source {
    pub fn new(path: &Path) -> Result<Self, Error> {
        if path.is_file() { Ok(Self::File(path.to_owned())) } else { Self::held(path, MOST_PIPED) }
    }

    /// Reads a whole file into memory at once.
    pub fn held(path: &Path, most: u64) -> Result<Self, Error> {
        Ok(Self::Bytes(text::read(path, most)?.into()))
    }

    pub fn bytes(&self) -> Result<Arc<[u8]>, Error> {
        match self {
            Self::File(path) => Ok(std::fs::read(path).map_err(|cause| Error::io("read", path, cause))?.into()),
            Self::Bytes(bytes) => Ok(Arc::clone(bytes)),
        }
    }

    pub fn open(&self) -> io::Result<Stream<'_>> {
        let (mut head, mut bytes) = match self {
            Self::File(path) => peek(Box::new(File::open(path)?))?,
            Self::Bytes(bytes) => peek(Box::new(&bytes[..]))?,
        };
        if head.starts_with(b"\x1f\x8b") {
            (head, bytes) = peek(Box::new(MultiGzDecoder::new(bytes)))?;
        }
        if let Some((_, kind)) = OTHER_KINDS.iter().find(|(start, _)| head.starts_with(start)) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, format!("it is {kind}")));
        }
        let decoded =
            DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes);
        Ok(Stream { inner: Box::new(decoded.chain(&b"\n"[..])), follows_return: false, row_bytes: Rc::default() })
    }

    /// The start of the text, long enough to find a header in.
    pub fn head(&self) -> io::Result<Vec<u8>> {
        Ok(peek(Box::new(self.open()?))?.0)
    }

    /// The start of a line, counted from 1, to show in a message.
    pub fn line(&self, number: usize) -> Option<String> {
        let stream = self.open().ok()?;
        let (row_bytes, mut reader, mut line) = (stream.row_bytes.clone(), BufReader::new(stream), Vec::new());
        for _ in 1..number {
            reader.skip_until(b'\n').ok()?;
            row_bytes.set(0);
        }
        reader.take(200).read_until(b'\n', &mut line).ok()?;
        Some(text::decode(&line).trim_end().to_owned())
    }
}

/// Returns the first bytes, and a reader that still yields all the bytes.
fn peek<'a>(mut bytes: Box<dyn Read + 'a>) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut head = Vec::new();
    bytes.by_ref().take(HEAD).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        interrupt::check();
        loop {
            let (count, mut kept) = (self.inner.read(buffer)?, 0);
            self.row_bytes.set(self.row_bytes.get() + count);
            if self.row_bytes.get() > LONGEST_ROW {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "a row has more than 16 MB"));
            }
            if !self.follows_return && !buffer[..count].contains(&b'\r') {
                return Ok(count);
            }
            for at in 0..count {
                let byte = buffer[at];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(byte != b'\n' || !self.follows_return);
                self.follows_return = byte == b'\r';
            }
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}
