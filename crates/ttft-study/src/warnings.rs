//! When not to trust a point's figures: the symptom, its cause, and what to try.

use ttft_sim::cluster::{Pool, Provider, Setup};
use ttft_sim::cost::KvFormat;
use ttft_sim::engine::{MaxTokens, Role};
use ttft_sim::record::{PoolUsage, Refusals, Usage};
use ttft_sim::time::Nanos;
use ttft_sim::workload::Class;

use super::load::OVERLOADED;
use ttft_experiment::metrics::Summary;
use ttft_text::units::{grouped, percent, readable_ms};
use ttft_text::warning::{Code, Warning};

pub fn diagnose(summary: &Summary, setup: &Setup, usages: &[Usage]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for (at, (provider, usage)) in setup.providers.iter().zip(usages).enumerate() {
        let place = if at > 0 { format!(" at {}", provider.name) } else { String::new() };
        warnings
            .extend(provider.pools().zip(&usage.pools).filter_map(|(pool, used)| memory(pool, used, usage, &place)));
        warnings.extend(limits(summary, setup, provider, usage, &place));
    }
    warnings.into_iter().chain(retries(summary, setup)).chain(outcomes(summary, setup, usages)).collect()
}

/// Warns if retries overload the fleet.
/// Utilization does not show that, because it counts each request once, however often it is sent.
fn retries(summary: &Summary, setup: &Setup) -> Option<Warning> {
    let own = summary.providers[0];
    let taken = own.attempts - own.refused.total();
    let times = taken as f64 / summary.requests.offered as f64;
    (setup.client.retries > 0 && summary.utilization < OVERLOADED && summary.utilization * times >= OVERLOADED).then(|| {
        let message = format!(
            "With retries the fleet got {times:.1} attempts for each request, which is more than it can serve. Such a load \
             can keep itself up after its cause has gone. Try a gateway.fallback, a limits.queue, or fewer client.retries."
        );
        Warning::new(Code::RetryStorm, message)
    })
}

fn memory(pool: &Pool, used: &PoolUsage, usage: &Usage, place: &str) -> Option<Warning> {
    let (batch, scheduler) = (grouped(used.kv_full_batch?), &pool.scheduler);
    let tokens = grouped(scheduler.kv_blocks.saturating_mul(scheduler.block_size.into()));
    let remedy = match pool.cost.deployment() {
        Some(deployment) if deployment.kv != KvFormat::Fp8 => "Try model.kv = \"fp8\", or more GPUs",
        _ => "Try more replicas, or more memory for each",
    };
    let message = match scheduler.role {
        Role::Prefill => format!(
            "KV memory ran out in the prefill pool{place}, where a rank holds {tokens} tokens. A prompt's KV stays there until \
             the decode pool has room for it and the link has carried it: look at decode_wait and kv_transfer first."
        ),
        role => format!(
            "KV memory ran out{}{place}: when it did, at most {batch} requests fit in a rank's {tokens} tokens. Others had to \
             queue, and there were {} preemptions. {remedy}.",
            if role == Role::Decode { " in the decode pool" } else { "" },
            grouped(usage.preemptions),
        ),
    };
    Some(Warning::new(Code::KvFull, message))
}

fn limits(
    summary: &Summary,
    setup: &Setup,
    provider: &Provider,
    usage: &Usage,
    place: &str,
) -> impl Iterator<Item = Warning> {
    let scheduler = &provider.entry().scheduler;
    let no_hits = (scheduler.retention.min_hit > 0
        && summary.tokens.cached == 0
        && usage.tokens.cache_write == 0
        && usage.attempts > 0
        && provider.caches())
    .then(|| {
        Warning::new(
            Code::NoEffect,
            format!("Nothing was cached{place}: no shared prefix is as long as cache.min_tokens."),
        )
    });
    let mut incidents = provider.failures.iter().map(|failure| failure.incident).chain(provider.incident);
    let no_incident = incidents.any(|incident| incident.from.secs() > summary.end_s).then(|| {
        Warning::new(
            Code::NoEffect,
            format!("The run is over before an incident or a failure{place} begins. Lower its start."),
        )
    });
    [no_hits, no_incident, over_quota(summary, setup, provider, usage)].into_iter().flatten()
}

/// Warns if a run used more than its rate limits allow in the long run.
/// A run begins with a whole minute's quota, and a short run can live on that.
fn over_quota(summary: &Summary, setup: &Setup, provider: &Provider, usage: &Usage) -> Option<Warning> {
    let minutes = summary.tasks.ended as f64 / setup.workload.mean_rate()? / 60.0;
    let shares = usage
        .charged
        .into_iter()
        .zip(provider.limits.per_minute)
        .filter_map(|(taken, limit)| Some(taken as f64 / minutes / limit?));
    let share = shares.fold(0.0, f64::max);
    // Where a limit refuses many requests, chance alone puts the accepted ones a little over the limit.
    let is_biting = 50 * usage.refused.rate_limit > usage.attempts;
    // A run with a lead-in has already used up its opening quota.
    (usage.lead_in.is_none() && share > if is_biting { 1.05 } else { 1.0 }).then(|| {
        let message = format!(
            "{} took {} of what its [limits] allow in the long run, as a run begins with a whole minute's allowance. \
             A longer run would be refused more often. Set workload.warmup = \"auto\" to see that.",
            if provider.name == setup.primary().name { "The fleet" } else { &provider.name },
            percent(share)
        );
        Warning::new(Code::OverQuota, message)
    })
}

