//! When not to trust a point's figures: the symptom, its cause, and what to try.

use crate::cost::{KvFormat, StepCost};
use crate::metrics::{Summary, Warning};
use crate::sim::{Findings, Setup};
use crate::units::{grouped, percent, readable_ms};
use crate::workload::Arrivals;

/// From here on, an M/D/1 queue's wait doubles if the capacity is 8% lower than thought.
const NEAR_CAPACITY: f64 = 0.85;
/// Just under 1, so that a load which equals the capacity is not saved by rounding.
pub const OVERLOADED: f64 = 0.9995;
/// With fewer, a p99 rests on less than ten requests.
const ENOUGH_FOR_P99: u64 = 1000;

pub fn diagnose(summary: &Summary, setup: &Setup, findings: Findings) -> Vec<Warning> {
    let judged = summary.requests.offered - summary.requests.unfinished;
    let few = (judged < ENOUGH_FOR_P99).then(|| {
        let message = format!(
            "Too few requests were counted for a p99, or a steady p95: {judged}, where it takes {} to put ten beyond the \
             p99. Raise workload.requests, workload.duration or repeats.",
            grouped(ENOUGH_FOR_P99)
        );
        Warning::new("few_requests", message)
    });
    load(summary, setup)
        .into_iter()
        .chain(limits(summary, setup, findings))
        .chain(outcomes(summary, setup))
        .chain(few)
        .collect()
}

fn load(summary: &Summary, setup: &Setup) -> Option<Warning> {
    let load = format!("The load is {} of what the fleet can serve", percent(summary.utilization));
    let peak = match &setup.workload.arrivals {
        // A closed loop's backlog cannot grow beyond its clients.
        Arrivals::Closed { .. } => return None,
        Arrivals::Trace(replay) => summary.utilization * replay.peak_over_mean(),
        _ => summary.utilization,
    };
    let (code, message) = if summary.utilization >= OVERLOADED {
        let effect = match summary.requests.timed_out {
            0 => {
                "The backlog grows without end, so the percentiles grow with the run's length, and a longer run would miss any objective"
            }
            _ => "Only clients that give up keep the backlog from growing without end",
        };
        ("overloaded", format!("{load}. {effect}. Raise fleet.replicas, or lower the load."))
    } else if peak >= OVERLOADED {
        let message = format!(
            "{load} on average, but about {} in the trace's busiest minute. A backlog builds up then, and makes the tail. \
             Size the fleet for the peak.",
            percent(peak)
        );
        ("overloaded_peak", message)
    } else if summary.utilization >= NEAR_CAPACITY {
        let message = format!(
            "{load}. This close to capacity the answer is sensitive: another seed, or a few percent of error in step \
             time, can multiply the wait. Raise repeats to steady it, and leave more headroom."
        );
        ("near_capacity", message)
    } else {
        return None;
    };
    Some(Warning::new(code, message))
}

fn limits(summary: &Summary, setup: &Setup, findings: Findings) -> impl Iterator<Item = Warning> {
    let rules = &setup.rules;
    let memory = findings.kv_full_batch.map(|batch| {
        let remedy = match &setup.cost {
            StepCost::Roofline(roofline) if roofline.deployment.kv != KvFormat::Fp8 => {
                "Try model.kv = \"fp8\", or more GPUs"
            }
            _ => "Try more replicas, or more memory for each",
        };
        let message = format!(
            "KV memory ran out: when it did, at most {} requests fit in a rank's {} tokens. Others had to queue, and \
             there were {} preemptions. {remedy}.",
            grouped(batch),
            grouped(rules.kv_blocks.saturating_mul(rules.block_size.into())),
            grouped(summary.requests.preemptions),
        );
        Warning::new("kv_full", message)
    });
    let budget = (!rules.chunked_prefill && findings.longest_prompt > rules.token_budget).then(|| {
        let message = format!(
            "A prompt of {} tokens is longer than a whole step. It was chunked here, but an engine without chunked \
             prefill refuses it. Raise engine.max_num_batched_tokens, or set engine.chunked_prefill = true.",
            grouped(findings.longest_prompt)
        );
        Warning::new("over_budget", message)
    });
    memory.into_iter().chain(budget)
}

/// One for each way in which requests did not end well.
fn outcomes(summary: &Summary, setup: &Setup) -> Vec<Warning> {
    let counts = &summary.requests;
    let context = format!("the context of {} tokens", grouped(setup.rules.context));
    let more_context = "The context is the lesser of engine.max_model_len and the KV pool: raise that one.";
    let (limit, more_output) = match setup.max_tokens {
        Some(most) if most < setup.rules.context => {
            (format!("client.max_tokens = {most}, or filled the context"), "Raise that limit.")
        }
        _ => (format!("the end of {context}"), more_context),
    };
    let patience = readable_ms(setup.first_byte_timeout.ms());
    let less_silence = match setup.hides_reasoning() {
        true => "Stream the reasoning, send heartbeats sooner than that, or raise client.first_byte_timeout.",
        false => "Raise fleet.replicas or client.first_byte_timeout.",
    };
    let never = "count as never answered";
    let kinds = [
        ("rejected", counts.rejected, format!("were rejected, and {never}: their prompts leave no room in {context}. {more_context}")),
        ("unanswered", counts.unanswered, format!("ended while still reasoning, and {never}: they reached {limit}, or a trace gave them no answer. {more_output}")),
        ("cut_short", counts.cut_short, format!("had their answers cut short, as they reached {limit}. {more_output}")),
        ("timed_out", counts.timed_out, format!("got no byte within {patience}. Their clients gave up, so they {never}, and left the GPUs to the others. {less_silence}")),
        ("unfinished", counts.unfinished, "were in flight when the run stopped. They tend to be the slow ones, and are left out of every percentile and objective. Set workload.drain = true to count them.".to_owned()),
    ];
    let warning = |(code, count, fate): (_, u64, _)| {
        Warning::new(code, format!("{} of {} requests {fate}", grouped(count), grouped(counts.offered)))
    };
    kinds.into_iter().filter(|kind| kind.1 > 0).map(warning).collect()
}
