//! The results of a run, as `summary.json` holds them.

use serde::Serialize;

use crate::metrics::Summary;

/// The version of `summary.json`. Adding a key does not change it.
const FORMAT: u32 = 1;

/// The results of a scenario: one [`Point`] for each combination of its cases and swept values.
#[derive(Clone, Debug)]
pub struct Results {
    pub(crate) name: String,
    points: Vec<Point>,
}

/// The figures of one point.
#[derive(Clone, Debug)]
pub struct Point {
    pub(crate) params: toml::Table,
    pub(crate) summary: Summary,
}

#[derive(Serialize)]
struct ResultsJson<'a> {
    format: u32,
    name: &'a str,
    points: Vec<PointJson<'a>>,
}

#[derive(Serialize)]
struct PointJson<'a> {
    params: &'a toml::Table,
    #[serde(flatten)]
    summary: &'a Summary,
}

impl Results {
    pub(crate) fn new(name: &str, points: Vec<Point>) -> Self {
        Self { name: name.to_owned(), points }
    }

    /// The points, in the scenario's order: cases first, and the last swept key varying fastest.
    pub fn points(&self) -> &[Point] {
        &self.points
    }

    /// The text of `summary.json`.
    pub fn to_json(&self) -> String {
        let json =
            ResultsJson { format: FORMAT, name: &self.name, points: self.points.iter().map(Point::json).collect() };
        serde_json::to_string_pretty(&json).expect("results are plain data") + "\n"
    }
}

impl Point {
    pub(crate) fn new(params: toml::Table, summary: Summary) -> Self {
        Self { params, summary }
    }

    /// A figure by its dotted path in `summary.json`, such as `"ttft_all_ms.p95"`. It is `None`
    /// where that file has `null` or no number.
    pub fn figure(&self, path: &str) -> Option<f64> {
        let json = serde_json::to_value(&self.summary).ok()?;
        json.pointer(&format!("/{}", path.replace('.', "/")))?.as_f64()
    }

    /// Whether every objective in `[slo]` was met; `None` if there are none.
    pub fn slo_met(&self) -> Option<bool> {
        self.summary.slo_met
    }

    /// Each warning's code and message.
    pub fn warnings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.summary.warnings.iter().map(|warning| (warning.code, warning.message.as_str()))
    }

    fn json(&self) -> PointJson<'_> {
        PointJson { params: &self.params, summary: &self.summary }
    }
}
