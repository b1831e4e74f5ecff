//! Traces of real requests. The format is recognised by the content.
//!
//! A `source` gives text, `table` or `json` cut it into cells by their `fields`, and `rows` makes requests of those.

mod coarse;
mod dates;
mod description;
mod fields;
mod habits;
mod json;
mod nested;
mod numbers;
mod rows;
mod sessions;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod times;

use std::ops::ControlFlow;
use std::{fmt, io};

pub use dates::Order;
pub use description::{Description, Lengths};
pub use fields::Columns;
use fields::{Field, Record};
pub use numbers::Mark;
use rows::Rows;
pub use source::Source;
use table::Header;

use super::Request;
use crate::error::Error;
use crate::kv::Piece;
use crate::time::Nanos;

const COLUMNS: &str = "a trace has the columns arrival_s, prompt_tokens and output_tokens, or those of a format in docs/traces.md; \
                       name any others, as in workload.columns = { time = \"sent\", prompt_tokens = \"in\", output_tokens = \"out\" }";

pub struct Trace {
    /// The file's name, as messages give it.
    pub name: String,
    reading: Reading,
    pub format: Format,
    /// In order of arrival; never empty.
    pub rows: Vec<Row>,
    /// The first is that of all rows which have nothing more to say.
    extras: Vec<Extra>,
    /// The names of those that were read.
    pub columns: Vec<String>,
    pub has_times: bool,
    /// Whether its times are only of the day, and so are taken as of one.
    pub lacks_dates: bool,
    pub has_reasoning: bool,
    pub has_priorities: bool,
    pub has_prefixes: bool,
    /// Whether rows say how many of their tokens were cached, and not which.
    pub has_cached: bool,
    /// Whether some turns have no time, and follow the response before them.
    pub has_turns: bool,
    /// The clock's tick, if it is so coarse that rows share their times; and whether those are spread over it.
    pub tick: Option<Nanos>,
    pub is_smoothed: bool,
    /// Rows without prompt or output tokens, and the line of the first.
    pub skipped: (usize, usize),
    pub needs: Needs,
    /// Columns that were not read, although their names are much like those of ones that are.
    pub misspelt: Vec<String>,
}

/// It is small, as a week has tens of millions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub arrival: Nanos,
    prompt: u32,
    reasoning: u32,
    answer: u32,
    extra: u32,
}

#[derive(Debug, Default, PartialEq)]
struct Extra {
    priority: i32,
    cached: u32,
    prefix: Box<[Piece]>,
    keeps_output: bool,
    /// The turns that follow it, each with the pause before it as its `arrival`.
    turns: Vec<Row>,
}

impl Row {
    /// Its reasoning and its answer.
    pub fn output(&self) -> (u32, u32) {
        (self.reasoning, self.answer)
    }
}

/// What the scenario says of the file, where its content cannot.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reading {
    pub columns: Columns,
    pub time_unit: Option<Nanos>,
    pub date_order: Option<Order>,
    pub decimal_mark: Option<Mark>,
    pub block_tokens: Option<u32>,
    /// Whether rows of one time are spread over the clock's tick. By default they are, but in our own format.
    pub smooth: Option<bool>,
}

/// Which of those have a bearing on the file.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub time_unit: bool,
    pub date_order: bool,
    pub block_tokens: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Azure,
    BurstGpt,
    Mooncake,
    Bailian,
    AiPerf,
    Vidur,
    Log,
}

impl Format {
    fn of(record: &Record, reading: &Reading) -> Self {
        let is_mooncakes = reading.block_tokens.is_none_or(|tokens| tokens == Self::Mooncake.block_tokens());
        match record.get(Field::Prompt).map_or("", |cell| &cell.column.plain) {
            "contexttokens" => Self::Azure,
            "requesttokens" => Self::BurstGpt,
            "inputlength" if record.get(Field::Chat).is_some() => Self::Bailian,
            "inputlength" if is_mooncakes && record.get(Field::Hashes).is_some() => Self::Mooncake,
            "inputlength" if record.get(Field::Session).is_some() => Self::AiPerf,
            "numprefilltokens" => Self::Vidur,
            _ => Self::Log,
        }
    }

    pub fn name(self) -> &'static str {
        ["Azure", "BurstGPT", "Mooncake", "Bailian", "AIPerf", "Vidur", "log"][self as usize]
    }

    /// In nanoseconds.
    fn time_unit(self) -> Option<u64> {
        match self {
            Self::BurstGpt | Self::Bailian | Self::Vidur => Some(1_000_000_000),
            Self::Mooncake | Self::AiPerf => Some(1_000_000),
            Self::Azure | Self::Log => None,
        }
    }

    /// AIPerf reads Mooncake's files, too. In other logs a session's prompts are whole.
    fn has_sessions(self) -> bool {
        matches!(self, Self::Mooncake | Self::AiPerf)
    }

    fn block_tokens(self) -> u32 {
        if self == Self::Bailian { 16 } else { 512 }
    }
}

/// What is wrong with a trace, and on which line, counted from 1.
#[derive(Debug)]
struct Fault {
    line: usize,
    message: String,
    /// Nothing if the machine is at fault.
    remedy: Option<String>,
}

