//! Numbers and dates, as spreadsheets and logs write them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Which mark a column of real numbers uses for the decimal point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

impl Decimal {
    /// What this cell proves, if anything: "1,200" could be either.
    pub fn shown_by(cell: &str) -> Option<Self> {
        match (real(cell, Self::Point), real(cell, Self::Comma)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }
}

/// A finite number. Marks between thousands must stand where they belong.
pub fn real(cell: &str, decimal: Decimal) -> Option<f64> {
    let (point, grouping) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let is_mark = |c: char| c == grouping || matches!(c, ' ' | '\'' | '’' | '\u{a0}' | '\u{202f}');
    let number = if !cell.contains(|c| is_mark(c) || c == ',') {
        cell.parse().ok()?
    } else {
        let (whole, fraction) = cell.split_once(point).unwrap_or((cell, "0"));
        let groups: Vec<&str> = whole.split(is_mark).collect();
        let first = groups[0].trim_start_matches(['-', '+']);
        let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
        if groups.len() > 1 && !(leads && groups[1..].iter().all(|group| group.len() == 3)) {
            return None;
        }
        format!("{}.{fraction}", groups.concat()).parse().ok()?
    };
    Some(number).filter(|number: &f64| number.is_finite())
}

/// A whole number, such as `1200`, `1,200`, `1.200` or `1200.0`.
pub fn whole(cell: &str, decimal: Decimal) -> Option<i64> {
    let other = if decimal == Decimal::Point { Decimal::Comma } else { Decimal::Point };
    let read = |decimal| real(cell, decimal).filter(|number| number.fract() == 0.0).map(|number| number as i64);
    cell.parse().ok().or_else(|| read(decimal)).or_else(|| read(other))
}

/// Nanoseconds since 1970 of an ISO 8601 date, with or without an offset.
pub fn date(cell: &str) -> Option<i128> {
    let cell = cell.trim_end_matches(" UTC");
    let plain = |cell: &str| Offset::UTC.to_timestamp(cell.parse::<DateTime>().ok()?).ok();
    // Years first cannot be misread, whatever stands between the numbers.
    let dashed = || cell.get(..4)?.parse::<u16>().ok().and_then(|_| plain(&cell.replacen('/', "-", 2)));
    cell.parse::<Timestamp>().ok().or_else(|| plain(cell)).or_else(dashed).map(Timestamp::as_nanosecond)
}
