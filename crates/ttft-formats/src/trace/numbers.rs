//! Numbers, as spreadsheets and logs write them.

use std::borrow::Cow;

use serde::Deserialize;

/// The decimal mark. The other of the two may then stand between thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Point,
    Comma,
}

/// How a cell reads under each decimal mark.
#[derive(Debug, PartialEq)]
pub enum Read<T> {
    /// The cell is the same number under both marks.
    Plain(T),
    /// The cell is a number under this mark alone.
    Only(Mark, T),
    /// The cell is ambiguous, as "1,200" is. These are its values under a point and under a comma.
    Either(T, T),
    Neither,
}

impl<T: PartialEq> Read<T> {
    pub fn new(cell: &str, read: impl Fn(&str) -> Option<T>) -> Self {
        if cell.bytes().all(|byte| byte.is_ascii_digit()) {
            return read(cell).map_or(Self::Neither, Self::Plain);
        }
        match [Mark::Point, Mark::Comma].map(|mark| read(&ungrouped(cell, mark)?)) {
            [Some(point), Some(comma)] if point == comma => Self::Plain(point),
            [Some(point), Some(comma)] => Self::Either(point, comma),
            [Some(point), None] => Self::Only(Mark::Point, point),
            [None, Some(comma)] => Self::Only(Mark::Comma, comma),
            [None, None] => Self::Neither,
        }
    }
}

/// Rewrites a number with a point as its decimal mark and no thousands separators.
/// Returns `None` if a separator is in the wrong place.
fn ungrouped(cell: &str, mark: Mark) -> Option<Cow<'_, str>> {
    let (point, grouping) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    let is_grouping = |c: char| {
        c == grouping || matches!(c, ' ' | '_' | '\'' | '’' | '\u{a0}' | '\u{202f}' | '\u{2009}' | '\u{fffd}')
    };
    if !cell.contains(|c| is_grouping(c) || c == ',') {
        return Some(cell.into());
    }
    let (whole, fraction) = cell.split_once(point).unwrap_or((cell, ""));
    let groups: Vec<&str> = whole.split(is_grouping).collect();
    let first = groups[0].trim_start_matches(['-', '+']);
    let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
    // India groups by twos above the first thousand.
    let is_grouped = |size: usize| {
        groups[1..].iter().rev().enumerate().all(|(at, group)| group.len() == if at == 0 { 3 } else { size })
    };
    (groups.len() == 1 || leads && (is_grouped(3) || is_grouped(2)))
        .then(|| format!("{}.{fraction}", groups.concat()).into())
}

/// Parses a whole number, such as `1200`, `1200.0` or `1.2e3`.
pub fn whole(number: &str) -> Option<i64> {
    number.parse().ok().or_else(|| {
        number.parse::<f64>().ok().filter(|real| real.fract() == 0.0 && real.abs() < 1e15).map(|real| real as i64)
    })
}

/// Parses a number from 0 up, in billionths. A float could not hold all the digits of a time since 1970.
pub fn billionths(number: &str) -> Option<i128> {
    let real = number.parse::<f64>().ok().filter(|real| (0.0..1e20).contains(real))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    match (whole.parse::<i128>(), fraction.bytes().all(|byte| byte.is_ascii_digit())) {
        (Ok(whole), true) => {
            let tenths =
                fraction.bytes().chain([b'0'; 10]).take(10).fold(0, |sum, digit| 10 * sum + i128::from(digit - b'0'));
            Some(whole * 1_000_000_000 + (tenths + 5) / 10)
        }
        _ => Some((real * 1e9).round() as i128),
    }
}
