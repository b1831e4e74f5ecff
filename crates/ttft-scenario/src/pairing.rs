//! What it takes for two points to draw the same requests, for `compare`.

use ttft_text::error::Error;

use super::{Edit, Params, Scenario, Single, plain};

/// The keys that B takes from A, so that both draw the same requests and count the same ones.
const SAMPLING: [&str; 7] = [
    "seed",
    "repeats",
    "workload.requests",
    "workload.duration",
    "workload.drain",
    "workload.sustain",
    "workload.warmup",
];

/// Point B, made to draw the requests of point A.
pub struct Alignment {
    pub scenario: Scenario,
    /// The swept values that A and B have in common. If only one of the two is swept, these are its values.
    pub params: Params,
    /// The keys that B took from A, and the keys of their traffic that still differ.
    pub aligned: Vec<&'static str>,
    pub other_traffic: Vec<String>,
}

impl Single {
    pub fn case(&self) -> Option<&str> {
        self.params.get("case")?.as_str()
    }

    /// The point's swept keys, each with its value as text.
    pub fn swept(&self) -> Vec<(String, String)> {
        self.params.iter().filter(|(key, _)| *key != "case").map(|(key, value)| (key.clone(), plain(value))).collect()
    }

    /// Gives this point the sampling of `a`, apart from the keys that the `kept` assignments set.
    pub fn aligned_with(&self, a: &Self, kept: &[String]) -> Result<Alignment, Error> {
        let (theirs, own) = (a.scenario.point()?, self.scenario.point()?);
        let has_trace = |single: &Self| single.scenario.given("workload.trace").is_some();
        let may_align = |key: &&str| has_trace(a) == has_trace(self) || !key.starts_with("workload");
        let differs = |key: &&str| theirs.setting(key).is_some_and(|value| own.setting(key) != Some(value));
        let is_kept = |key: &&str| kept.iter().any(|change| change.split('=').next().map(str::trim) == Some(key));
        let (kept, aligned): (Vec<&str>, Vec<&str>) =
            SAMPLING.into_iter().filter(differs).filter(may_align).partition(is_kept);
        let changes = Vec::from_iter(aligned.iter().filter_map(|key| Some(Edit::copied(*key, theirs.setting(key)?))));
        let scenario = self.scenario.with(&changes)?;

        let [one, other] = [theirs, scenario.point()?]
            .map(|point| point.setting("workload").and_then(|table| table.as_table().cloned()).unwrap_or_default());
        let keys = one.keys().chain(other.keys().filter(|key| !one.contains_key(*key)));
        let keys = keys.filter(|key| one.get(*key).map(plain) != other.get(*key).map(plain));
        let draws = kept.into_iter().filter(|key| !key.starts_with("workload")).map(String::from);
        let classes = (a.scenario.given("classes") != self.scenario.given("classes")).then(|| "classes".to_owned());
        let other_traffic = draws.chain(keys.map(|key| format!("workload.{key}"))).chain(classes).collect();
        let mut params = a.params.clone();
        params.extend(self.params.clone());
        params.retain(|key, value| a.params.get(key).is_none_or(|own| own == value));
        Ok(Alignment { scenario, params, aligned, other_traffic })
    }
}
