//! What resolving a point has to say about its keys.

use std::sync::Arc;

use serde::Serialize;
use toml::{Table, Value};
use ttft_sim::time::Nanos;
use ttft_sim::workload::Distribution;

use crate::keys;
use ttft_formats::trace::TraceFile;
use ttft_text::units::Time;
use ttft_text::warning::Warning;

#[derive(Clone, Debug, Default)]
pub struct Notes {
    pub given: Table,
    /// The defaults that were used for the keys not given.
    pub defaults: Vec<(String, Value)>,
    /// Given keys that have no effect here, and why.
    pub unused: Vec<(String, &'static str)>,
    /// Figures that were neither given nor measured.
    pub assumptions: Vec<&'static str>,
    pub warnings: Vec<Warning>,
    pub trace: Option<Arc<TraceFile>>,
}

impl Notes {
    /// The given value, or else the default, which is noted.
    pub fn or<T: Serialize>(&mut self, key: &str, given: Option<T>, default: T) -> T {
        given.unwrap_or_else(|| {
            self.defaults.extend(Value::try_from(&default).ok().map(|value| (key.to_owned(), value)));
            default
        })
    }

    /// Works like `or`, for a key that has an effect only if it `applies`.
    pub fn or_if<T: Serialize>(
        &mut self,
        applies: bool,
        key: &str,
        why_not: &'static str,
        given: Option<T>,
        default: T,
    ) -> T {
        self.unused_unless(applies, key, why_not);
        if applies { self.or(key, given, default) } else { given.unwrap_or(default) }
    }

    /// Works like `or`, for a duration.
    pub fn time_or(&mut self, key: &str, given: Option<Time>, default: Nanos) -> Nanos {
        self.or(key, given, Time(default)).0
    }

    pub fn or_zero(&mut self, key: &str, given: Option<Distribution>) -> Distribution {
        given.unwrap_or_else(|| Distribution::Fixed(self.or(key, None, 0)))
    }

    pub fn unused_unless(&mut self, applies: bool, key: impl AsRef<str>, why_not: &'static str) {
        if !applies && self.has(key.as_ref()) {
            self.unused.push((key.as_ref().to_owned(), why_not));
        }
    }

    /// A key is in use if an heir that inherits it uses it.
    pub fn spare_those_used_by(&mut self, heir: &Self, inherits: impl Fn(&str) -> bool) {
        self.unused.retain(|(key, _)| !inherits(key) || heir.unused.iter().any(|(other, _)| other == key));
    }

    /// Adds the assumptions and the warnings of an heir, whose keys are under `home`.
    pub fn take_over(&mut self, heir: Self, home: &str) {
        self.assumptions.extend(heir.assumptions);
        for mut warning in heir.warnings {
            if !self.warnings.contains(&warning) {
                warning.message = format!("Under {home}: {}", warning.message);
                self.warnings.push(warning);
            }
        }
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        keys::get(&self.given, key)?.as_str()
    }

    pub fn has(&self, key: &str) -> bool {
        keys::get(&self.given, key).is_some()
    }
}
