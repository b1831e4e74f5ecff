//! A row's time: a number in some unit, a date, or a date beside a time of day.

use jiff::civil::Date;
use ttft_sim::time::Nanos;

use super::conventions::Conventions;
use super::dates::{Day, Moment, is_compact};
use super::fields::Field;
use super::numbers::billionths;
use super::record::{Cell, Record};
use super::{Fault, Format, Reading};

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
/// The times that are taken to count from 1970: those from 2001 to 2096. No time from a trace's start is that large.
const SINCE_1970: std::ops::Range<i128> = 1_000_000_000 * SECOND..4_000_000_000 * SECOND;
const LONGEST: i128 = 10 * Nanos::YEAR.0 as i128;
const FORMS: &str = "write seconds from the start, such as 1.25, or a date, such as 2023-11-16 18:15:46.68";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    FromStart,
    Date,
    TimeOfDay,
}

/// The reader of the rows' times.
/// Until the earliest time is known, a time is kept as `LONGEST` plus its distance from the first row's.
#[derive(Default)]
pub struct Times {
    first: Option<(Kind, i128)>,
    last: i128,
    pub has_numbers: bool,
    /// Whether the times come from the arrival column of ttft's own format.
    pub are_arrivals: bool,
}

impl Times {
    pub fn read(
        &mut self,
        record: &Record,
        reading: &Reading,
        format: Format,
        conventions: &Conventions,
    ) -> Result<Nanos, Fault> {
        let Some(cell) = record.get(Field::Time).or(record.get(Field::Day)) else {
            return Err(Fault::new(record.line, "the row has no time", FORMS));
        };
        let is_dated = cell.text.bytes().any(|byte| byte == b':') || is_compact(&cell.text);
        let number = if is_dated { None } else { conventions.number(record, cell, billionths)? };
        self.has_numbers |= number.is_some();
        let (kind, time) = match number {
            Some(number) => counted(number, reading.time_unit.map(|unit| unit.0).or(cell.column.unit), format).ok_or_else(|| {
                record.fault(cell, "may be seconds or milliseconds", "set workload.time_unit to \"s\", \"ms\", \"us\" or \"ns\"; or to \"d\" for a spreadsheet's days")
            })?,
            None => dated(record, cell, conventions)?.ok_or_else(|| record.fault(cell, "is not a time", FORMS))?,
        };
        if kind == Kind::FromStart && cell.column.may_be_latency(record.get(Field::Day).is_some()) {
            let remedy = "name the column that says when it was sent in workload.columns.time";
            return Err(record.fault(cell, "may be when the request came, or how long it took", remedy));
        }
        let is_first = self.first.is_none();
        let (first_kind, first) = *self.first.get_or_insert((kind, time));
        if kind != first_kind || (time - first).abs() > LONGEST || kind == Kind::FromStart && time > 3 * LONGEST {
            return Err(record.fault(
                cell,
                "is more than ten years from the first row's time, or of another kind",
                "correct it, or check workload.time_unit",
            ));
        }
        if kind == Kind::TimeOfDay && !is_first && (time - self.last).abs() > DAY / 2 {
            return Err(record.fault(
                cell,
                "may be of another day than the row before",
                "add the dates, or name their column in workload.columns.date",
            ));
        }
        if kind == Kind::Date && !is_first && time == self.last && is_rounded(&cell.text) {
            let remedy = "export the log again, with this column formatted as a number or as text";
            return Err(record.fault(cell, "has been rounded, as spreadsheets do to long numbers", remedy));
        }
        self.last = time;
        self.are_arrivals |= is_first && cell.column.is_arrival();
        Ok(Nanos((time - first + LONGEST) as u64))
    }

    pub fn are_dates(&self) -> bool {
        matches!(self.first, Some((Kind::Date | Kind::TimeOfDay, _)))
    }

    pub fn are_of_day(&self) -> bool {
        matches!(self.first, Some((Kind::TimeOfDay, _)))
    }

    /// Turns a kept time into an arrival.
    /// Times from a start are taken as they stand, and dates count from the earliest.
    pub fn settle(&self, kept: Nanos, earliest: Nanos) -> Nanos {
        match self.first {
            Some((Kind::FromStart, first)) => Nanos((i128::from(kept.0) - LONGEST + first) as u64),
            _ => kept - earliest,
        }
    }
}

/// Whether a spreadsheet has rounded a number, as in 1.74195E+12.
fn is_rounded(number: &str) -> bool {
    number.split_once("E+").is_some_and(|(digits, _)| digits.len() <= 7)
}

/// Turns a number into a time in nanoseconds. `number` is in billionths of its unit.
/// Returns `None` if the unit is not known.
fn counted(number: i128, unit: Option<u64>, format: Format) -> Option<(Kind, i128)> {
    let nanos = |unit: u64| number.saturating_mul(unit.into()).saturating_add(SECOND / 2) / SECOND;
    let by_size = || [1_000_000_000, 1_000_000, 1000, 1].into_iter().find(|&unit| SINCE_1970.contains(&nanos(unit)));
    let unit = unit.or_else(by_size).or(format.time_unit())?;
    let time = nanos(unit);
    Some((if time >= SINCE_1970.start || i128::from(unit) == DAY { Kind::Date } else { Kind::FromStart }, time))
}

fn dated(record: &Record, cell: &Cell, conventions: &Conventions) -> Result<Option<(Kind, i128)>, Fault> {
    let Some(moment) = Moment::parse(&cell.text) else { return Ok(None) };
    let (cell, day) = match (moment.day, record.get(Field::Day)) {
        (Day::Absent, Some(beside)) => {
            (beside, Moment::parse(&beside.text).ok_or_else(|| record.fault(beside, "is not a date", FORMS))?.day)
        }
        // Alone, 15:46 may be minutes and seconds.
        (Day::Absent, None) if cell.text.split_whitespace().all(|word| word.matches(':').count() < 2) => {
            return Ok(None);
        }
        (day, _) => (cell, day),
    };
    let (kind, date) = match day {
        Day::Known(date) => (Kind::Date, Some(date)),
        Day::Unordered(numbers) => (Kind::Date, conventions.date(record, cell, numbers)?),
        Day::Absent => (Kind::TimeOfDay, Some(Date::constant(2000, 1, 1))),
    };
    Ok(date.and_then(|date| Some((kind, moment.on(date)?))))
}
