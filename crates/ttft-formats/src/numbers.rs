//! Numbers and distributions as TOML writes them, in scenarios and in what other files are turned into.

use toml::Value;
use ttft_sim::workload::{Distribution, Knot, MAX_TOKENS};

use ttft_text::units::{Complaint, complaint, number};

/// A value as an error message shows it. TOML's own formatting would write all the digits of 1e300.
fn shown(value: &Value) -> String {
    value.as_float().map_or_else(|| value.to_string(), |number| format!("{number:?}"))
}

pub fn whole(value: &Value, min: u64, max: u64) -> Result<u64, Complaint> {
    let whole = value.as_integer().or(number(value).filter(|number| number.fract() == 0.0).map(|number| number as i64));
    let fault = if whole.is_some() { "is out of range" } else { "is not a whole number" };
    let within = whole.and_then(|whole| u64::try_from(whole).ok()).filter(|whole| (min..=max).contains(whole));
    within.ok_or_else(|| {
        complaint(format!("{} {fault}", shown(value)), format!("use a whole number from {min} to {max}"))
    })
}

pub fn real(value: &Value, allowed: impl Fn(f64) -> bool, remedy: &str) -> Result<f64, Complaint> {
    let fault = if number(value).is_some() { "is out of range" } else { "is not a number" };
    number(value)
        .filter(|&number| allowed(number))
        .ok_or_else(|| complaint(format!("{} {fault}", shown(value)), remedy))
}

/// The percentile that a key such as `median`, `p95` or `p99.9` names.
fn percentile(key: &str) -> Option<f64> {
    let percent = if key == "median" { 50.0 } else { key.strip_prefix('p')?.parse().ok()? };
    (0.0..=100.0).contains(&percent).then_some(percent)
}

/// The entries of a table that name percentiles, in rising order.
pub fn by_percentile<'a>(
    entries: impl Iterator<Item = (&'a String, &'a Value)>,
    others: &[&str],
) -> Result<Vec<(f64, &'a Value)>, Complaint> {
    let named = entries.filter(|(key, _)| !others.contains(&key.as_str())).map(|(key, value)| match percentile(key) {
        Some(_) if value.is_table() => {
            Err(complaint(format!("the dot after {key} makes a table"), "put such a percentile in quotes: \"p99.9\""))
        }
        Some(percent) => Ok((percent, value)),
        None => Err(complaint(
            format!("unknown key `{key}`"),
            format!("use keys such as {}", [&["median", "p95"], others].concat().join(", ")),
        )),
    });
    let mut named: Vec<(f64, &Value)> = named.collect::<Result<_, _>>()?;
    named.sort_by(|a, b| a.0.total_cmp(&b.0));
    match named.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(complaint(format!("p{} is given twice", pair[0].0), "remove one")),
        None => Ok(named),
    }
}

/// Reads a distribution.
/// `exact` reads a value that can be drawn, and `typical` reads one that only shapes the distribution.
pub fn distribution(
    value: &Value,
    exact: impl Fn(&Value) -> Result<u64, Complaint>,
    typical: impl Fn(&Value) -> Result<f64, Complaint>,
    most: u64,
) -> Result<Distribution, Complaint> {
    const FORMS: &str =
        "use one value, { min, max }, { exponential }, or two or more quantiles such as { median, p95 }";
    let Value::Table(table) = value else { return exact(value).map(Distribution::Fixed) };
    let bound = |key| table.get(key).map(&exact).transpose();
    let bounds = (bound("min")?, bound("max")?);
    let (min, max) = (bounds.0.unwrap_or(0), bounds.1.unwrap_or(most));
    if min > max {
        return Err(complaint("min is above max", "swap them"));
    }
    match (table.get("exponential"), by_percentile(table.iter(), &["min", "max", "exponential"])?.as_slice(), bounds) {
        (None, [], (Some(_), Some(_))) => Ok(Distribution::Uniform { min, max }),
        (Some(mean), [], _) => Ok(Distribution::Exponential { mean: typical(mean)?, min, max }),
        (None, quantiles @ [first, .., last], _) => {
            if first.0 == 0.0 || last.0 == 100.0 {
                return Err(complaint("p0 and p100 are not quantiles of this form", "write min or max"));
            }
            let values: Vec<f64> = quantiles.iter().map(|quantile| typical(quantile.1)).collect::<Result<_, _>>()?;
            if !values.is_sorted() {
                return Err(complaint(
                    "a higher percentile has a lower value",
                    "make the values rise with the percentile",
                ));
            }
            let knots = quantiles.iter().zip(values).map(|(quantile, value)| Knot::new(quantile.0 / 100.0, value));
            Ok(Distribution::Quantiles { knots: knots.collect(), min, max })
        }
        _ => Err(complaint(format!("{value} is not a distribution"), FORMS)),
    }
}

/// Reads a distribution of lengths, of which a fixed one has at least `min` tokens.
pub fn tokens(value: &Value, min: u64) -> Result<Distribution, Complaint> {
    let most = MAX_TOKENS.into();
    let typical =
        |value: &Value| real(value, |tokens| tokens > 0.0 && tokens <= most as f64, "use a number of tokens above 0");
    distribution(value, |value| whole(value, min, most), typical, most)
}

/// A value as a label: words without their quotes.
pub fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Float(number) => number.to_string(),
        other => other.to_string(),
    }
}
