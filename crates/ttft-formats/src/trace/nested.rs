//! Nested values as the cells of a row. A nested key is a column with a dotted name.
//!
//! Databases and spreadsheets keep a nested object as text, so such text is opened too.

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::Fault;
use super::fields::{Column, Columns, Field};
use super::record::Record;
use crate::json::first_value;

/// The most column names that are remembered. A log whose keys are ids has no end of names.
const MOST_REMEMBERED: usize = 10_000;
const LONGEST_NAME: usize = 200;

/// The values of one row.
pub struct Nested<'a> {
    named: &'a Columns,
    /// The column that each name met so far stands for, or `None` for a name that is not read.
    columns: FxHashMap<String, Option<Column>>,
    /// Each value that is read, under its name.
    leaves: Vec<(String, Value)>,
}

impl<'a> Nested<'a> {
    pub fn new(named: &'a Columns) -> Self {
        Self { named, columns: FxHashMap::default(), leaves: Vec::new() }
    }

    /// Begins another row.
    pub fn clear(&mut self) {
        self.leaves.clear();
        if self.columns.len() > MOST_REMEMBERED {
            self.columns.clear();
        }
    }

    pub fn add(&mut self, row: Value) {
        self.flatten(String::new(), row, false);
    }

    /// Adds the token counts in a cell's text, if the text is an object.
    pub fn add_text(&mut self, name: String, text: &str) {
        if text.starts_with('{')
            && text.contains("oken")
            && let Some(object) = parse(text)
        {
            self.flatten(name, object, true);
        }
    }

    pub fn put_into<'r>(&'r self, record: &mut Record<'r>) -> Result<(), Fault> {
        let mut cells = self.leaves.iter().filter_map(|(name, value)| Some((self.columns[name].as_ref()?, value)));
        cells.try_for_each(|(column, value)| {
            record.put(column, value.as_str().map_or_else(|| value.to_string().into(), |text| text.trim().into()))
        })
    }

    /// Adds a value's leaves under their dotted names. An object that was kept as text may be a model's own output, so
    /// only token counts and the columns that the user names are read from it.
    fn flatten(&mut self, name: String, value: Value, is_from_text: bool) {
        if let Value::Object(fields) = value {
            for (key, inner) in fields.into_iter().filter(|(key, _)| name.len() + key.len() <= LONGEST_NAME) {
                self.flatten(if name.is_empty() { key } else { format!("{name}.{key}") }, inner, is_from_text);
            }
            return;
        }
        if !self.columns.contains_key(&name) {
            self.columns.insert(name.clone(), self.named.column(&name));
        }
        let is_count = |column: &Column| Field::COUNTS.contains(&column.field) && value.is_number();
        match &self.columns[&name] {
            Some(column) if !is_from_text || column.rank == 0 || is_count(column) => self.leaves.push((name, value)),
            _ => self.add_text(name, value.as_str().unwrap_or_default()),
        }
    }
}

/// Parses JSON, or a dictionary as Python prints it.
fn parse(text: &str) -> Option<Value> {
    const PYTHON: [(&str, &str); 4] = [("'", "\""), ("None", "null"), ("True", "true"), ("False", "false")];
    let as_json = || PYTHON.iter().fold(text.to_owned(), |text, (python, json)| text.replace(python, json));
    Some(first_value(text.as_bytes()).or_else(|_| first_value(as_json().as_bytes())).ok()?.0)
}