impl Fault {
    fn new(line: usize, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { line, message: message.into(), remedy: Some(remedy.into()) }
    }

    fn unreadable(line: usize, cause: &io::Error) -> Self {
        let remedy = "give a whole file of CSV or JSON Lines, plain or packed by gzip";
        Self { line, message: cause.to_string(), remedy: cause.raw_os_error().is_none().then(|| remedy.to_owned()) }
    }
}

type Visit<'a> = &'a mut dyn FnMut(&Record) -> Result<ControlFlow<()>, Fault>;

struct File<'a> {
    source: &'a Source,
    reading: &'a Reading,
    /// Nothing for JSON.
    header: Option<Header>,
}

impl File<'_> {
    fn each(&self, visit: Visit) -> Result<(), Fault> {
        match &self.header {
            Some(header) => header.each(self.source, &self.reading.columns, visit),
            None => json::each(self.source, &self.reading.columns, visit),
        }
    }

    fn separator(&self) -> u8 {
        self.header.as_ref().map_or(b',', |header| header.separator)
    }

    fn has_time_column(&self) -> bool {
        self.header.as_ref().is_some_and(Header::has_times)
    }
}

impl Trace {
    pub fn read(name: &str, source: &Source, reading: &Reading) -> Result<Self, Error> {
        Self::parse(name, source, reading).map_err(|Fault { line, message, remedy }| match remedy {
            Some(remedy) => Error::on_line(name, line, &source.line(line).unwrap_or_default(), &message, &remedy),
            None => Error::io("read", name.as_ref(), message),
        })
    }

    fn parse(name: &str, source: &Source, reading: &Reading) -> Result<Self, Fault> {
        let head = source.head().map_err(|cause| Fault::unreadable(1, &cause))?;
        let header = (!json::is_json(&head)).then(|| Header::find(&head, &reading.columns)).transpose()?;
        let file = File { source, reading, header };
        let mut read = Rows::new(&file);
        file.each(&mut |record| read.add(record).map(ControlFlow::Continue))?;
        let needs = read.needs();
        let Rows { mut rows, extras, format, skipped, seen, times, .. } = read;
        let is_missing = |(field, name): &(Field, &str)| *name != "none" && seen.iter().all(|seen| seen.0 != *field);
        if let Some((_, name)) = reading.columns.given().find(is_missing) {
            return Err(Fault::new(
                1,
                format!("no row has {name}"),
                "check workload.columns; a nested key is named like usage.prompt_tokens",
            ));
        }
        let (format, has_times) =
            format.ok_or_else(|| Fault::new(1, "the file has no request with tokens", COLUMNS))?;
        if !rows.is_sorted_by_key(|row| row.arrival) {
            rows.sort_by_key(|row| row.arrival);
        }
        let earliest = rows[0].arrival;
        rows.iter_mut().for_each(|row| row.arrival = times.settle(row.arrival, earliest));
        let tick = coarse::tick(&rows, times.are_dates());
        let is_smoothed = tick.is_some() && reading.smooth.unwrap_or(!times.are_arrivals);
        if let Some(tick) = tick.filter(|_| is_smoothed) {
            coarse::smooth(&mut rows, tick);
        }
        let priority = |row: &Row| extras[row.extra as usize].priority;
        Ok(Self {
            name: name.to_owned(),
            reading: reading.clone(),
            format,
            columns: seen.into_iter().map(|(_, name)| name).collect(),
            has_times,
            lacks_dates: times.are_of_day(),
            has_reasoning: rows.iter().chain(extras.iter().flat_map(|extra| &extra.turns)).any(|row| row.reasoning > 0),
            has_priorities: rows.iter().any(|row| priority(row) != priority(&rows[0])),
            has_prefixes: extras.iter().any(|extra| !extra.prefix.is_empty()),
            has_cached: extras.iter().any(|extra| extra.cached > 0),
            misspelt: file.header.as_ref().map_or(Vec::new(), |header| header.misspelt(&reading.columns)),
            has_turns: extras.iter().any(|extra| !extra.turns.is_empty()),
            tick,
            is_smoothed,
            needs,
            skipped,
            rows,
            extras,
        })
    }

    pub fn request(&self, row: &Row) -> Request {
        let (&Row { prompt, reasoning, answer, .. }, extra) = (row, &self.extras[row.extra as usize]);
        let (priority, precomputed, prefix) = (extra.priority, extra.cached, extra.prefix.clone());
        Request {
            prompt,
            reasoning,
            answer,
            priority,
            prefix,
            precomputed,
            keeps_output: extra.keeps_output,
            ..Request::default()
        }
    }

    /// The turns that follow a row's response, each with the pause before it as its `arrival`.
    pub fn turns(&self, row: &Row) -> &[Row] {
        &self.extras[row.extra as usize].turns
    }

    /// These rows, each followed by its later turns.
    pub fn with_turns<'a>(&'a self, rows: &'a [Row]) -> impl Iterator<Item = &'a Row> {
        rows.iter().flat_map(|row| std::iter::once(row).chain(self.turns(row)))
    }
}

/// Traces that print alike have the same rows.
impl fmt::Debug for Trace {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Trace({:?}, {:?})", self.name, self.reading)
    }
}
