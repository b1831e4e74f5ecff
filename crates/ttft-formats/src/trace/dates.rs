//! Dates, as logs and spreadsheets spell them.

use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use serde::Deserialize;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar mär m\u{fffd}r mrz", "apr", "may mai", "jun", "jul", "aug", "sep", "oct okt", "nov", "dec dez"];
/// Time zones, with their hours ahead of UTC. Some of the names stand for other zones too.
/// That is harmless, because only differences of times count.
const ZONES: [(&str, f64); 14] = [
    ("z ut utc gmt wet", 0.0),
    ("cet bst west", 1.0),
    ("cest eet", 2.0),
    ("eest msk", 3.0),
    ("ist", 5.5),
    ("sgt hkt", 8.0),
    ("jst kst", 9.0),
    ("aest", 10.0),
    ("aedt", 11.0),
    ("edt", -4.0),
    ("est cdt", -5.0),
    ("cst mdt", -6.0),
    ("mst pdt", -7.0),
    ("pst", -8.0),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Day {
    Known(Date),
    /// Three numbers whose order the spelling does not show, such as 03/04/2025.
    Unordered([i16; 3]),
    /// The cell is a time of day.
    Absent,
}

#[derive(Clone, Debug)]
pub struct Moment {
    pub day: Day,
    time: Time,
    zone: TimeZone,
}

impl Order {
    pub const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];

    pub fn date(self, [first, second, third]: [i16; 3]) -> Option<Date> {
        let (year, month, day) = match self {
            Self::Dmy => (third, second, first),
            Self::Mdy => (third, first, second),
            Self::Ymd => (first, second, third),
        };
        Date::new(if year < 100 { year + 2000 } else { year }, month.try_into().ok()?, day.try_into().ok()?).ok()
    }
}

impl Moment {
    /// Parses a date, a time of day, or both. A moment without a zone is taken as UTC.
    pub fn parse(cell: &str) -> Option<Self> {
        if is_compact(cell) {
            return Self::parse(&format!("{}T{}", &cell[..8], &cell[8..]));
        }
        let Ok(iso) = Pieces::parse(cell) else { return spelt(&cell.to_lowercase()) };
        let zone = TimeZone::fixed(iso.to_numeric_offset().unwrap_or(Offset::UTC));
        Some(Self { day: Day::Known(iso.date()), time: iso.time().unwrap_or_default(), zone })
    }

    /// The nanoseconds since 1970 of this time of day on `date`.
    pub fn on(&self, date: Date) -> Option<i128> {
        Some(self.zone.to_timestamp(date.to_datetime(self.time)).ok()?.as_nanosecond())
    }
}

/// Whether a cell is a date and time such as 20250314100059. No count since 1970 has 14 digits.
pub fn is_compact(cell: &str) -> bool {
    cell.len() == 14 && cell.starts_with("20") && cell.bytes().all(|byte| byte.is_ascii_digit())
}

fn spelt(cell: &str) -> Option<Moment> {
    // JavaScript adds the zone's name in brackets, and Apache puts brackets around it all.
    let cell = cell.split(" (").next()?.trim_matches(['[', ']']);
    let Some((before, clock, after)) = split_at_clock(cell) else {
        return Some(Moment {
            day: day(cell).filter(|day| *day != Day::Absent)?,
            time: Time::MIN,
            zone: TimeZone::UTC,
        });
    };
    let clock = clock.replace(',', ".");
    let time = ["%H:%M:%S%.f", "%H:%M"].into_iter().find_map(|format| Time::strptime(format, &clock).ok())?;
    let mut hour = time.hour();
    let (mut zone, mut date) = (TimeZone::UTC, before.to_owned());
    // A file in Windows-1252 has lost the no-break space before "PM".
    let after = after.replace('\u{fffd}', " ");
    for word in after.split_whitespace().chain(before.split_whitespace().filter(|word| ["上午", "下午"].contains(word)))
    {
        match word.replace('.', "").as_str() {
            "am" | "上午" if hour <= 12 => hour %= 12,
            "pm" | "下午" if hour <= 12 => hour = hour % 12 + 12,
            "uhr" => {}
            _ if word.starts_with(|c: char| c.is_ascii_digit()) => date += &format!(" {word}"),
            _ => zone = self::zone(word)?,
        }
    }
    Some(Moment { day: day(&date)?, time: time.with().hour(hour).build().ok()?, zone })
}

/// Splits a cell into the text before the time of day, that time, and the text after it.
/// A time of day begins with one or two digits and a colon.
fn split_at_clock(cell: &str) -> Option<(&str, &str, &str)> {
    let hours = |(colon, _): (usize, &str)| {
        let start = cell[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len();
        (1..=2).contains(&(colon - start)).then_some(start)
    };
    let (before, rest) = cell.split_at(cell.match_indices(':').find_map(hours)?);
    let (clock, after) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(rest.len()));
    Some((before, clock.trim_end_matches(','), after))
}

fn zone(word: &str) -> Option<TimeZone> {
    let named = ZONES.iter().find(|(names, _)| names.split(' ').any(|name| name == word));
    let seconds = named.map(|(_, hours)| (3600.0 * hours) as i32).or_else(|| {
        let offset = word.trim_start_matches("utc").trim_start_matches("gmt");
        let (sign, digits) = offset
            .strip_prefix('+')
            .map(|digits| (1, digits))
            .or(offset.strip_prefix('-').map(|digits| (-1, digits)))?;
        let number = i32::from(digits.replace(':', "").parse::<u16>().ok()?);
        Some(sign * if digits.len() <= 2 { 3600 * number } else { 3600 * (number / 100) + 60 * (number % 100) })
    });
    seconds.map_or_else(|| TimeZone::get(word).ok(), |seconds| Offset::from_seconds(seconds).ok().map(TimeZone::fixed))
}

/// Parses the date in a text. Words other than a month's name, such as a weekday's, are passed over.
fn day(text: &str) -> Option<Day> {
    let digits: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).collect();
    let month_of =
        |word: &str| (1..).zip(MONTHS).find(|(_, names)| names.split(' ').any(|name| word.starts_with(name)));
    let month = text.rsplit(|c: char| !c.is_alphabetic() && c != '\u{fffd}').find_map(month_of).map(|(month, _)| month);
    if let ([compact], None) = (&digits[..], month) {
        return compact.parse().ok().map(Day::Known);
    }
    let numbers: Vec<i16> = digits.iter().map(|digits| digits.parse().ok()).collect::<Option<_>>()?;
    let date = match (&numbers[..], month) {
        ([], None) => return text.trim().is_empty().then_some(Day::Absent),
        (&[year @ 100..=9999, day], Some(month)) | (&[day, year], Some(month)) => Order::Ymd.date([year, month, day]),
        (&[year @ 100..=9999, month, day], None) => Order::Ymd.date([year, month, day]),
        // Nobody puts the month first with dots.
        (&[day, month, year], None) if text.contains('.') => Order::Dmy.date([day, month, year]),
        (&[first, second, third], None) => return Some(Day::Unordered([first, second, third])),
        _ => None,
    };
    date.map(Day::Known)
}
