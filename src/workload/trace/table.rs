//! Traces in CSV: our own columns, and Azure's.

use csv::{ReaderBuilder, StringRecord, Trim};
use rustc_hash::FxHashMap;

use super::cells::{self, Decimal};
use super::{Fault, Row};
use crate::kv::{Piece, Text};
use crate::time::Nanos;
use crate::workload::{MAX_TOKENS, Request};

/// A title may stand above the header, but not this far.
const HEADER_WITHIN: usize = 20;
const COLUMNS: &str = "a trace has the columns arrival_s, prompt_tokens, and either output_tokens or reasoning_tokens and \
                       answer_tokens; Azure's CSV and Mooncake's JSON Lines are read as they are";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Seconds,
    Date,
    Prompt,
    Output,
    Reasoning,
    Answer,
    Priority,
    PrefixId,
    PrefixTokens,
}

/// Column names, without case, spaces or punctuation.
const NAMES: [(&str, Field); 11] = [
    ("arrivals", Field::Seconds),
    ("prompttokens", Field::Prompt),
    ("outputtokens", Field::Output),
    ("reasoningtokens", Field::Reasoning),
    ("answertokens", Field::Answer),
    ("priority", Field::Priority),
    ("prefixid", Field::PrefixId),
    ("prefixtokens", Field::PrefixTokens),
    // Azure's.
    ("timestamp", Field::Date),
    ("contexttokens", Field::Prompt),
    ("generatedtokens", Field::Output),
];

struct Header {
    separator: u8,
    names: StringRecord,
    fields: Vec<Option<Field>>,
    line: usize,
}

/// The rows, and the names of columns that look misspelt.
pub(super) fn read(text: &str) -> Result<(Vec<Row>, Vec<String>), Fault> {
    let header = Header::find(text)?;
    let body = || {
        records(text, header.separator)
            .filter(|(line, record)| *line > header.line && record.iter().any(|cell| !cell.is_empty()))
    };
    let numbers = [Field::Seconds, Field::Prompt].map(|field| header.position(field));
    let shown = body().find_map(|(_, record)| numbers.iter().find_map(|&at| Decimal::shown_by(record.get(at?)?)));
    // Semicolons are what spreadsheets separate by where the comma is the decimal mark.
    let decimal = shown.unwrap_or(if header.separator == b';' { Decimal::Comma } else { Decimal::Point });

    let mut texts = FxHashMap::default();
    let mut rows = Vec::new();
    for (line, record) in body() {
        let cells = Cells { header: &header, record: &record, line, decimal };
        rows.push((cells.time()?, cells.request(&mut texts)?, line));
    }
    let origin = if header.has(Field::Seconds) { 0 } else { rows.iter().map(|row| row.0).min().unwrap_or(0) };
    let rows = rows.into_iter().map(|(time, request, line)| match u64::try_from(time - origin).map(Nanos) {
        Ok(arrival) if arrival < Nanos::HORIZON => Ok(Row { arrival, request }),
        _ => Err(Fault::new(line, "the time is more than 100 years after the start", "check its unit, or its year")),
    });
    let is_near =
        |name: &str| NAMES.iter().any(|known| (1..=2).contains(&strsim::damerau_levenshtein(known.0, &plain(name))));
    let unread = header.names.iter().zip(&header.fields).filter(|(name, field)| field.is_none() && is_near(name));
    Ok((rows.collect::<Result<_, _>>()?, unread.map(|(name, _)| name.to_owned()).collect()))
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

/// Each record, with the line that it begins on.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    // Reading valid text with rows of any width cannot fail.
    builder.from_reader(text.as_bytes()).into_records().flatten().map(|record| {
        let (line, byte) = record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
        // The position lies before any line ends that the reader skipped.
        let skipped =
            text.as_bytes()[byte..].iter().take_while(|byte| b"\r\n".contains(byte)).filter(|&&byte| byte == b'\n');
        (line + skipped.count(), record)
    })
}

impl Header {
    fn find(text: &str) -> Result<Self, Fault> {
        let candidates = b",;\t|".iter().flat_map(|&separator| {
            records(text, separator).take(HEADER_WITHIN).map(move |(line, names)| {
                let field = |name| NAMES.iter().find(|known| known.0 == plain(name)).map(|known| known.1);
                Self { separator, fields: names.iter().map(field).collect(), names, line }
            })
        });
        let header = candidates
            .min_by_key(|header| (NAMES.len().saturating_sub(header.fields.iter().flatten().count()), header.line));
        let header = header.ok_or_else(|| Fault::new(1, "the file is empty", COLUMNS))?;
        let needs = [
            ("arrival_s", header.has(Field::Seconds) || header.has(Field::Date)),
            ("prompt_tokens", header.has(Field::Prompt)),
            ("output_tokens", header.has(Field::Output) || header.has(Field::Answer)),
            ("prefix_tokens", header.has(Field::PrefixTokens) || !header.has(Field::PrefixId)),
            ("prefix_id", header.has(Field::PrefixId) || !header.has(Field::PrefixTokens)),
        ];
        if let Some((name, _)) = needs.iter().find(|need| !need.1) {
            return Err(Fault::new(header.line, format!("there is no column {name}"), COLUMNS));
        }
        let repeated = |at: &usize| header.fields[*at].is_some() && header.fields[..*at].contains(&header.fields[*at]);
        match (0..header.fields.len()).find(repeated) {
            Some(at) => Err(Fault::new(
                header.line,
                format!("{} repeats another column", &header.names[at]),
                "remove one of them",
            )),
            None => Ok(header),
        }
    }

