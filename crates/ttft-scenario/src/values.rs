//! The kinds of value that scenario keys take, each with its own words for what is wrong.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::{Table, Value};
use ttft_sim::engine::MaxTokens;
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Distribution, RequestKey};

use ttft_formats::numbers::{by_percentile, distribution, real, tokens, whole};
use ttft_text::units::{Complaint, Speed, Time, complaint, duration, via_value};

/// A whole number within bounds. A float such as `1e6` counts as whole.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Whole<const MIN: u64, const MAX: u64>(pub u64);

/// A number above 0.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Positive(pub f64);

/// A number from 0 up.
#[derive(Clone, Copy, Debug)]
pub struct Amount(pub f64);

/// A number from 1 up.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Factor(pub f64);

#[derive(Clone, Copy, Debug)]
pub struct Priority(pub i32);

/// A list of words, or one word.
#[derive(Clone, Debug, Default)]
pub struct Names(pub Vec<String>);

/// The speed at which weights are read, or a word for one.
#[derive(Clone, Copy, Debug)]
pub struct Storage(pub Speed);

/// A distribution of the turns of a conversation.
#[derive(Clone, Debug)]
pub struct Turns(pub Distribution);

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Fraction(pub f64);

/// A factor on how much experts' popularity differs.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Skew(pub f64);

/// The shape of the gamma distribution that gaps between arrivals have.
#[derive(Clone, Copy, Debug)]
pub struct Burstiness(pub f64);

/// Times in rising order, each with a factor on the rate.
#[derive(Clone, Debug)]
pub struct Curve(pub Vec<(Nanos, f64)>);

/// A duration above 0.
#[derive(Clone, Copy, Debug)]
pub struct Interval(pub Nanos);

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Time(self.0).serialize(serializer)
    }
}

/// A duration above 0, or `"none"`.
#[derive(Clone, Copy, Debug)]
pub struct Timeout(pub Nanos);

/// A value, or `"none"`, so that a sweep can switch a key off.
#[derive(Clone, Copy, Debug)]
pub struct OrNone<T>(pub Option<T>);

/// A number of tokens, `"none"` or `"exact"`.
#[derive(Clone, Copy, Debug)]
pub struct OutputLimit(pub MaxTokens);

fn output_limit(value: &Value) -> Result<MaxTokens, Complaint> {
    match value.as_str() {
        Some("exact") => Ok(MaxTokens::Exact),
        Some("none") => Ok(MaxTokens::None),
        Some(_) => {
            Err(complaint(format!("{value} is not a limit on tokens"), "use a number of tokens, \"none\" or \"exact\""))
        }
        None => whole(value, 1, 1_000_000_000).map(|limit| MaxTokens::Given(limit as u32)),
    }
}

/// `"auto"`, or a duration.
#[derive(Clone, Copy, Debug)]
pub enum Warmup {
    Auto,
    Stated(Nanos),
}

impl<'de> Deserialize<'de> for Warmup {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        via_value(deserializer, |value| {
            if value.as_str() == Some("auto") { Ok(Self::Auto) } else { duration(value).map(Self::Stated) }
        })
    }
}

/// A distribution of at least `MIN` tokens.
#[derive(Clone, Debug)]
pub struct Tokens<const MIN: u64>(pub Distribution);

#[derive(Clone, Debug)]
pub struct Durations(pub Distribution);

/// Percentiles of a clock, each with its limit.
#[derive(Clone, Debug)]
pub struct Limits(pub Vec<(f64, Nanos)>);

/// Percentiles with tokens a second, as limits on the time for each token.
#[derive(Clone, Debug)]
pub struct Paces(pub Limits);

impl<const MIN: u64, const MAX: u64> Whole<MIN, MAX> {
    pub fn u32(self) -> u32 {
        const { assert!(MAX <= u32::MAX as u64) };
        self.0 as u32
    }
}

impl Timeout {
    pub fn or_never(given: Option<Self>) -> Nanos {
        given.map_or(Nanos::NEVER, |timeout| timeout.0)
    }
}

impl Storage {
    /// The named kinds of storage.
    /// Their speeds are assumptions: a 10 Gbit/s link, one PCIe 4 drive, and a copy from pageable memory.
    const NAMED: [(&str, Self); 3] =
        [("network", Self(Speed(1e9))), ("nvme", Self::NVME), ("page-cache", Self(Speed(20e9)))];
    pub const NVME: Self = Self(Speed(5e9));
}

impl Serialize for Storage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match Self::NAMED.iter().find(|(_, named)| named.0.0 == self.0.0) {
            Some((name, _)) => name.serialize(serializer),
            None => self.0.serialize(serializer),
        }
    }
}

fn storage(value: &Value) -> Result<Storage, Complaint> {
    let named = Storage::NAMED.iter().find(|(name, _)| value.as_str() == Some(name)).map(|(_, storage)| *storage);
    let remedy = "use network, nvme, page-cache, or a speed such as \"2GB/s\"";
    named
        .or(Speed::deserialize(value.clone()).ok().map(Storage))
        .ok_or_else(|| complaint(format!("{value} is not a kind of storage"), remedy))
}

fn names(value: &Value) -> Result<Names, Complaint> {
    let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let names: Option<Vec<String>> = list.iter().map(|name| name.as_str().map(String::from)).collect();
    names.map(Names).ok_or_else(|| complaint(format!("{value} is not a list of names"), "write it like [\"backup\"]"))
}

