//! A scenario's text, kept so that an error can point into it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use toml::Table;
use toml::de::{DeTable, DeValue};

use ttft_text::error::{Error, Problem};

/// Where a value was written.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Origin {
    /// The value is in the file, under this dotted key.
    Key(String),
    /// The value is in this `--set` flag.
    Flag(String),
}

impl Origin {
    pub fn text(&self) -> &str {
        let (Self::Key(text) | Self::Flag(text)) = self;
        text
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Source {
    file: String,
    text: String,
    spans: BTreeMap<String, Range<usize>>,
}

impl Source {
    pub fn parse(file: &str, text: &str) -> Result<(Self, Table), Error> {
        let syntax = |error: toml::de::Error| {
            let start = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
            let line = text[text[..start].rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
            let remedy = match () {
                _ if line.contains('\0') => "save the file as UTF-8, or as UTF-16 with a byte-order mark",
                _ if line.contains('\\') => "write a path with / or in single quotes, as in 'logs\\day.csv'",
                _ if line.contains(['“', '”', '‘', '’', '„']) => {
                    "use straight quotes, not those of a word processor"
                }
                _ => {
                    "a scenario is TOML: each key is given once, and words and durations take quotes, as in rtt = \"40ms\""
                }
            };
            Error::at(file, text, error.span().unwrap_or(0..0), error.message(), remedy)
        };
        let mut source = Self { file: file.to_owned(), text: text.to_owned(), spans: BTreeMap::new() };
        source.note_spans("", DeTable::parse(text).map_err(syntax)?.get_ref());
        Ok((source, text.parse().map_err(syntax)?))
    }

    /// The error for a problem. If the problem's key is not in the file, the error points at the key's table.
    pub fn report(&self, problem: &Problem, origin: &Origin) -> Error {
        let message = format!("{}: {}", problem.key, problem.message);
        match origin {
            Origin::Flag(flag) => Error::input(format!("{message}\n --> --set {flag}"), &problem.remedy),
            Origin::Key(key) => {
                let mut enclosing = std::iter::successors(Some(key.as_str()), |key| Some(key.rsplit_once('.')?.0));
                match enclosing.find_map(|key| self.spans.get(key)) {
                    Some(span) => Error::at(&self.file, &self.text, span.clone(), &message, &problem.remedy),
                    None => Error::input(format!("{message}\n --> {}", self.file), &problem.remedy),
                }
            }
        }
    }

    fn note_spans(&mut self, prefix: &str, table: &DeTable) {
        for (key, value) in table {
            let path = format!("{prefix}{}", key.get_ref());
            let whole = key.span().start..value.span().end;
            let on_one_line =
                self.text.get(whole.clone()).is_some_and(|text| text.contains('=') && !text.contains('\n'));
            self.spans.insert(path.clone(), if on_one_line { whole } else { key.span() });
            if let DeValue::Table(inner) = value.get_ref() {
                self.note_spans(&format!("{path}."), inner);
            }
        }
    }
}
