//! Rows of JSON: an object on each line, or a list of them.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use super::fields::{Columns, Record};
use super::nested::Nested;
use super::source::Source;
use super::{Fault, Visit};
use crate::text::{lenient, quote_constants};

const SHAPE: &str = "write one object for each request, like {\"created\": 1700000000, \"usage\": {\"prompt_tokens\": 600, \"completion_tokens\": 50}}";

pub fn is_json(head: &[u8]) -> bool {
    let mut start = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!([start.next(), start.next()], [Some(b'{'), _] | [Some(b'['), Some(b'{' | b']')])
}

pub fn each(source: &Source, named: &Columns, visit: Visit) -> Result<(), Fault> {
    let stream = source.open().map_err(|cause| Fault::unreadable(1, &cause))?;
    let (row_bytes, mut objects) = (stream.row_bytes.clone(), Objects { text: BufReader::new(stream), line: 1 });
    let (mut nested, mut bytes) = (Nested::new(named), Vec::new());
    while let Some(line) = objects.next(&mut bytes)? {
        row_bytes.set(0);
        let text = lenient(&bytes);
        let json: Value = serde_json::from_str(&text)
            .or_else(|_| serde_json::from_str(&quote_constants(&text)))
            .map_err(|cause| {
                let message = cause.to_string();
                Fault::new(line + cause.line().max(1) - 1, message.split(" at line").next().unwrap_or_default(), SHAPE)
            })?;
        nested.clear();
        nested.add(json);
        let mut record = Record::new(line);
        nested.put_into(&mut record)?;
        if visit(&record)?.is_break() {
            break;
        }
    }
    Ok(())
}

struct Objects<R> {
    text: R,
    line: usize,
}

impl<R: BufRead> Objects<R> {
    /// Fills `object` with the next one's text, and returns the line that it begins on.
    fn next(&mut self, object: &mut Vec<u8>) -> Result<Option<usize>, Fault> {
        object.clear();
        let (mut start, mut depth, mut is_in_string, mut is_escaped) = (self.line, 0, false, false);
        loop {
            let bytes = self.text.fill_buf().map_err(|cause| Fault::unreadable(start, &cause))?;
            if bytes.is_empty() {
                return if depth == 0 {
                    Ok(None)
                } else {
                    Err(Fault::new(start, "the object does not end", "complete it, or remove it"))
                };
            }
            for (at, &byte) in bytes.iter().enumerate() {
                self.line += usize::from(byte == b'\n');
                match byte {
                    b'{' if depth == 0 => (start, depth) = (self.line, 1),
                    // Joined files have their byte-order marks in the middle.
                    _ if depth == 0 && (byte.is_ascii_whitespace() || b"[],\xef\xbb\xbf".contains(&byte)) => continue,
                    _ if depth == 0 => return Err(Fault::new(self.line, "this is no JSON object", SHAPE)),
                    b'\n' if is_in_string => {
                        return Err(Fault::new(
                            self.line - 1,
                            "a text does not end",
                            "complete the line, or remove it",
                        ));
                    }
                    b'"' if !is_escaped => is_in_string = !is_in_string,
                    b'{' if !is_in_string => depth += 1,
                    b'}' if !is_in_string => depth -= 1,
                    _ => {}
                }
                is_escaped = byte == b'\\' && !is_escaped;
                object.push(byte);
                if depth == 0 {
                    self.text.consume(at + 1);
                    return Ok(Some(start));
                }
            }
            let count = bytes.len();
            self.text.consume(count);
        }
    }
}