fn interval(value: &Value) -> Result<Nanos, Complaint> {
    Some(duration(value)?)
        .filter(|&time| time > Nanos::ZERO)
        .ok_or_else(|| complaint(format!("{value} is too short"), "use a time above 0"))
}

fn limits(value: &Value) -> Result<Limits, Complaint> {
    let table: Option<&Table> = value.as_table().filter(|table| !table.is_empty());
    let table =
        table.ok_or_else(|| complaint(format!("{value} names no percentile"), "write it like { p95 = \"2s\" }"))?;
    let limits = by_percentile(table.iter(), &[])?.into_iter().map(|(percent, limit)| Ok((percent, interval(limit)?)));
    limits.collect::<Result<_, _>>().map(Limits)
}

/// The slow end of a speed may be written as a low percentile or as a high one, so `p5` and `p95` are the same.
fn paces(value: &Value) -> Result<Paces, Complaint> {
    let table = value.as_table().filter(|table| !table.is_empty());
    let table = table.ok_or_else(|| complaint(format!("{value} names no percentile"), "write it like { p95 = 30 }"))?;
    let limit = |(percent, pace): (f64, &Value)| {
        let pace = real(pace, |pace| (1e-3..=1e6).contains(&pace), "use a number of tokens a second, such as 30")?;
        Ok((percent.max(100.0 - percent), Nanos::from_secs(pace.recip())))
    };
    by_percentile(table.iter(), &[])?
        .into_iter()
        .map(limit)
        .collect::<Result<_, _>>()
        .map(|limits| Paces(Limits(limits)))
}

fn curve(value: &Value) -> Result<Curve, Complaint> {
    let form = "give times with factors on the rate, like { 0s = 0.5, 10m = 2 }";
    let table = value.as_table().filter(|table| !table.is_empty());
    let point = |(time, factor): (&String, &Value)| match factor {
        Value::Table(_) => {
            Err(complaint(format!("the dot after {time} makes a table"), "put such a time in quotes: \"1.5h\""))
        }
        _ => Ok((duration(&time.as_str().into())?, real(factor, |factor| (0.0..=1e6).contains(&factor), form)?)),
    };
    let points = table.ok_or_else(|| complaint(format!("{value} is not a curve"), form))?.iter().map(point);
    let mut points: Vec<(Nanos, f64)> = points.collect::<Result<_, _>>()?;
    points.sort_by_key(|point| point.0);
    match points.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(complaint(format!("the time {} s is given twice", pair[0].0.secs()), "remove one")),
        None => Ok(Curve(points)),
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for OrNone<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = |value: &Value| match value.as_str() {
            Some("none") => Ok(Self(None)),
            _ => {
                T::deserialize(value.clone()).map(|value| Self(Some(value))).map_err(|error| error.message().to_owned())
            }
        };
        via_value(deserializer, read)
    }
}

macro_rules! deserialize {
    ($type:ty $(, const $bound:ident)*; $read:expr) => {
        impl<'de $(, const $bound: u64)*> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                via_value(deserializer, $read)
            }
        }
    };
}

deserialize!(Whole<MIN, MAX>, const MIN, const MAX; |value| whole(value, MIN, MAX).map(Self));
deserialize!(Positive; |value| real(value, |number| (1e-9..=1e12).contains(&number), "use a number from 1e-9 to 1e12").map(Self));
deserialize!(Amount; |value| real(value, |number| (0.0..=1e12).contains(&number), "use a number from 0 to 1e12").map(Self));
deserialize!(Factor; |value| real(value, |number| (1.0..=1e6).contains(&number), "use a number from 1 to 1e6").map(Self));
deserialize!(Priority; |value| {
    let is_whole = |number: f64| number.fract() == 0.0 && number.abs() <= 1e9;
    real(value, is_whole, "use a whole number; lower goes first").map(|number| Self(number as i32))
});
deserialize!(Skew; |value| real(value, |number| (0.0..=10.0).contains(&number), "use a number from 0 (even) to 10; 1 is the usual skew").map(Self));
deserialize!(Burstiness; |value| real(value, |number| (0.01..=100.0).contains(&number), "use a number from 0.01 to 100; 1 is Poisson, and lower is burstier").map(Self));
deserialize!(OutputLimit; |value| output_limit(value).map(Self));
deserialize!(Curve; curve);
deserialize!(Names; names);
deserialize!(Storage; storage);
deserialize!(Turns; |value| {
    let most = RequestKey::MAX_TURNS;
    let typical = |value: &Value| real(value, |turns| turns > 0.0 && turns <= most as f64, "use a number of turns up to 1000");
    distribution(value, |value| whole(value, 1, most), typical, most).map(Self)
});
deserialize!(Fraction; |value| real(value, |number| (0.0..=1.0).contains(&number), "use a share from 0 to 1, such as 0.9").map(Self));
deserialize!(Interval; |value| interval(value).map(Self));
deserialize!(Timeout; |value| if value.as_str() == Some("none") { Ok(Nanos::NEVER) } else { interval(value) }.map(Self));
deserialize!(Limits; limits);
deserialize!(Paces; paces);
deserialize!(Tokens<MIN>, const MIN; |value| tokens(value, MIN).map(Self));
deserialize!(Durations; |value| {
    distribution(value, |value| Ok(duration(value)?.0), |value| Ok(interval(value)?.0 as f64), Nanos::YEAR.0).map(Self)
});
