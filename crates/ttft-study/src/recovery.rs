//! Whether a fleet comes back after a push, or falls off a cliff.
//!
//! A fleet that lives on cache hits, or whose clients retry, can have two steady states at one load. In the second, the
//! backlog causes the misses or the retries that keep the backlog up. A short run seldom leaves the first. So the fleet
//! is pushed: its caches are lost, and a burst comes such as a day of its traffic may hold.

use rayon::prelude::*;
use ttft_sim::cluster::{Gauges, Setup, simulate};
use ttft_sim::engine::UNLIMITED_BLOCKS;
use ttft_sim::record::{Gaps, Outcome};
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Arrivals, Curve, Workload};

use super::load::OVERLOADED;
use super::{Rigour, lasting};
use ttft_experiment::metrics::Summary;
use ttft_text::units::{percent, readable_ms};
use ttft_text::warning::{Code, Warning};

/// The length of the burst, and of the watch after it, in lives. A life is the time that the mean task takes.
const BURST_LIVES: f64 = 2.0;
const WATCHED_LIVES: f64 = 16.0;
/// A life is taken to last for at least this many arrivals of tasks.
const LEAST_TASKS_A_LIFE: f64 = 20.0;
/// The burst's extra work, in standard deviations.
/// Arrivals vary by their dispersion, and lengths are taken to vary as much as Poisson arrivals do.
/// Chance brings such a burst far less often than once a day, but a day has many other ways to reach the same backlog.
const DEVIATIONS: f64 = 5.3;
/// A plan must hold for every seed, so its burst is larger by this factor.
const THOROUGH_BURST: f64 = 1.15;
const READINGS: u64 = 48;
/// Whether a small fleet recovers rests on chance.
/// So a thorough trial repeats the push with other requests, up to these limits.
const MOST_PUSHES: u32 = 6;
const ENOUGH_TASKS: f64 = 10_000.0;

enum Collapse {
    AfterPush,
    /// The backlog grew in the lead-in.
    WithoutPush,
}

/// Returns the warning `cliff` if the fleet stays collapsed after a push, or `overloaded` if it collapses without one.
/// A run that follows a script is tested on the fleet that lasts, at its highest lasting rate.
pub fn diagnose(summary: &Summary, setup: &Setup, rigour: Rigour) -> Option<Warning> {
    let (misses, retries) = (may_thrash(summary, setup), may_storm(summary, setup));
    let mean_rate = setup.workload.mean_rate().filter(|_| setup.workload.has_rate() && (misses || retries))?;
    let life = summary.task_life_s()?.max(LEAST_TASKS_A_LIFE / mean_rate);
    let (burst, end) = (BURST_LIVES * life, (BURST_LIVES + WATCHED_LIVES) * life);
    let rate = setup.workload.rate()? * setup.workload.curve.as_ref().map_or(1.0, |curve| curve.highest_over(end));
    // A load above capacity has a warning of its own.
    if !summary.is_steady() || summary.utilization * rate / mean_rate >= OVERLOADED {
        return None;
    }
    let (size, most_pushes) = if rigour == Rigour::Thorough { (THOROUGH_BURST, MOST_PUSHES) } else { (1.0, 1) };
    let more = size * DEVIATIONS * ((1.0 + setup.workload.dispersion()) / (rate * burst)).sqrt();
    let pushed = Workload {
        // Arrivals are evenly spaced, so that the burst has the same size for every seed.
        arrivals: Arrivals::Constant { rate },
        curve: Some(Curve::new([(0.0, 1.0 + more), (burst, 1.0 + more), (burst, 1.0), (end, 1.0)])),
        loses_caches: true,
        leads_in: true,
        requests: None,
        duration: Nanos::from_secs(end),
        drain: false,
        sustain: None,
        warmup: Nanos::ZERO,
        ..setup.workload.clone()
    };
    let lost = summary.requests.lost() as f64 / summary.requests.offered as f64;
    let (cause, remedy) = match misses {
        true => (
            "Waiting requests lose their cached prefixes, and the longer prefills make others wait",
            "Add replicas or KV memory, or a cache.cpu tier; or shed load with limits.queue",
        ),
        false => (
            "Waiting requests time out, and each retry makes others wait",
            "Add replicas, shed load with limits.queue, or lower client.retries",
        ),
    };
    let pushed = Setup { workload: pushed, ..lasting::setup(setup) };
    let pushes = ((ENOUGH_TASKS / (rate * end)).ceil() as u32).min(most_pushes);
    let (code, finding) = match (0..pushes).into_par_iter().find_map_first(|push| collapse(&pushed, push, lost))? {
        Collapse::WithoutPush => (
            Code::Overloaded,
            "These figures hold only because the run is short. If the traffic lasts, the backlog grows without end"
                .to_owned(),
        ),
        Collapse::AfterPush => {
            let finding = format!(
                "The fleet does not recover from a burst. In a test, it lost its caches and got {} more traffic for {}. \
                 It was still overloaded {} later",
                percent(more),
                readable_ms(1e3 * burst),
                readable_ms(1e3 * (end - burst)),
            );
            (Code::Cliff, finding)
        }
    };
    Some(Warning::new(code, format!("{finding}. {cause}. {remedy}.")))
}

