//! Rows of a CSV file, whatever separates its cells.

use std::borrow::Cow;
use std::io::Read;

use csv::{ByteRecord, Reader, ReaderBuilder};

use super::fields::{Column, Columns, Field, looks_misspelt};
use super::nested::Nested;
use super::record::Record;
use super::source::Source;
use super::{COLUMNS, Fault, Visit};

/// The header is looked for in this many rows, since a title may stand above it.
const HEADER_WITHIN: usize = 100;

pub struct Header {
    pub separator: u8,
    line: usize,
    cells: ByteRecord,
    /// The columns that are read, each with its index in a row.
    columns: Vec<(usize, Column)>,
}

fn reader<R: Read>(text: R, separator: u8) -> Reader<R> {
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(1 << 16)
        .from_reader(text)
}

/// Reads the next row, and returns the line that it begins on, or `None` at the end. Every line ends in `\n`.
fn next<R: Read>(reader: &mut Reader<R>, row: &mut ByteRecord) -> Result<Option<usize>, Fault> {
    let is_there = reader.read_byte_record(row).map_err(|cause| match cause.into_kind() {
        csv::ErrorKind::Io(cause) => Fault::unreadable(row.position().map_or(1, |start| start.line() as usize), &cause),
        _ => unreachable!("rows of any width, read as bytes, have no fault of their own"),
    })?;
    let inner = row.as_slice().iter().filter(|&&byte| byte == b'\n').count();
    // The row's reported start may lie before empty lines.
    // The row's end has no line break of its own if a quote is left open.
    let start = row.position().map_or(1, |start| start.line() as usize);
    Ok(is_there.then(|| (reader.position().line() as usize - inner - 1).max(start)))
}

/// A cell's text, trimmed of spaces, stray quotes, and what Excel puts before a number that is to stay text.
fn text(cell: &[u8]) -> Cow<'_, str> {
    let is_padding = |c: char| c.is_whitespace() || "\"'=\u{feff}\u{200b}".contains(c);
    match String::from_utf8_lossy(cell) {
        Cow::Borrowed(text) => text.trim_matches(is_padding).into(),
        Cow::Owned(text) => text.trim_matches(is_padding).to_owned().into(),
    }
}

impl Header {
    /// Finds the header: the row with the most known names, under any separator.
    pub fn find(head: &[u8], named: &Columns) -> Result<Self, Fault> {
        let mut best: Option<Self> = None;
        for separator in *b",;\t|" {
            let (mut reader, mut cells) = (reader(head, separator), ByteRecord::new());
            for _ in 0..HEADER_WITHIN {
                let Some(line) = next(&mut reader, &mut cells)? else { break };
                let columns = cells.iter().enumerate().filter_map(|(at, name)| Some((at, named.column(&text(name))?)));
                let header = Self { separator, line, columns: columns.collect(), cells: cells.clone() };
                if best.as_ref().is_none_or(|best| header.columns.len() > best.columns.len()) {
                    best = Some(header);
                }
            }
        }
        let mut header = best.ok_or_else(|| Fault::new(1, "the file is empty", COLUMNS))?;
        let all = header.columns.clone();
        header.columns.retain(|(_, column)| {
            all.iter().all(|(_, other)| other.field != column.field || other.rank >= column.rank)
        });
        let has = |field: Field| header.columns.iter().any(|(_, column)| column.field == field);
        // A dotted name may lead into a cell that holds an object.
        let is_nested = |name: &str| header.cells.iter().any(|cell| name.starts_with(&format!("{}.", text(cell))));
        let given = named.given().filter(|(_, name)| *name != "none");
        let given = given.map(|(field, name)| (name, has(field) || is_nested(name)));
        let has_objects = head.windows(2).any(|start| start == b"\"{");
        let needs = [
            ("prompt_tokens", has(Field::Prompt) || has_objects),
            ("output_tokens", has(Field::Output) || has(Field::Answer) || has_objects),
            ("prefix_tokens", has(Field::PrefixTokens) || !has(Field::PrefixId)),
            ("prefix_id", has(Field::PrefixId) || !has(Field::PrefixTokens)),
        ];
        match given.chain(needs).find(|need| !need.1) {
            Some((name, _)) => Err(Fault::new(header.line, format!("there is no column {name}"), COLUMNS)),
            None => Ok(header),
        }
    }

    pub fn has_times(&self) -> bool {
        self.columns.iter().any(|(_, column)| matches!(column.field, Field::Time | Field::Day))
    }

    /// Columns that are not read, although their names are much like known names.
    pub fn misspelt(&self, named: &Columns) -> Vec<String> {
        self.cells
            .iter()
            .map(text)
            .filter(|name| named.column(name).is_none() && looks_misspelt(name))
            .map(String::from)
            .collect()
    }

    /// Visits each row. Empty rows and comments are skipped, and so is a repeated header where files have been joined.
    pub fn each(&self, source: &Source, named: &Columns, visit: Visit) -> Result<(), Fault> {
        let stream = source.open().map_err(|cause| Fault::unreadable(1, &cause))?;
        let (row_bytes, mut reader, mut row) =
            (stream.row_bytes.clone(), reader(stream, self.separator), ByteRecord::new());
        let is_filled = |cell: &[u8]| !cell.trim_ascii().is_empty() && cell != b"\x1a";
        let place =
            self.columns.iter().find(|(_, column)| column.field == Field::Prompt).map_or(0, |(place, _)| *place);
        let (names, mut nested): (Vec<_>, _) = (self.cells.iter().map(text).collect(), Nested::new(named));
        while let Some(line) = next(&mut reader, &mut row)? {
            let is_comment = row[0].starts_with(b"# ")
                && !row.get(place).is_some_and(|cell| cell.first().is_some_and(u8::is_ascii_digit));
            let is_header = self
                .columns
                .iter()
                .map(|(at, _)| *at)
                .chain([place])
                .all(|at| row.get(at).is_some_and(|cell| text(cell) == names[at]));
            if line <= self.line || !row.iter().any(is_filled) || is_comment || is_header {
                continue;
            }
            row_bytes.set(0);
            if row.iter().skip(self.cells.len()).any(is_filled) {
                return Err(Fault::new(
                    line,
                    "the row has more cells than the header",
                    "put quotes around a cell that holds the separator",
                ));
            }
            if row.as_slice().contains(&b'\n') && self.has_swallowed_a_row(&row, place) {
                return Err(Fault::new(
                    line,
                    "a quote is not closed, so the next rows are inside its cell",
                    "close it, or remove it",
                ));
            }
            nested.clear();
            for (name, cell) in names.iter().zip(&row).filter(|(_, cell)| cell.starts_with(b"{")) {
                nested.add_text(name.to_string(), &String::from_utf8_lossy(cell));
            }
            let mut record = Record::new(line);
            for (at, column) in &self.columns {
                row.get(*at).map_or(Ok(()), |cell| record.put(column, text(cell)))?;
            }
            nested.put_into(&mut record)?;
            if visit(&record)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Whether an unclosed quote has pulled a later row into a cell.
    /// A real cell may have several lines, but hardly a line with a row's width and a number in the prompt's column.
    fn has_swallowed_a_row(&self, row: &ByteRecord, prompt: usize) -> bool {
        let mut lines = row.iter().flat_map(|cell| cell.split(|&byte| byte == b'\n').skip(1));
        lines.any(|line| {
            let cells: Vec<&[u8]> = line.split(|&byte| byte == self.separator).collect();
            cells.len() == self.cells.len() && text(cells[prompt]).parse::<u32>().is_ok()
        })
    }
}
