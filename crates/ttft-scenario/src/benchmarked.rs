//! The part of a scenario that a benchmark ran against, for `calibrate`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::{Table, Value};

use super::sweep::Sweep;
use super::{Scenario, keys, resolve};
use ttft_formats::profile::Profile;
use ttft_formats::text;
use ttft_formats::trace::Source;
use ttft_text::error::Error;

/// The keys that describe the server and the way to it.
/// A benchmark has its own traffic, and none of a scenario's incidents or failures.
const KEPT: [&str; 9] = ["seed", "model", "hardware", "timing", "engine", "fleet", "prefill", "network", "gateway"];
const OF_POOLS: [&str; 10] = [
    "profile",
    "down",
    "autoscale",
    "cold",
    "cold_start",
    "storage",
    "engine_start",
    "mmap",
    "prewarmed",
    "idle_timeout",
];
const OF_GATEWAY: [&str; 4] = ["fallback", "fallback_after", "breaker", "idle_timeout"];

const PROFILE: &str = "engine.profile";

impl Scenario {
    /// Returns the part of the scenario that a benchmark ran against, and the first point's `[workload]`.
    /// That part must be the same at every point.
    pub fn benchmarked(&self) -> Result<(Self, Table), Error> {
        let variants = self.variants()?;
        let given =
            |variant| resolve::given(&self.base, variant).map_err(|problem| self.locate_in(&problem, variant, false));
        let points: Vec<Table> = variants.iter().map(given).collect::<Result<_, _>>()?;
        super::reading::read::<super::spec::Spec>(&points[0])
            .map_err(|problem| self.locate_in(&problem, &variants[0], false))?;
        let base = server(&points[0]);
        if let Some(other) = points.iter().position(|point| server(point) != base) {
            let differs = |(key, value): &(&String, &Value)| variants[0].params.get(*key) != Some(value);
            let varied: Vec<&str> =
                variants[other].params.iter().filter(differs).map(|(key, _)| key.as_str()).collect();
            return Err(Error::input(
                format!("{} has several deployments, which differ in {}", self.name, varied.join(" and ")),
                "choose the one that was benchmarked, with --case NAME or --set KEY=VALUE",
            ));
        }
        let workload = points[0].get("workload").and_then(Value::as_table).cloned().unwrap_or_default();
        Ok((Self { base, sweep: Sweep::default(), ..self.clone() }, workload))
    }

    /// A copy of the scenario under a benchmark's traffic. Any reasoning is hidden, because benchmarks count what they
    /// see as answer. A benchmark starts on an empty fleet, and its client states each request's length.
    pub fn under(&self, mut workload: Table, repeats: u32) -> Self {
        let mut copy = self.clone();
        workload.entry("warmup").or_insert(0.into());
        copy.base.insert("client".to_owned(), toml::toml! { ignore_eos = true }.into());
        copy.base.insert("reasoning".to_owned(), toml::toml! { policy = "hide" }.into());
        copy.base.extend([("workload".to_owned(), workload.into()), ("repeats".to_owned(), repeats.into())]);
        copy
    }

    /// A copy of the scenario, as if `engine.profile` named a file that holds `profile`.
    pub fn with_profile(&self, profile: Profile) -> Self {
        const NAME: &str = "(being fitted)";
        let mut copy = self.clone();
        keys::insert(&mut copy.base, "engine.profile", NAME.into()).expect("engine is a table");
        copy.known.profiles.insert(NAME.into(), Arc::new(profile));
        copy
    }

    /// Each profile of the scenario that has benchmarks and is stale: its path, itself, and a point that names it.
    /// A scenario with a fault has none, since the fault is reported when it is run.
    pub fn stale_profiles(&mut self) -> Vec<(PathBuf, Profile, Self)> {
        let mut stale: Vec<(PathBuf, Profile, Self)> = Vec::new();
        let everything: Table = self.base.clone().into_iter().chain(self.sweep.tables()).collect();
        let singles = everything.to_string().contains("profile").then(|| self.singles().ok()).flatten();
        for single in singles.into_iter().flatten() {
            let Ok(point) = single.scenario.sole() else { continue };
            for ((_, path), _, source) in point.inputs.iter().filter(|input| input.0.0 == PROFILE) {
                let profile = source.bytes().and_then(|bytes| Profile::parse("", &text::decode(&bytes))).ok();
                let is_new = stale.iter().all(|(known, ..)| known != path);
                let profile = profile.filter(|profile| is_new && profile.is_stale() && !profile.benchmarks.is_empty());
                stale.extend(profile.map(|profile| (path.clone(), profile, single.scenario.clone())));
            }
            self.known = single.scenario.known;
        }
        stale
    }

    /// Lets `profile` stand for the file at `path`, which `stale_profiles` has read.
    pub fn replace_profile(&mut self, path: &Path, profile: &Profile) {
        if let Some((_, source)) = self.known.inputs.get_mut(&(PROFILE.to_owned(), path.to_owned())) {
            *source = Source::Bytes(profile.to_toml().into_bytes().into());
        }
    }

    /// A copy without the way to the server, or `None` if the scenario describes none.
    pub fn without_network(&self) -> Option<Self> {
        let mut copy = self.clone();
        (keys::remove(&mut copy.base, "network") | keys::remove(&mut copy.base, "gateway")).then_some(copy)
    }

    /// Whether `--set` gave this key.
    pub fn is_set(&self, key: &str) -> bool {
        self.changes.iter().any(|change| change.key == key)
    }
}

fn server(point: &Table) -> Table {
    let mut table = point.clone();
    table.retain(|key, _| KEPT.contains(&key));
    let of_pools =
        ["engine", "fleet", "prefill"].into_iter().flat_map(|table| OF_POOLS.map(|key| format!("{table}.{key}")));
    for key in of_pools.chain(OF_GATEWAY.map(|key| format!("gateway.{key}"))) {
        keys::remove(&mut table, &key);
    }
    table.retain(|_, value| value.as_table().is_none_or(|keys| !keys.is_empty()));
    // If the scenario has only a profile's own times, a placeholder [timing] stands in for the profile.
    if keys::get(point, "engine.profile").is_some() && !table.contains_key("model") {
        table.entry("timing").or_insert(toml::toml! { step = "10ms" }.into());
    }
    table
}
