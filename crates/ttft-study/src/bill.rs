//! What a point costs, provider by provider, and what its cache saves.

use ttft_sim::cluster::{Pool, Provider, Setup};
use ttft_sim::engine::Role;
use ttft_sim::record::{Part, PoolUsage, Price, Usage};

use ttft_experiment::metrics::{CacheSaving, Cost, PoolSummary, ProviderSummary, StepShares, Summary};

/// Returns the usages without the run's drain. The drain bills no new tokens, so it would dilute every hourly figure.
/// If `has_pace`, the run is taken to last as long as its counted requests take at its throughput.
pub fn without_drain(summary: &Summary, usages: &[Usage], has_pace: bool) -> Vec<Usage> {
    let seconds = summary.requests.completed as f64 / summary.throughput.requests_per_s;
    let stretched = |mut usage: Usage| {
        if has_pace && seconds.is_normal() && usage.seconds > 0.0 {
            usage.pools.iter_mut().for_each(|pool| pool.replica_seconds *= seconds / usage.seconds);
            usage.seconds = seconds;
        }
        usage
    };
    usages.iter().copied().map(stretched).collect()
}

/// Fills in the summary's providers, cost and cache saving. The summary's throughput must be final.
pub fn settle(summary: &mut Summary, setup: &Setup, usages: &[Usage], loads: &[f64]) {
    let providers = setup.providers.iter().zip(usages).zip(loads);
    summary.providers =
        providers.map(|((provider, usage), &load)| (provider.name.clone(), bill(provider, usage, load))).collect();
    let bills = || summary.providers.values();
    let is_metered = |bill: &&ProviderSummary| !bill.tokens_usd.total().is_nan();
    let known = |figure: fn(&ProviderSummary) -> f64| {
        bills().map(figure).filter(|usd| !usd.is_nan()).reduce(|a, b| a + b).unwrap_or(f64::NAN)
    };

    // Without a price for every provider there is no total.
    let by_hour: f64 = bills().filter(|bill| !is_metered(bill)).map(|bill| bill.gpu_usd).sum();
    let by_token: f64 = bills().filter(is_metered).map(|bill| bill.tokens_usd.total()).sum();
    let output = (summary.tokens.reasoning + summary.tokens.answer) as f64;
    let per_output = 1e6 * (by_hour / (summary.throughput.output_tokens_per_s * usages[0].seconds) + by_token / output);
    summary.cost = Cost {
        hours: usages[0].seconds / 3600.0,
        gpu_hours: bills().map(|bill| bill.gpu_hours).sum(),
        gpu_usd: known(|bill| bill.gpu_usd),
        metered_usd: known(|bill| bill.tokens_usd.total()),
        wasted_usd: known(|bill| bill.wasted_usd),
        total_usd: by_hour + by_token,
        usd_per_million_tokens: per_output * output / (output + summary.tokens.prompt as f64),
        usd_per_million_output_tokens: per_output,
    };
    summary.cache_saving =
        CacheSaving { ms: saved_ms(summary, setup.primary()), usd: known(|bill| bill.cache_saving_usd) };
}

/// Summarizes one of the first provider's pools. The summary's throughput must be final.
pub fn pool(summary: &Summary, pool: &Pool, used: &PoolUsage, seconds: f64, utilization: f64) -> PoolSummary {
    let tokens_per_s = match pool.scheduler.role {
        Role::Prefill => {
            summary.throughput.requests_per_s * summary.tokens.prompt as f64 / summary.requests.completed as f64
        }
        _ => summary.throughput.output_tokens_per_s,
    };
    let (mean_replicas, step_shares) = (used.replica_seconds / seconds, StepShares::of(&used.busy));
    PoolSummary {
        role: pool.scheduler.role.name().to_owned(),
        replicas: used.most_replicas,
        mean_replicas,
        gpus: gpus(pool, used),
        gpu_hours: gpu_hours(pool, used),
        utilization,
        bound: step_shares.bound().map(String::from),
        step_shares,
        tokens_per_s_per_gpu: tokens_per_s / mean_replicas / f64::from(pool.gpus_each()),
    }
}