    fn position(&self, field: Field) -> Option<usize> {
        self.fields.iter().position(|&other| other == Some(field))
    }

    fn has(&self, field: Field) -> bool {
        self.position(field).is_some()
    }
}

/// One row.
struct Cells<'a> {
    header: &'a Header,
    record: &'a StringRecord,
    line: usize,
    decimal: Decimal,
}

impl Cells<'_> {
    /// Nanoseconds, from 0 or from 1970.
    fn time(&self) -> Result<i128, Fault> {
        if self.header.has(Field::Seconds) {
            let seconds = cells::real(self.cell(Field::Seconds), self.decimal).filter(|&seconds| seconds >= 0.0);
            let nanos = seconds.map(|seconds| Nanos::from_secs(seconds).0.into());
            nanos.ok_or_else(|| {
                self.fault(Field::Seconds, "is not a time", "write seconds from the start, such as 1.25")
            })
        } else {
            let nanos = cells::date(self.cell(Field::Date));
            nanos.ok_or_else(|| {
                self.fault(
                    Field::Date,
                    "is not a date",
                    "write it like 2023-11-16 18:15:46.68, or give seconds in a column arrival_s",
                )
            })
        }
    }

    fn request(&self, texts: &mut FxHashMap<String, u64>) -> Result<Request, Fault> {
        if self.record.iter().skip(self.header.names.len()).any(|cell| !cell.is_empty()) {
            return Err(Fault::new(
                self.line,
                "the row has more cells than the header",
                "put quotes around a cell that holds the separator",
            ));
        }
        let (prompt, reasoning) = (self.tokens(Field::Prompt)?, self.tokens(Field::Reasoning)?);
        let (output, answer) = (self.tokens(Field::Output)?, self.tokens(Field::Answer)?);
        let answer = match (self.cell(Field::Output), self.cell(Field::Answer)) {
            ("", _) => answer,
            (_, "") if output >= reasoning => output - reasoning,
            _ if output == reasoning + answer => answer,
            _ => {
                return Err(self.fault(
                    Field::Output,
                    "is not the sum of reasoning and answer",
                    "correct it, or remove that column",
                ));
            }
        };
        let priority = self.whole(Field::Priority).and_then(|priority| i32::try_from(priority).ok());
        let priority = priority.ok_or_else(|| {
            self.fault(Field::Priority, "is not a priority", "write a whole number; lower goes first")
        })?;
        let end = self.tokens(Field::PrefixTokens)?.min(prompt);
        let prefix = Some(self.cell(Field::PrefixId)).filter(|id| !id.is_empty() && end > 0).map(|id| {
            // pandas writes whole numbers as "7.0" in a column that has gaps.
            let fresh = texts.len() as u64;
            Piece { text: Text(*texts.entry(id.strip_suffix(".0").unwrap_or(id).to_owned()).or_insert(fresh)), end }
        });
        Ok(Request { prompt, reasoning, answer, priority, prefix: prefix.into_iter().collect(), ..Request::default() })
    }

    fn tokens(&self, field: Field) -> Result<u32, Fault> {
        let tokens =
            self.whole(field).and_then(|tokens| u32::try_from(tokens).ok()).filter(|&tokens| tokens <= MAX_TOKENS);
        tokens.ok_or_else(|| self.fault(field, "is not a number of tokens", "write a whole number from 0 to 100000000"))
    }

    /// An empty or absent cell is 0.
    fn whole(&self, field: Field) -> Option<i64> {
        match self.cell(field) {
            "" => Some(0),
            cell => cells::whole(cell, self.decimal),
        }
    }

    fn cell(&self, field: Field) -> &str {
        self.header.position(field).and_then(|at| self.record.get(at)).unwrap_or_default()
    }

    fn fault(&self, field: Field, fault: &str, remedy: &str) -> Fault {
        let column = self.header.position(field).map_or("", |at| &self.header.names[at]);
        let cell: String = self.cell(field).chars().take(60).collect();
        Fault::new(self.line, format!("{column}: {cell:?} {fault}"), remedy)
    }
}
