//! What a point costs, provider by provider, and what its cache saves.

use ttft_sim::cluster::{Pool, Provider};
use ttft_sim::engine::Role;
use ttft_sim::record::{Part, PoolUsage, Price, Usage};

use crate::capacity::Utilization;
use crate::metrics::{Bill, CacheSaving, Collector, Cost, PoolSummary, ProviderSummary, Rates, StepShares, Throughput};
use crate::run::Run;

/// The bill of a run at its `throughput`. A provider with token prices is paid by the token, and any other by the hour.
pub fn bill(run: &Run, throughput: Throughput, utilizations: &[Utilization]) -> Bill {
    let (collector, setup) = (&run.collector, run.collector.experiment.setup);
    let (counts, tokens, usages) = (collector.counts(), collector.tokens(), without_drain(run, throughput));
    let of_provider = |((provider, usage), utilization): ((&Provider, &Usage), &Utilization)| {
        // A prompt that is refused as too long counts as taken, since the measurement of capacity gives it no time.
        let taken = (usage.attempts - usage.refused.total() + usage.refused.too_long) as f64 / counts.offered as f64;
        (provider.name.clone(), provider_bill(provider, usage, utilization.with(taken.min(1.0))))
    };
    let providers: indexmap::IndexMap<_, _> =
        setup.providers.iter().zip(&usages).zip(utilizations).map(of_provider).collect();
    let bills = || providers.values();
    let is_metered = |bill: &&ProviderSummary| !bill.tokens_usd.total().is_nan();
    let known = |figure: fn(&ProviderSummary) -> f64| {
        bills().map(figure).filter(|usd| !usd.is_nan()).reduce(|a, b| a + b).unwrap_or(f64::NAN)
    };

    // Without a price for every provider there is no total.
    let by_hour: f64 = bills().filter(|bill| !is_metered(bill)).map(|bill| bill.gpu_usd).sum();
    let by_token: f64 = bills().filter(is_metered).map(|bill| bill.tokens_usd.total()).sum();
    let (output, seconds) = ((tokens.reasoning + tokens.answer) as f64, usages[0].seconds);
    let per_output = 1e6 * (by_hour / (throughput.output_tokens_per_s * seconds) + by_token / output);
    let cost = Cost {
        hours: seconds / 3600.0,
        gpu_hours: bills().map(|bill| bill.gpu_hours).sum(),
        gpu_usd: known(|bill| bill.gpu_usd),
        metered_usd: known(|bill| bill.tokens_usd.total()),
        wasted_usd: known(|bill| bill.wasted_usd),
        total_usd: by_hour + by_token,
        rates: Rates {
            usd_per_hour: (by_hour + by_token) / (seconds / 3600.0),
            usd_per_million_tokens: per_output * output / (output + tokens.prompt as f64),
            usd_per_million_output_tokens: per_output,
        },
    };
    let pool_summary = |((pool, used), utilization): ((&Pool, &PoolUsage), f64)| {
        let tokens_per_s = match pool.scheduler.role {
            Role::Prefill => throughput.requests_per_s * tokens.prompt as f64 / counts.completed as f64,
            _ => throughput.output_tokens_per_s,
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
    };
    let pools = setup.primary().pools().zip(&usages[0].pools).zip(utilizations[0].of_pools(1.0));
    Bill {
        pools: pools.map(pool_summary).collect(),
        busiest: utilizations[0].busiest(),
        abandoned_gpu_share: abandoned_share(collector, setup.primary(), &usages[0]),
        cache_saving: CacheSaving {
            ms: saved_ms(collector, setup.primary()),
            usd: known(|bill| bill.cache_saving_usd),
        },
        cost,
        providers,
    }
}

/// The usages without the run's drain, which bills no new tokens and so would dilute every hourly figure.
/// Traffic that could go on is taken to last as long as its counted requests take at its throughput.
fn without_drain(run: &Run, throughput: Throughput) -> Vec<Usage> {
    let experiment = run.collector.experiment;
    let seconds = run.collector.counts().completed as f64 / throughput.requests_per_s;
    let stretched = |mut usage: Usage| {
        if experiment.has_long_run() && experiment.sampling.drains && seconds.is_normal() && usage.seconds > 0.0 {
            usage.pools.iter_mut().for_each(|pool| pool.replica_seconds *= seconds / usage.seconds);
            usage.seconds = seconds;
        }
        usage
    };
    run.usages.iter().copied().map(stretched).collect()
}

fn gpus(pool: &Pool, used: &PoolUsage) -> u64 {
    u64::from(used.most_replicas) * u64::from(pool.gpus_each())
}

fn gpu_hours(pool: &Pool, used: &PoolUsage) -> f64 {
    used.replica_seconds * f64::from(pool.gpus_each()) / 3600.0
}

fn provider_bill(provider: &Provider, usage: &Usage, utilization: f64) -> ProviderSummary {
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
fn saved_ms(collector: &Collector, provider: &Provider) -> f64 {
    let (tokens, requests) = (collector.tokens(), collector.counts());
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
        collector.parts().ms(Part::KvTransfer) - between_pools.unwrap_or(0.0)
    };
    let each = prefill(0) - prefill(tokens.cached / requests.cache_hits);
    each * requests.cache_hits as f64 / requests.completed as f64 - fetching
}

/// The share of a provider's busy GPU time that went to users who left. A step serves many requests at once, so the time
/// of prefill is shared out by the prompt tokens that were computed, and all other time by the output tokens.
fn abandoned_share(collector: &Collector, provider: &Provider, usage: &Usage) -> f64 {
    let tokens = collector.tokens();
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
