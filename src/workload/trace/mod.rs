//! Traces of real requests. The format is recognised by the content.

mod cells;
mod mooncake;
mod table;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::Request;
use crate::error::Error;
use crate::time::Nanos;

pub struct Trace {
    /// The file's name, as messages give it.
    pub name: String,
    /// In order of arrival; never empty.
    pub rows: Vec<Row>,
    pub has_reasoning: bool,
    pub has_priorities: bool,
    pub has_prefixes: bool,
    /// Rows without prompt or output tokens.
    pub skipped: usize,
    /// Columns that were not read, although their names are much like those of ones that are.
    pub misspelt: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub arrival: Nanos,
    pub request: Request,
}

/// What is wrong with a trace, and on which line, counted from 1.
#[derive(Debug)]
struct Fault {
    line: usize,
    message: String,
    remedy: String,
}

impl Fault {
    fn new(line: usize, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { line, message: message.into(), remedy: remedy.into() }
    }
}

impl Trace {
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let text = decode(bytes);
        let read = if text.trim_start().starts_with('{') {
            mooncake::read(&text).map(|rows| (rows, Vec::new()))
        } else {
            table::read(&text)
        };
        let (mut rows, misspelt) = read.map_err(|fault| fault.in_file(name, &text))?;
        let read = rows.len();
        rows.retain(|Row { request, .. }| request.prompt > 0 && request.reasoning + request.answer > 0);
        if rows.is_empty() {
            return Err(Error::input(format!("{name} has no request with tokens"), "give it a row for each request"));
        }
        rows.sort_by_key(|row| row.arrival);
        Ok(Self {
            name: name.to_owned(),
            has_reasoning: rows.iter().any(|row| row.request.reasoning > 0),
            has_priorities: rows.iter().any(|row| row.request.priority != rows[0].request.priority),
            has_prefixes: rows.iter().any(|row| !row.request.prefix.is_empty()),
            skipped: read - rows.len(),
            rows,
            misspelt,
        })
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Trace({:?})", self.name)
    }
}

impl Fault {
    fn in_file(&self, name: &str, text: &str) -> Error {
        let start: usize = text.split_inclusive('\n').take(self.line - 1).map(str::len).sum();
        let length = text[start..].find(['\r', '\n']).unwrap_or(text.len() - start);
        Error::at(name, text, start..start + length, &format!("line {}: {}", self.line, self.message), &self.remedy)
    }
}

/// Text in UTF-8, UTF-16 or Windows-1252, with any kind of line end.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let text = match (Encoding::for_bom(bytes), bytes) {
        (Some((encoding, _)), _) => encoding.decode(bytes).0,
        (None, [_, 0, _, 0, ..]) => UTF_16LE.decode(bytes).0,
        (None, [0, _, 0, _, ..]) => UTF_16BE.decode(bytes).0,
        (None, _) => str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode(bytes).0, Cow::Borrowed),
    };
    if text.contains('\n') { text } else { text.replace('\r', "\n").into() }
}