fn gpus(pool: &Pool, used: &PoolUsage) -> u64 {
    u64::from(used.most_replicas) * u64::from(pool.gpus_each())
}

fn gpu_hours(pool: &Pool, used: &PoolUsage) -> f64 {
    used.replica_seconds * f64::from(pool.gpus_each()) / 3600.0
}

fn bill(provider: &Provider, usage: &Usage, utilization: f64) -> ProviderSummary {
    let pools = || provider.pools().zip(&usage.pools);
    let gpu_hours = pools().map(|(pool, used)| gpu_hours(pool, used)).sum();
    let price = provider.price.unwrap_or(Price::UNKNOWN);
    ProviderSummary {
        attempts: usage.attempts,
        refused: usage.refused,
        utilization,
        cold_starts: usage.pools.iter().map(|used| used.cold_starts).sum(),
        gpus: pools().map(|(pool, used)| gpus(pool, used)).sum(),
        gpu_hours,
        gpu_usd: pools()
            .map(|(pool, used)| self::gpu_hours(pool, used) * pool.gpu_hour_price.unwrap_or(f64::NAN))
            .sum(),
        tokens: usage.tokens,
        tokens_usd: price.bill(usage.tokens),
        wasted_tokens: usage.wasted,
        wasted_usd: price.bill(usage.wasted).total(),
        cache_saving_usd: price.cache_saving(usage.tokens),
    }
}

/// The time that the cache saves the mean request.
/// A hit saves the prefill of its cached tokens, less the time to fetch them.
fn saved_ms(summary: &Summary, provider: &Provider) -> f64 {
    let (tokens, requests) = (&summary.tokens, &summary.requests);
    let Some(prompt) = tokens.prompt_of_hits.checked_div(requests.cache_hits) else { return 0.0 };
    let Pool { cost, scheduler, .. } = provider.entry();
    let prefill = |from: u64| {
        cost.prefill(from.min(prompt - 1) as u32..prompt as u32, scheduler.max_num_batched_tokens, scheduler.stages)
            .ms()
    };
    // Between pools, KV has to travel with or without a hit.
    let between_pools =
        provider.prefill.as_ref().map(|prefill| prefill.transfer((tokens.prompt / requests.completed) as u32).ms());
    let fetching = if scheduler.retention.tiers.is_empty() {
        0.0
    } else {
        summary.ttft_parts_ms.ms(Part::KvTransfer) - between_pools.unwrap_or(0.0)
    };
    let each = prefill(0) - prefill(tokens.cached / requests.cache_hits);
    each * requests.cache_hits as f64 / requests.completed as f64 - fetching
}

/// The share of a provider's busy GPU time that went to users who left. A step serves many requests at once, so the time
/// of prefill is shared out by the prompt tokens that were computed, and all other time by the output tokens.
pub fn abandoned_share(summary: &Summary, provider: &Provider, usage: &Usage) -> f64 {
    let tokens = &summary.tokens;
    let share = |left: u64, all: u64| left as f64 / all.max(1) as f64;
    let of_prompts = share(tokens.abandoned_prompt, tokens.wasted_prompt + tokens.prompt - tokens.cached);
    let of_outputs = share(tokens.abandoned_output, tokens.wasted_output + tokens.reasoning + tokens.answer);
    let (mut left, mut all) = (0.0, 0.0);
    for (pool, used) in provider.pools().zip(&usage.pools) {
        let gpus = f64::from(pool.gpus_each()) / f64::from(pool.scheduler.ranks);
        let (total, prefill) = (used.busy.total.secs(), used.busy.prefill.secs());
        let rest = if pool.scheduler.role == Role::Prefill { of_prompts } else { of_outputs };
        left += gpus * (prefill * of_prompts + (total - prefill) * rest);
        all += gpus * total;
    }
    if all > 0.0 { left / all } else { 0.0 }
}
