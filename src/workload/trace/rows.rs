//! From cells to requests.

use rustc_hash::FxHashMap;

use super::fields::{Field, Record};
use super::habits::Habits;
use super::numbers::whole;
use super::times::Times;
use super::{Extra, Fault, File, Format, Needs, Row};
use crate::kv::{Piece, Text};
use crate::time::Nanos;
use crate::workload::{MAX_REQUESTS, MAX_TOKENS};

pub struct Rows<'a> {
    file: &'a File<'a>,
    habits: Habits<'a>,
    pub times: Times,
    pub rows: Vec<Row>,
    pub extras: Vec<Extra>,
    /// That of the first row with tokens, and whether it has a time.
    pub format: Option<(Format, bool)>,
    /// Rows without tokens, and the line of the first.
    pub skipped: (usize, usize),
    /// The fields that some row has, each with the name of its column.
    pub seen: Vec<(Field, String)>,
    ids: FxHashMap<String, u64>,
    /// A hash stands for shared text only after the same hashes, so a text is named by both.
    chains: FxHashMap<(u64, i128), u64>,
    pieces: u64,
}

impl<'a> Rows<'a> {
    pub fn new(file: &'a File<'a>) -> Self {
        Self {
            file,
            habits: Habits::new(file),
            times: Times::default(),
            rows: Vec::new(),
            extras: vec![Extra::default()],
            format: None,
            skipped: (0, 0),
            seen: Vec::new(),
            ids: FxHashMap::default(),
            chains: FxHashMap::default(),
            pieces: 0,
        }
    }

    pub fn add(&mut self, record: &Record) -> Result<(), Fault> {
        if (self.rows.len() + self.skipped.0) as u64 >= MAX_REQUESTS
            || self.pieces > MAX_REQUESTS
            || self.rows.try_reserve(1).is_err()
        {
            let message = "the trace has more than 100 million rows or hashes, or than memory holds";
            return Err(Fault::new(record.line, message, "cut it into several"));
        }
        for column in record.columns() {
            if self.seen.iter().all(|(field, _)| *field != column.field) {
                self.seen.push((column.field, column.name.clone()));
            }
        }
        let (prompt, cached) = self.prompt(record)?;
        let (reasoning, answer) = self.output(record)?;
        if prompt == 0 || reasoning + answer == 0 {
            self.skipped = (self.skipped.0 + 1, if self.skipped.0 == 0 { record.line } else { self.skipped.1 });
            return Ok(());
        }
        let has_time = record.get(Field::Time).or(record.get(Field::Day)).is_some();
        let (format, is_timed) = *self
            .format
            .get_or_insert_with(|| (Format::of(record, self.file.reading), has_time || self.file.has_time_column()));
        let arrival = match (is_timed, has_time) {
            (true, _) => self.times.read(record, self.file.reading, format, &self.habits)?,
            (false, false) => Nanos::ZERO,
            (false, true) => {
                return Err(Fault::new(record.line, "the row has a time, and the first has none", "give one to all"));
            }
        };
        let prefix = self.prefix(record, prompt, format)?;
        let extra =
            Extra { priority: self.priority(record)?, cached: if prefix.is_empty() { cached } else { 0 }, prefix };
        let is_usual = extra == self.extras[0];
        self.rows.push(Row {
            arrival,
            prompt,
            reasoning,
            answer,
            extra: if is_usual { 0 } else { self.extras.len() as u32 },
        });
        self.extras.extend((!is_usual).then_some(extra));
        Ok(())
    }

    pub fn needs(&self) -> Needs {
        Needs {
            time_unit: self.times.has_numbers,
            date_order: self.habits.has_asked_order(),
            block_tokens: self.pieces > 0,
        }
    }

    /// An empty cell is nothing.
    fn tokens(&self, record: &Record, field: Field) -> Result<Option<u32>, Fault> {
        let Some(cell) = record.get(field) else { return Ok(None) };
        let tokens = self.habits.number(record, cell, whole)?.and_then(|tokens| u32::try_from(tokens).ok());
        let tokens = tokens.filter(|&tokens| tokens <= MAX_TOKENS);
        tokens
            .map(Some)
            .ok_or_else(|| record.fault(cell, "is not a number of tokens", "write a whole number from 0 to 100000000"))
    }

