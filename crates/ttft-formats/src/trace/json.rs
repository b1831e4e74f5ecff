//! Rows of JSON: an object on each line, or a list of them.

use std::io::Read;

use jiter::{JiterErrorType, JsonErrorType};
use serde_json::Value;

use super::envelopes::Envelopes;
use super::fields::Columns;
use super::nested::Nested;
use super::record::Record;
use super::source::{Source, Stream};
use super::{Fault, Visit};
use crate::json::first_value;

const SHAPE: &str = "write one object for each request, like {\"created\": 1700000000, \"usage\": {\"prompt_tokens\": 600, \"completion_tokens\": 50}}";

pub fn is_json(head: &[u8]) -> bool {
    let mut start = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!([start.next(), start.next()], [Some(b'{'), _] | [Some(b'['), Some(b'{' | b']')])
}

pub fn each(source: &Source, named: &Columns, visit: Visit) -> Result<(), Fault> {
    let stream = source.open().map_err(|cause| Fault::unreadable(1, &cause))?;
    let (mut objects, mut nested) = (Objects { stream, buffer: Vec::new(), at: 0, line: 1 }, Nested::new(named));
    let mut visit_row = |line: usize, row: Value| {
        nested.clear();
        nested.add(row);
        let mut record = Record::new(line);
        nested.put_into(&mut record)?;
        visit(&record)
    };
    let mut envelopes = Envelopes::default();
    while let Some((line, object)) = objects.next()? {
        for row in envelopes.open(object, line) {
            if visit_row(line, row)?.is_break() {
                return Ok(());
            }
        }
    }
    for (line, row) in envelopes.spans() {
        if visit_row(line, row)?.is_break() {
            break;
        }
    }
    Ok(())
}

/// The objects of a stream, each with the line that it begins on.
struct Objects<'a> {
    stream: Stream<'a>,
    /// Bytes that have been read. The bytes before `at` have been parsed, and they end on line `line`.
    buffer: Vec<u8>,
    at: usize,
    line: usize,
}

impl Objects<'_> {
    fn next(&mut self) -> Result<Option<(usize, Value)>, Fault> {
        // Joined files have their byte-order marks in the middle.
        let is_between = |byte: &&u8| byte.is_ascii_whitespace() || "[],\u{feff}".as_bytes().contains(byte);
        loop {
            self.pass(self.buffer[self.at..].iter().take_while(is_between).count());
            let (line, rest) = (self.line, &self.buffer[self.at..]);
            match rest.first().map(|&first| (first, first_value(rest))) {
                Some((b'{', Ok((object, length)))) => {
                    self.pass(length);
                    self.stream.row_bytes.set(0);
                    return Ok(Some((line, object)));
                }
                Some((b'{', Err(error))) if !is_cut_off(&error.error_type) => {
                    self.pass(error.index.min(rest.len()));
                    return Err(Fault::new(self.line, error.error_type.to_string(), SHAPE));
                }
                Some((b'{', Err(_))) if !self.read_more()? => {
                    return Err(Fault::new(line, "the object does not end", "complete it, or remove it"));
                }
                Some((b'{', _)) => {}
                Some(_) => return Err(Fault::new(line, "this is not a JSON object", SHAPE)),
                None if !self.read_more()? => return Ok(None),
                None => {}
            }
        }
    }

    fn pass(&mut self, bytes: usize) {
        self.line += self.buffer[self.at..][..bytes].iter().filter(|&&byte| byte == b'\n').count();
        self.at += bytes;
    }

    /// Reads on, and takes more at a time for a long object. Returns false at the end of the stream.
    fn read_more(&mut self) -> Result<bool, Fault> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        let more = self.buffer.len().clamp(1 << 16, 1 << 20) as u64;
        let count = self.stream.by_ref().take(more).read_to_end(&mut self.buffer);
        Ok(count.map_err(|cause| Fault::unreadable(self.line, &cause))? > 0)
    }
}

/// Whether an error is only that the input ended, so that more bytes could mend it.
fn is_cut_off(error: &JiterErrorType) -> bool {
    use JsonErrorType::{EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue};
    matches!(
        error,
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue
        )
    )
}