/// Whether hits can be lost to a backlog, and the fleet might not serve the misses.
fn may_thrash(summary: &Summary, setup: &Setup) -> bool {
    let (entry, tokens) = (setup.primary().entry(), &summary.tokens);
    let forgets = entry.scheduler.kv_blocks != UNLIMITED_BLOCKS || entry.scheduler.retention.ttl != Nanos::NEVER;
    let are_fragile = setup.workload.contents.has_conversations() || entry.routing.seeks_hits();
    forgets
        && are_fragile
        && tokens.cached > 0
        && summary.utilization * tokens.prompt as f64 >= (tokens.prompt - tokens.cached) as f64
}

/// Whether a backlog brings retries, and the fleet could not serve them all.
fn may_storm(summary: &Summary, setup: &Setup) -> bool {
    let tries = f64::from(1 + setup.client.retries);
    setup.client.retries > 0 && setup.silence_limit() != Nanos::NEVER && summary.utilization * tries >= 1.0
}

/// Runs one push, and returns how the fleet collapsed, if it did. A fleet has collapsed if the run's last third has a
/// backlog that is not draining, or loses many more requests than the share `lost`.
fn collapse(pushed: &Setup, repeat: u32, lost: f64) -> Option<Collapse> {
    const LEAST_BACKLOG: f64 = 20.0;
    const MORE_LOST: f64 = 0.2;
    let end = pushed.workload.duration;
    let (mut gauges, mut late, mut late_and_lost) = (Gauges::new(READINGS, end), 0.0, 0.0);
    let run = simulate(pushed, repeat, false, &mut Gaps::new(Nanos::NEVER), &mut gauges, &mut |record| {
        if record.arrival >= end.share(2, 3) && record.outcome != Outcome::Unfinished {
            late += 1.0;
            late_and_lost += f64::from(record.outcome != Outcome::Completed);
        }
    });
    let sixths: Vec<_> = gauges.readings.chunks(READINGS as usize / 6).collect();
    let waiting =
        |sixth: usize| sixths.get(sixth).into_iter().copied().flatten().map(|reading| f64::from(reading.waiting));
    let (earlier, last) = (waiting(3).fold(f64::INFINITY, f64::min), waiting(5).fold(f64::INFINITY, f64::min));
    let running = gauges.readings.last().map_or(0.0, |reading| f64::from(reading.running));
    let is_stuck = last.is_finite() && last >= earlier && last > LEAST_BACKLOG + running / 4.0;
    match run {
        Ok(usages) if usages[0].lead_in.is_none() => Some(Collapse::WithoutPush),
        Ok(_) if !is_stuck && late_and_lost <= (lost + MORE_LOST) * late => None,
        // A run fails if so many requests wait that it cannot go on.
        _ => Some(Collapse::AfterPush),
    }
}
