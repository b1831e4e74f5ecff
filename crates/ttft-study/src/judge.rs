//! From a point's figures to its verdict: its load, its bill, its warnings, and how far to trust it.

use ttft_sim::record::Usage;

use super::capacity::Utilization;
use super::load::{self, Loaded};
use super::{Point, bill, sampling, warnings};
use crate::trust::Trust;
use ttft_experiment::metrics::Summary;
use ttft_scenario::Resolved;

/// A trace or a closed loop of fewer tasks has no pace that a longer run would keep up.
pub const FEWEST_FOR_A_PACE: u64 = 50;

/// `is_swamped` says that the run started from an empty fleet only because its load is above capacity.
pub fn judge(
    point: &Resolved,
    mut summary: Summary,
    usages: &[Usage],
    utilizations: &[Utilization],
    is_swamped: bool,
) -> Point {
    let setup = &point.setup;
    // A prompt that is refused as too long counts as taken, since the measurement of capacity gives it no time either.
    let taken = |usage: &Usage| {
        (usage.attempts - usage.refused.total() + usage.refused.too_long) as f64 / summary.requests.offered as f64
    };
    let loads: Vec<f64> =
        utilizations.iter().zip(usages).map(|(utilization, usage)| utilization.with(taken(usage).min(1.0))).collect();
    summary.utilization = utilizations[0].with(1.0);
    summary.lead_in_s = usages[0].lead_in.map_or(f64::NAN, |lead_in| lead_in.length.secs());
    summary.end_s = setup.workload.warmup.secs() + usages[0].seconds / f64::from(setup.repeats);
    let loaded = |at: usize| Loaded {
        provider: &setup.providers[at],
        usage: &usages[at],
        utilization: utilizations[at],
        taken: loads[at],
    };
    summary.warnings = load::diagnose(&summary, setup, &(0..usages.len()).map(loaded).collect::<Vec<_>>());
    let keeps_up = summary.utilization.is_finite() && !summary.is_overloaded();
    let has_pace = setup.workload.has_rate() || summary.tasks.ended >= FEWEST_FOR_A_PACE;
    if has_pace {
        summary.miss_if_overloaded();
    }
    if keeps_up
        && setup.workload.rate().is_some()
        && setup.workload.drain
        && summary.throughput_by_sending.window_s > 0.0
    {
        summary.throughput = summary.throughput_by_sending;
    }
    // A short run spends much of its time filling the fleet, which then works at its capacity for good.
    let serves_all = summary.requests.completed == summary.requests.offered && setup.primary().background.is_none();
    if let Some(rate) = setup.workload.rate().filter(|_| is_swamped && serves_all && summary.requests.completed > 0) {
        let output = (summary.tokens.reasoning + summary.tokens.answer) as f64 / summary.requests.completed as f64;
        summary.throughput.requests_per_s = rate / summary.utilization;
        summary.throughput.output_tokens_per_s = output * rate / summary.utilization;
    }
    summary.set_goodput_rates();
    let usages = &bill::without_drain(&summary, usages, has_pace && setup.workload.drain);
    let pools = setup.primary().pools().zip(&usages[0].pools).zip(utilizations[0].of_pools(1.0));
    summary.pools =
        pools.map(|((pool, used), load)| bill::pool(&summary, pool, used, usages[0].seconds, load)).collect();
    let busiest = &summary.pools[utilizations[0].busiest()];
    (summary.bound, summary.step_shares) = (busiest.bound.clone(), busiest.step_shares);
    bill::settle(&mut summary, setup, usages, &loads);
    summary.abandoned_gpu_share = bill::abandoned_share(&summary, setup.primary(), &usages[0]);
    summary.gpus = summary.providers[0].gpus;

    let trust = |provider: usize| Trust::judge(point, provider, &summary, &usages[provider]);
    let (own, mut warnings) =
        (trust(0), [summary.warnings.clone(), warnings::diagnose(&summary, setup, usages)].concat());
    warnings.extend(sampling::diagnose(
        &summary,
        setup,
        usages[0].lead_in,
        keeps_up || setup.workload.rate().is_none(),
    ));
    for provider in (0..usages.len()).filter(|&provider| provider == 0 || usages[provider].attempts > 0) {
        let new: Vec<_> = trust(provider).warnings.into_iter().filter(|warning| !warnings.contains(warning)).collect();
        warnings.extend(new);
    }
    summary.warnings = [warnings, point.warnings.clone()].concat();
    Point { params: point.params().clone(), summary, trust: own }
}