    /// All its tokens, and those that were cached.
    fn prompt(&self, record: &Record) -> Result<(u32, u32), Fault> {
        let [prompt, cached, written] =
            [Field::Prompt, Field::Cached, Field::Written].map(|field| self.tokens(record, field));
        let (prompt, cached, written) = (prompt?.unwrap_or(0), cached?.unwrap_or(0), written?.unwrap_or(0));
        let is_named = |field, name| record.get(field).is_some_and(|cell| cell.column.plain == name);
        // Anthropic's `input_tokens` are only those that no cache was concerned with.
        if is_named(Field::Prompt, "inputtokens") && (is_named(Field::Cached, "cachereadinputtokens") || written > 0) {
            return Ok(((prompt + cached + written).min(MAX_TOKENS), cached.min(MAX_TOKENS)));
        }
        match record.get(Field::Cached).filter(|_| cached > prompt && prompt > 0) {
            Some(cell) => Err(record.fault(
                cell,
                "is more than the prompt",
                "correct it, or set workload.columns.cached_tokens = \"none\"",
            )),
            None => Ok((prompt, cached)),
        }
    }

    /// Its reasoning and its answer. Output counts both.
    fn output(&self, record: &Record) -> Result<(u32, u32), Fault> {
        let (reasoning, answer) = (self.tokens(record, Field::Reasoning)?, self.tokens(record, Field::Answer)?);
        match (self.tokens(record, Field::Output)?.zip(record.get(Field::Output)), reasoning.unwrap_or(0), answer) {
            (None, reasoning, answer) => Ok((reasoning, answer.unwrap_or(0))),
            (Some((output, _)), reasoning, None) if output >= reasoning => Ok((reasoning, output - reasoning)),
            (Some((output, _)), reasoning, Some(answer)) if output == reasoning + answer => Ok((reasoning, answer)),
            (Some((_, cell)), ..) => {
                let remedy =
                    "correct it; if the column leaves the reasoning out, name it in workload.columns.answer_tokens";
                Err(record.fault(cell, "is not the sum of reasoning and answer", remedy))
            }
        }
    }

    fn priority(&self, record: &Record) -> Result<i32, Fault> {
        let Some(cell) = record.get(Field::Priority) else { return Ok(0) };
        let priority = self.habits.number(record, cell, whole)?.and_then(|priority| i32::try_from(priority).ok());
        let remedy = "write a whole number, where lower goes first; or set workload.columns.priority = \"none\"";
        priority.ok_or_else(|| record.fault(cell, "is not a priority", remedy))
    }

    fn prefix(&mut self, record: &Record, prompt: u32, format: Format) -> Result<Box<[Piece]>, Fault> {
        let Some(cell) = record.get(Field::Hashes) else {
            let end = self.tokens(record, Field::PrefixTokens)?.unwrap_or(0).min(prompt);
            let piece = record.get(Field::PrefixId).filter(|_| end > 0).map(|id| {
                // pandas writes whole numbers as "7.0" in a column that has gaps.
                let (id, fresh) =
                    (id.text.strip_suffix(".0").unwrap_or(&id.text), (self.ids.len() + self.chains.len()) as u64 + 1);
                Piece { text: Text(*self.ids.entry(id.to_owned()).or_insert(fresh)), end }
            });
            return Ok(piece.into_iter().collect());
        };
        let hashes = cell.text.split(['[', ']', ',', ';', ' ', '\n', '"', '\'']).filter(|hash| !hash.is_empty());
        let hashes: Vec<i128> = hashes
            .map(|hash| hash.strip_suffix(".0").unwrap_or(hash).parse())
            .collect::<Result<_, _>>()
            .map_err(|_| record.fault(cell, "is no list of whole numbers", "write it like [0, 1, 2]"))?;
        let block = self.file.reading.block_tokens.unwrap_or(format.block_tokens());
        if hashes.len() > prompt.div_ceil(block) as usize + 1 {
            let fault = format!("has more than one hash for every {block} tokens");
            return Err(record.fault(cell, &fault, "set workload.block_tokens to the tokens of a hash"));
        }
        self.pieces += hashes.len() as u64;
        let mut text = 0;
        let pieces = hashes.into_iter().zip(1..).map(|(hash, blocks): (_, u32)| {
            let fresh = (self.ids.len() + self.chains.len()) as u64 + 1;
            text = *self.chains.entry((text, hash)).or_insert(fresh);
            Piece { text: Text(text), end: blocks.saturating_mul(block).min(prompt) }
        });
        Ok(pieces.collect())
    }
}
