//! From one point's keys to its setup: defaults filled in, presets looked up, conflicts refused.

mod deployment;
mod engine;
mod memory;
mod traffic;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use toml::{Table, Value};

use super::keys;
use super::schema::Spec;
use super::sweep::Variant;
use super::values::{Durations, Interval, Timeout, Whole};
use crate::cost::{Calibration, Config, Format, read_config};
use crate::error::{Error, Problem, suggest};
use crate::metrics::{Objective, Warning};
use crate::sim::{ReasoningPolicy, Routing, Setup};
use crate::time::Nanos;
use crate::trust::Subject;
use crate::workload::trace::{Trace, decode};
use crate::workload::{Contents, Distribution};

const MAX_RANKS: u64 = 100_000;

/// One point, ready to run.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub setup: Setup,
    pub subject: Subject,
    pub objectives: Vec<Objective>,
    pub warnings: Vec<Warning>,
    pub(super) variant: Variant,
    /// The keys as given, and the defaults that were used for the others.
    given: Table,
    pub(super) defaults: Vec<(String, Value)>,
    /// Given keys that have no effect here, and why.
    pub(super) unused: Vec<(&'static str, &'static str)>,
}

impl Resolved {
    /// Its case's name and its swept values.
    pub fn params(&self) -> &Table {
        &self.variant.params
    }

    /// Every key that has an effect, given or not.
    pub fn settings(&self) -> Table {
        let mut table = self.given.clone();
        for (key, value) in &self.defaults {
            keys::insert(&mut table, key, value.clone()).expect("a default's table is a table");
        }
        table
    }

    pub fn settings_toml(&self) -> String {
        keys::to_toml(&self.settings())
    }
}

pub enum Fault {
    Key(Problem),
    /// In a file that the scenario names.
    File(Error),
}

impl From<Problem> for Fault {
    fn from(problem: Problem) -> Self {
        Self::Key(problem)
    }
}

/// Reads the files that a scenario names, each once.
pub struct Files<'a> {
    folder: &'a Path,
    traces: BTreeMap<PathBuf, Arc<Trace>>,
}

impl<'a> Files<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, traces: BTreeMap::new() }
    }

    fn trace(&mut self, path: &Path) -> Result<Arc<Trace>, Fault> {
        if !self.traces.contains_key(path) {
            let (name, bytes) = self.read("workload.trace", path)?;
            self.traces.insert(path.to_owned(), Trace::parse(&name, &bytes).map_err(Fault::File)?.into());
        }
        Ok(Arc::clone(&self.traces[path]))
    }

    fn config(&self, path: &Path, weights: Option<Format>) -> Result<Config, Fault> {
        let (name, bytes) = self.read("model.config", path)?;
        Ok(read_config(&name, &decode(&bytes), weights).map_err(|complaint| {
            let (fault, remedy) = complaint.split_once('\n').unwrap_or_default();
            Problem::new("model.config", format!("in {name}, {fault}"), remedy)
        })?)
    }

    /// The file's name for messages, and its content.
    fn read(&self, key: &str, path: &Path) -> Result<(String, Vec<u8>), Fault> {
        let path = self.folder.join(path);
        if !path.exists() || path.is_dir() {
            let remedy = "check the path; in a scenario, it is relative to the scenario's file";
            return Err(Problem::new(key, format!("there is no file {}", path.display()), remedy).into());
        }
        let bytes = std::fs::read(&path).map_err(|cause| Fault::File(Error::io("read", &path, cause)))?;
        Ok((path.display().to_string(), bytes))
    }
}

/// What resolving a point has to say about its keys.
#[derive(Default)]
struct Notes {
    given: Table,
    defaults: Vec<(String, Value)>,
    unused: Vec<(&'static str, &'static str)>,
    warnings: Vec<Warning>,
}

impl Notes {
    /// The given value, or else the default, which is noted.
    fn or<T: Serialize>(&mut self, key: &str, given: Option<T>, default: T) -> T {
        given.unwrap_or_else(|| {
            self.defaults.extend(Value::try_from(&default).ok().map(|value| (key.to_owned(), value)));
            default
        })
    }

    /// The same for a key that has an effect only if it `applies`.
    fn or_if<T: Serialize>(
        &mut self,
        applies: bool,
        key: &'static str,
        why_not: &'static str,
        given: Option<T>,
        default: T,
    ) -> T {
        self.unused_unless(applies, key, why_not);
        if applies { self.or(key, given, default) } else { given.unwrap_or(default) }
    }

    fn or_zero(&mut self, key: &str, given: Option<Distribution>) -> Distribution {
        given.unwrap_or_else(|| Distribution::Fixed(self.or(key, None, 0)))
    }

    fn unused_unless(&mut self, applies: bool, key: &'static str, why_not: &'static str) {
        if !applies && self.has(key) {
            self.unused.push((key, why_not));
        }
    }

    fn has(&self, key: &str) -> bool {
        keys::get(&self.given, key).is_some()
    }
}

