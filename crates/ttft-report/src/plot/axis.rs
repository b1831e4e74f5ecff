//! Axes: their range, and where their ticks go.

use ttft_text::units::{dollars, grouped, readable_ms, short};

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Plain,
    Milliseconds,
    Share,
    Times,
    Dollars,
}

#[derive(Clone)]
pub struct Axis {
    pub title: String,
    pub(super) from: f64,
    pub(super) to: f64,
    pub is_log: bool,
    pub is_words: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Unit {
    pub fn label(self, value: f64) -> String {
        match self {
            Self::Plain if value >= 1000.0 && value.fract() == 0.0 => grouped(value as u64),
            Self::Plain => ((value * 1e9).round() / 1e9).to_string(),
            Self::Milliseconds if value == 0.0 => "0".to_owned(),
            // Ticks are round numbers of seconds, which are not round in hours.
            Self::Milliseconds if value >= 999_500.0 && value.is_finite() => {
                format!("{} s", grouped((value / 1e3).round() as u64))
            }
            Self::Milliseconds => readable_ms(value),
            Self::Share => format!("{}%", short(100.0 * value)),
            Self::Dollars => dollars(value).trim_end_matches(".00").to_owned(),
            Self::Times => format!("{}×", short(value)),
        }
    }
}

fn range(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let finite = values.into_iter().filter(|value| value.is_finite());
    finite
        .fold(None, |range, value| {
            Some(range.map_or((value, value), |(low, high): (f64, f64)| (low.min(value), high.max(value))))
        })
        .unwrap_or((0.0, 1.0))
}

impl Axis {
    /// An axis that fits the values. It is linear from 0, or logarithmic if the largest is many times the smallest.
    pub fn fitting(title: &str, unit: Unit, values: impl IntoIterator<Item = f64>) -> Self {
        match range(values) {
            (low, high) if low > 0.0 && high > 12.0 * low => {
                // The ends are rounded outwards to 1 or 3 times a power of ten.
                let round = |half_decades: f64| {
                    10_f64.powf((half_decades / 2.0).floor()) * if half_decades % 2.0 == 0.0 { 1.0 } else { 3.0 }
                };
                Self::log(title, unit, round((2.0 * low.log10()).floor()), round((2.0 * (1.06 * high).log10()).ceil()))
            }
            (_, high) => Self::linear(title, unit, high * 1.04),
        }
    }

    /// A linear axis from 0 to a round number at or above `most`.
    pub fn linear(title: &str, unit: Unit, most: f64) -> Self {
        let most = if most > 0.0 { most } else { 1.0 };
        let decade = 10_f64.powf((most / 6.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|digit| digit * decade)
            .into_iter()
            .find(|step| 6.0 * step >= most)
            .unwrap_or(10.0 * decade);
        let steps = (most / step - 1e-9).ceil();
        let ticks = (0..=steps as u32).map(|at| step * f64::from(at)).map(|tick| (tick, unit.label(tick))).collect();
        Self { title: title.to_owned(), from: 0.0, to: steps * step, is_log: false, is_words: false, ticks }
    }

    fn log(title: &str, unit: Unit, from: f64, to: f64) -> Self {
        let digits: &[f64] = if to / from > 40_000.0 {
            &[1.0]
        } else if to / from > 100.0 {
            &[1.0, 3.0]
        } else {
            &[1.0, 2.0, 5.0]
        };
        let decades = from.log10().floor() as i32..=to.log10().ceil() as i32;
        let ticks = decades.flat_map(|decade| digits.iter().map(move |digit| digit * 10_f64.powi(decade)));
        let ticks = ticks.filter(|tick| (from..=to).contains(tick)).map(|tick| (tick, unit.label(tick))).collect();
        Self { title: format!("{title} (log scale)"), from, to, is_log: true, is_words: false, ticks }
    }

    /// An axis for the values of a swept key. If the values are few, they are its ticks.
    pub fn swept(title: &str, unit: Unit, values: &[f64]) -> Self {
        let (low, high) = range(values.iter().copied());
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let is_geometric = low > 0.0 && high >= 8.0 * low && sorted[sorted.len() / 2] < 0.4 * high;
        let margin = 0.05 * (high - low).max(f64::MIN_POSITIVE);
        let mut axis = match is_geometric {
            true => Self::log(title, unit, low / (high / low).powf(0.05), high * (high / low).powf(0.05)),
            false => Self { from: low - margin, to: high + margin, ..Self::linear(title, unit, high - low) },
        };
        if values.len() <= 12 {
            axis.ticks = sorted.iter().map(|&value| (value, unit.label(value))).collect();
        } else if !is_geometric {
            let step = axis.ticks[1].0;
            let ticks = (0..8).map(|at| step * ((low / step).ceil() + f64::from(at))).filter(|&tick| tick <= high);
            axis.ticks = ticks.map(|tick| (tick, unit.label(tick))).collect();
        }
        axis
    }

    /// An axis of words, which stand at 0, 1, 2 and so on.
    pub fn words(title: &str, words: Vec<String>) -> Self {
        let to = words.len() as f64 - 0.5;
        Self {
            title: title.to_owned(),
            from: -0.5,
            to,
            is_log: false,
            is_words: true,
            ticks: (0..).map(f64::from).zip(words).collect(),
        }
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub fn place(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.is_log { value.ln() } else { value };
        ((scale(value) - scale(self.from)) / (scale(self.to) - scale(self.from))).clamp(0.0, 1.0)
    }

    /// The value that lies at a place from 0 to 1 along the axis.
    pub fn value(&self, place: f64) -> f64 {
        if self.is_log {
            self.from * (self.to / self.from).powf(place)
        } else {
            self.from + (self.to - self.from) * place
        }
    }
}
