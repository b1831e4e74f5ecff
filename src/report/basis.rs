//! What was simulated, and how far to trust it, in words.

use ttft_sim::cluster::Pool;
use ttft_sim::engine::Role;
use ttft_sim::workload::{Arrivals, Contents};

use super::Report;
use super::labels::describe;
use crate::scenario::{Deployed, Resolved, Subject};
use crate::study::Point;
use crate::study::trust::Basis;

/// The most verdicts that are printed. Any others are only in `summary.json`.
const MOST_VERDICTS: usize = 5;

impl Report<'_> {
    /// Describes the fleet and the traffic as far as all points share them, and what `--set` changed.
    pub(super) fn setting(&self) -> String {
        let shared = |describe: fn(&Resolved) -> Option<String>| {
            describe(&self.resolved[0])
                .filter(|first| self.resolved.iter().all(|point| describe(point).as_ref() == Some(first)))
        };
        let changes = self.scenario.changes().collect::<Vec<_>>().join(", ");
        let changes = (!changes.is_empty()).then(|| format!("Changed by --set: {changes}."));
        let replicas = shared(|point| {
            Some(format!("Replicas: {}.", point.setup.primary().pools().map(count).collect::<Vec<_>>().join(", and ")))
        });
        [shared(replica), replicas, shared(traffic), changes].into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

/// One paragraph for each distinct verdict, and one for the notes.
pub fn trust(points: &[Point]) -> Vec<String> {
    let trusts = || points.iter().map(|point| &point.trust);
    let verdicts = distinct(trusts().map(|trust| trust.verdict.as_str()));
    let with_gaps = |verdict: &&str| {
        let is_stated = trusts().any(|trust| trust.verdict == *verdict && trust.basis == Basis::Stated);
        let label = if is_stated { "" } else { "The model's error: " };
        let gaps = trusts().filter(|trust| trust.verdict == *verdict).flat_map(|trust| &trust.not_validated);
        match distinct(gaps.map(String::as_str)).join("; ") {
            gaps if gaps.is_empty() => format!("{label}{verdict}"),
            gaps => format!("{label}{verdict} Not validated: {gaps}."),
        }
    };
    let more = (verdicts.len() > MOST_VERDICTS).then_some("Other points have their verdicts in summary.json.");
    let notes =
        distinct(more.into_iter().chain(trusts().flat_map(|trust| trust.notes.iter().map(String::as_str)))).join(" ");
    verdicts
        .iter()
        .take(MOST_VERDICTS)
        .map(with_gaps)
        .chain(flips(points))
        .chain((!notes.is_empty()).then_some(notes))
        .collect()
}

/// Says which verdicts on the objectives the model's error could turn.
fn flips(points: &[Point]) -> Option<String> {
    const MOST_NAMED: usize = 4;
    points.iter().find_map(|point| point.trust.verdict_flips)?;
    let flipping = |is_met: bool| {
        let is_it = |point: &&Point| point.trust.verdict_flips == Some(true) && point.summary.slo_met == Some(is_met);
        let names = Vec::from_iter(points.iter().filter(is_it).map(|point| describe(&point.params)));
        let which = match names.len() {
            0 => return None,
            _ if points.len() == 1 => String::new(),
            1..=MOST_NAMED => format!(" at {}", names.join("; ")),
            count => format!(" at {count} points"),
        };
        let (pace, verdict) = if is_met { ("slower", "missed") } else { ("faster", "met") };
        Some(format!("If steps are {pace} by the error of one run in ten, the objectives are {verdict}{which}."))
    };
    Some(match Vec::from_iter([true, false].into_iter().filter_map(flipping)).join(" ") {
        sentences if sentences.is_empty() => "No verdict on the objectives changes within that error.".to_owned(),
        sentences => sentences,
    })
}

fn distinct<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::HashSet::new();
    texts.filter(|text| seen.insert(*text)).collect()
}

fn count(pool: &Pool) -> String {
    let count =
        pool.autoscale.map_or(pool.replicas.to_string(), |scaling| format!("{} to {}", scaling.min, scaling.max));
    let role = if pool.scheduler.role == Role::Colocated {
        String::new()
    } else {
        format!(" to {}", pool.scheduler.role.name())
    };
    format!("{count}{role}{}", if pool.down > 0 { format!(" ({} dead)", pool.down) } else { String::new() })
}

pub fn replica(point: &Resolved) -> Option<String> {
    let (provider, subject) = (point.setup.primary(), &point.subjects[0]);
    let laid_out = |subject: &Subject| {
        let Deployed { gpu, layout, .. } = subject.deployed.as_ref()?;
        let degrees = [("tp", layout.tp), ("dp", layout.dp), ("ep", layout.ep), ("pp", layout.pp)];
        let degrees: String = degrees
            .iter()
            .filter(|(_, degree)| *degree > 1)
            .map(|(name, degree)| format!(", {name} {degree}"))
            .collect();
        Some(format!("{} × {gpu}{degrees}", layout.gpus()))
    };
    let (model, own) = (&provider.pool.cost.deployment()?.model.source, laid_out(subject)?);
    Some(match &subject.prefill {
        None => format!("A replica is {model} on {own}."),
        Some(prefill) => {
            format!("A decode replica is {model} on {own}; a prefill replica, on {}.", laid_out(prefill)?)
        }
    })
}

fn traffic(point: &Resolved) -> Option<String> {
    match (&point.setup.workload.contents, &point.setup.workload.arrivals) {
        (Contents::Trace { trace, reasoning: Some(_), .. }, _) => Some(format!(
            "The traffic is {}, with reasoning tokens added by workload.reasoning_tokens; set that to 0 for the trace as it is.",
            trace.name
        )),
        (Contents::Trace { trace, .. }, _) => Some(format!("The traffic is {}.", trace.name)),
        (contents, Arrivals::Random { .. } | Arrivals::Constant { .. }) if contents.has_conversations() => {
            Some("A rate is conversations begun a second, for the whole fleet; each turn is a request.".to_owned())
        }
        _ if point.setup.workload.curve.is_some() => {
            Some("A rate is requests a second for the whole fleet, before the factors that vary it.".to_owned())
        }
        (_, Arrivals::Random { .. } | Arrivals::Constant { .. }) => {
            Some("A rate is requests a second, for the whole fleet.".to_owned())
        }
        _ => None,
    }
}