pub fn resolve(
    base: &Table,
    variant: &Variant,
    calibration: &Calibration,
    files: &mut Files,
) -> Result<Resolved, Fault> {
    let mut notes = vary(base, variant)?;
    let spec = Spec::read(&notes.given)?;
    let seed = notes.or("seed", spec.seed, Whole(1)).0;
    let repeats = notes.or("repeats", spec.repeats, Whole(1)).u32();
    let engine::Engine { rules, cost, front_end, subject } = engine::resolve(&spec, calibration, files, &mut notes)?;
    let replicas = notes.or("fleet.replicas", spec.fleet.replicas, Whole(1)).u32();
    let ranks = u64::from(replicas) * u64::from(rules.ranks);
    if ranks > MAX_RANKS {
        return Err(Problem::new(
            "fleet.replicas",
            format!("the fleet has {ranks} ranks"),
            format!("keep replicas × dp to {MAX_RANKS}"),
        )
        .into());
    }
    let routing =
        notes.or_if(replicas > 1, "fleet.router", "there is one replica", spec.fleet.router, Routing::LeastLoaded);
    let workload = traffic::resolve(&spec.workload, repeats, ranks, files, &mut notes)?;

    let (reasons, has_priorities) = match &workload.contents {
        Contents::Drawn { reasoning, .. } => (!reasoning.is_zero(), false),
        Contents::Trace { trace, reasoning, .. } => (trace.has_reasoning || reasoning.is_some(), trace.has_priorities),
    };
    let reasoning = notes.or("reasoning.policy", spec.reasoning.policy, ReasoningPolicy::Stream);
    let beats = reasoning == ReasoningPolicy::Heartbeat;
    let second = Interval(Nanos::from_secs(1.0));
    let heartbeat =
        notes.or_if(beats, "reasoning.heartbeat", "the policy is not heartbeat", spec.reasoning.heartbeat, second).0;
    notes.unused_unless(
        reasons || reasoning != ReasoningPolicy::Hide,
        "reasoning.policy",
        "no request has reasoning tokens",
    );
    notes.unused_unless(
        has_priorities || !rules.by_priority,
        "engine.policy",
        "only a trace's priority column sets requests apart",
    );
    notes.unused_unless(rules.prefix_caching, "workload.prefix", "engine.prefix_caching is off");

    let setup = Setup {
        seed,
        repeats,
        workload,
        round_trip: notes.or_zero("network.rtt", spec.network.rtt.map(|Durations(rtt)| rtt)),
        first_byte_timeout: spec.client.first_byte_timeout.map_or(Nanos::NEVER, |Timeout(timeout)| timeout),
        max_tokens: spec.client.max_tokens.map(Whole::u32),
        reasoning,
        heartbeat,
        replicas,
        routing,
        front_end,
        rules,
        cost,
    };
    let objectives = spec.slo.by_clock().flat_map(|(clock, limits)| {
        limits.0.iter().map(move |&(percentile, limit)| Objective { clock, percentile, limit })
    });
    let Notes { given, defaults, unused, warnings } = notes;
    Ok(Resolved {
        setup,
        subject,
        objectives: objectives.collect(),
        warnings,
        variant: variant.clone(),
        given,
        defaults,
        unused,
    })
}

/// A preset, and its name as we spell it.
fn preset<'a, T>(key: &str, name: &str, presets: &'a BTreeMap<String, T>) -> Result<(&'a str, &'a T), Problem> {
    let unknown =
        || Problem::new(key, format!("`{name}` is not known"), suggest(name, presets.keys().map(String::as_str)));
    presets.get_key_value(&name.to_lowercase()).map(|(name, preset)| (name.as_str(), preset)).ok_or_else(unknown)
}

/// The point's keys: the scenario's, with those of its case and its sweep in their place.
fn vary(base: &Table, variant: &Variant) -> Result<Notes, Problem> {
    let mut notes = Notes { given: base.clone(), ..Notes::default() };
    // A case may choose another alternative than the scenario's. A sweep, which holds for all points, may not.
    let is_varied = |key: &&str| {
        !variant.params.contains_key(*key) && variant.assignments.iter().any(|assignment| assignment.key == *key)
    };
    for group in keys::ALTERNATIVES.iter().filter(|group| group.iter().any(is_varied)) {
        let replaced = group.iter().filter(|key| !is_varied(key) && keys::remove(&mut notes.given, key));
        notes.unused.extend(replaced.map(|&key| (key, "every case puts another key in its place")));
    }
    // A whole table first, and then any key inside it.
    let mut assignments: Vec<_> = variant.assignments.iter().collect();
    assignments.sort_by_key(|assignment| assignment.key.matches('.').count());
    for assignment in assignments {
        if keys::within(&assignment.key, "sweep") || keys::within(&assignment.key, "cases") {
            return Err(Problem::new(
                &assignment.key,
                "sweeps and cases do not nest",
                "move it to the scenario's own [sweep] or [cases]",
            ));
        }
        keys::insert(&mut notes.given, &assignment.key, assignment.value.clone())?;
    }
    for group in keys::ALTERNATIVES {
        if let [first, second, ..] = group.iter().filter(|key| notes.has(key)).collect::<Vec<_>>()[..] {
            let [key, other] = if variant.params.contains_key(*first) { [first, second] } else { [second, first] };
            return Err(Problem::new(*key, format!("it cannot stand beside {other}"), "remove one of the two"));
        }
    }
    Ok(notes)
}
