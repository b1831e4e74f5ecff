//! How far to trust a point: whether measurements lie near it, and what error they showed.

mod coverage;
mod subject;

pub use coverage::{Coverage, Errors, Field};
use serde::Serialize;
pub use subject::{Deployed, Subject};

use crate::metrics::Warning;
use crate::presets::{COVERAGE, ENGINES, Version};
use crate::replica::{Reserve, UNLIMITED_BLOCKS};
use crate::sim::{Findings, Setup};
use crate::units::grouped;
use crate::workload::Arrivals;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// This GPU, engine and kind of model have been measured together.
    Calibrated,
    Uncalibrated,
    /// The scenario gives the step times.
    Stated,
}

#[derive(Clone, Debug, Serialize)]
pub struct Trust {
    engine: String,
    version: Version,
    pub basis: Basis,
    measurements: usize,
    /// What to expect, in percent.
    error_pct: Errors,
    /// The same in sentences, and what had to be assumed.
    pub notes: Vec<String>,
    /// The ways in which a calibrated point goes beyond its measurements.
    pub not_validated: Vec<String>,
}

impl Trust {
    pub fn judge(subject: &Subject, setup: &Setup, findings: Findings) -> Self {
        let engine = format!("{} {}", ENGINES[&subject.engine].name, subject.version);
        let field = COVERAGE.fields.iter().find(|field| field.holds(subject)).filter(|_| !subject.is_custom_gpu);
        let (basis, error_pct, verdict) = match (&subject.deployed, field) {
            (None, _) => (
                Basis::Stated,
                Errors::UNKNOWN,
                format!("The scheduler is that of {engine}; step times are those of [timing]."),
            ),
            (Some(deployed), Some(field)) => {
                let verdict = format!(
                    "{engine} with {} on {} is calibrated on {} measurements. {}.",
                    deployed.kind.plural(),
                    deployed.gpu,
                    field.measurements,
                    field.error_pct.in_words("Left out of the fit, they were missed")
                );
                (Basis::Calibrated, field.error_pct, verdict)
            }
            (Some(deployed), None) => {
                let changed = if subject.is_custom_gpu { " with changed figures" } else { "" };
                let verdict = format!(
                    "{engine} with {} on {}{changed} is uncalibrated: no measurement has that GPU, engine and kind of model. {}; expect no better.",
                    deployed.kind.plural(),
                    deployed.gpu,
                    COVERAGE.unseen_pct.in_words("GPUs and models that were left out of the fit were missed")
                );
                (Basis::Uncalibrated, COVERAGE.unseen_pct, verdict)
            }
        };
        let is_assumed = setup.rules.habits.reserve != Reserve::None
            && setup.max_tokens.is_none()
            && setup.rules.kv_blocks != UNLIMITED_BLOCKS;
        let assumption = "Assumed: each request's max_tokens, by which memory is reserved, is its true length (see client.max_tokens).";
        Self {
            engine: subject.engine.clone(),
            version: subject.version,
            basis,
            measurements: field.map_or(0, |field| field.measurements),
            error_pct,
            notes: [verdict].into_iter().chain(is_assumed.then(|| assumption.to_owned())).collect(),
            not_validated: subject
                .deployed
                .as_ref()
                .zip(field)
                .map_or(Vec::new(), |(deployed, field)| gaps(subject.version, deployed, field, setup, findings)),
        }
    }

    pub fn warning(&self) -> Option<Warning> {
        let remedy = "Check it against a benchmark before you buy on it; docs/accuracy.md lists what is measured.";
        (self.basis == Basis::Uncalibrated).then(|| Warning::new("uncalibrated", format!("{} {remedy}", self.notes[0])))
    }
}

fn gaps(version: Version, deployed: &Deployed, field: &Field, setup: &Setup, findings: Findings) -> Vec<String> {
    let [oldest, newest] = field.versions;
    let measured = if oldest == newest { oldest.to_string() } else { format!("{oldest} to {newest}") };
    let is_open = !matches!(setup.workload.arrivals, Arrivals::Closed { .. });
    let gaps = [
        (is_open && !field.has_open_loop, "open-loop tails (all were closed loops)".to_owned()),
        (setup.replicas > 1, "more than one replica".to_owned()),
        (!(oldest..=newest).contains(&version), format!("this release (measured: {measured})")),
        (!field.weights.contains(&deployed.weights), "this format of weights".to_owned()),
        (deployed.layout.dp > 1 && !field.has_dp, "data-parallel attention".to_owned()),
        (deployed.layout.gpus() > field.most_gpus, format!("replicas of more than {} GPUs", field.most_gpus)),
        (
            findings.longest_prompt > 2 * field.longest_prompt,
            format!("prompts far above {} tokens", grouped(field.longest_prompt)),
        ),
        (setup.hides_reasoning(), "hidden reasoning as such".to_owned()),
    ];
    gaps.into_iter().filter_map(|(holds, gap)| holds.then_some(gap)).collect()
}