/// One warning for each way in which requests did not end well.
fn outcomes(summary: &Summary, setup: &Setup, usages: &[Usage]) -> Vec<Warning> {
    let counts = &summary.requests;
    let context = format!("the context of {} tokens", grouped(setup.primary().context()));
    let more_context = "The context is the lesser of engine.max_model_len and the KV pool: raise that one.";
    let (limit, more_output) = match setup.client.max_tokens {
        MaxTokens::Given(most) if most < setup.primary().context() => {
            (format!("client.max_tokens = {most}, or filled the context"), "Raise that limit.")
        }
        _ => (format!("the end of {context}"), more_context),
    };
    let patience = readable_ms(setup.silence_limit().ms());
    let timeouts = [
        ("client.first_byte_timeout", setup.client.first_byte_timeout),
        ("gateway.idle_timeout", setup.gateway.idle_timeout),
    ];
    let timeouts: Vec<&str> = timeouts.iter().filter(|(_, time)| *time != Nanos::NEVER).map(|(key, _)| *key).collect();
    let less_silence = match (setup.output().buffer > 1, setup.hides_reasoning()) {
        (true, _) => "Stream the response without a buffer",
        (_, true) => "Stream the reasoning, send heartbeats sooner than that",
        (_, false) => "Shorten the wait (see its parts)",
    };
    let less_silence = format!("{less_silence}, or raise {}.", timeouts.join(" and "));
    // The last provider's refusals are those that clients see.
    let Refusals { too_long, rate_limit, queue_full, .. } = usages[usages.len() - 1].refused;
    let last = &setup.providers[usages.len() - 1];
    let too_long_for = match last.longest_prompt() {
        step if step + 1 < last.context() => format!(
            " Their prompts are longer than a step of {} tokens, and the engine does not chunk them. Raise \
             engine.max_num_batched_tokens, or set engine.chunked_prefill = true.",
            grouped(step)
        ),
        _ => {
            format!(" Their prompts leave no room in the context of {} tokens. {more_context}", grouped(last.context()))
        }
    };
    let grows = |class: &Class| class.conversation.as_ref().is_some_and(|its| its.compaction.is_none());
    let compact = if setup.workload.contents.classes().iter().any(grows) {
        " If your agents compact their history, give the conversation `compaction = {}`."
    } else {
        ""
    };
    let last = &last.name;
    let place = if usages.len() > 1 {
        format!(" at {last}, which inherits the top's limits unless it has its own")
    } else {
        String::new()
    };
    let reasons = [
        (too_long, too_long_for + compact),
        (
            rate_limit,
            format!(
                " They were over a rate limit{place}. Raise it in [limits]; a client.backoff helps only with bursts."
            ),
        ),
        (queue_full, format!(" They found limits.queue full{place}. Raise fleet.replicas.")),
    ];
    let reasons: String = reasons.into_iter().filter(|(count, _)| *count > 0).map(|(_, reason)| reason).collect();
    let never = "count as never answered";
    let kinds = [
        (Code::Rejected, counts.rejected, format!("were rejected, and {never}.{reasons}")),
        (Code::Unanswered, counts.unanswered, format!("ended while still reasoning, and {never}: they reached {limit}, or a trace gave them no answer. {more_output}")),
        (Code::CutShort, counts.cut_short, format!("had their answers cut short, as they reached {limit}. {more_output}")),
        (Code::TimedOut, counts.cut_off(), format!("got no byte for {patience} and were given up, so they {never}. {less_silence}")),
        (Code::Abandoned, counts.abandoned, format!("lost their user, who had nothing to read for longer than client.patience. They {never}.")),
        (Code::Failed, counts.failed, format!("found their provider down or lost their replica, and {never}. A gateway.fallback saves those that have read nothing yet; a stream that breaks off takes client.retries.")),
        (Code::Unfinished, counts.unfinished, "were in flight when the run stopped. They tend to be the slow ones, and are left out of every percentile and objective. Set workload.drain = true to count them.".to_owned()),
    ];
    let warning = |(code, count, fate): (_, u64, _)| {
        Warning::new(code, format!("{} of {} requests {fate}", grouped(count), grouped(counts.offered)))
    };
    kinds.into_iter().filter(|kind| kind.1 > 0).map(warning).collect()
}
