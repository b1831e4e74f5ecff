//! When not to trust a point's figures: the symptom, its cause, and what to try.

use serde::Serialize;

use super::Summary;
use crate::replica::UNLIMITED_BLOCKS;
use crate::sim::{Findings, Setup};
use crate::units::{grouped, percent, readable_ms};
use crate::workload::Arrivals;

/// From here on, an M/D/1 queue's wait doubles if the capacity is 7% lower than thought.
const NEAR_CAPACITY: f64 = 0.85;
/// With fewer, a p99 rests on less than ten requests.
const ENOUGH_FOR_P99: u64 = 1000;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Warning {
    pub code: &'static str,
    pub message: String,
}

impl Warning {
    pub fn new(code: &'static str, message: String) -> Self {
        Self { code, message }
    }
}

pub fn diagnose(summary: &Summary, setup: &Setup, findings: Findings) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |code, message| warnings.push(Warning::new(code, message));
    let counts = &summary.requests;
    let some = |count: u64| format!("{} of {} requests", grouped(count), grouped(counts.offered));

    // A closed loop's backlog cannot grow beyond its clients.
    let load = percent(summary.utilization);
    match (&setup.workload.arrivals, summary.utilization) {
        (Arrivals::Closed { .. }, _) => {}
        (_, 0.9995..) => {
            let effect = match counts.timed_out {
                0 => "The backlog grows without end, so the percentiles grow with the run's length",
                _ => "Only clients that give up keep the backlog from growing without end",
            };
            warn(
                "overloaded",
                format!(
                    "The load is {load} of what the fleet can serve. {effect}. Raise fleet.replicas, or lower the load."
                ),
            );
        }
        (_, NEAR_CAPACITY..) => warn(
            "near_capacity",
            format!(
                "The load is {load} of what the fleet can serve. This close to capacity the answer is sensitive: a few \
             percent of error in step time can multiply the wait. Leave more headroom, with more fleet.replicas."
            ),
        ),
        _ => {}
    }
    if let Some(batch) = findings.kv_full_batch.filter(|_| setup.rules.kv_blocks != UNLIMITED_BLOCKS) {
        warn(
            "kv_full",
            format!(
                "KV memory ran out: when it did, at most {} requests fit in a rank's {} tokens. Others had to queue, and \
             there were {} preemptions. Try model.kv = \"fp8\", or more GPUs.",
                grouped(batch),
                grouped(setup.rules.kv_blocks * u64::from(setup.rules.block_size)),
                grouped(counts.preemptions),
            ),
        );
    }
    let context = grouped(setup.rules.context);
    let more_context = "The context is the lesser of engine.max_model_len and the KV pool: raise that one.";
    if counts.rejected > 0 {
        let (limit, remedy) = match setup.rules.longest_prompt() == setup.rules.context - 1 {
            true => (format!("leave no room in the context of {context} tokens"), more_context),
            false => (
                "do not fit in one step".to_owned(),
                "Raise engine.max_num_batched_tokens, or set engine.chunked_prefill.",
            ),
        };
        warn(
            "rejected",
            format!(
                "{} were rejected, and count as never answered: their prompts {limit}. {remedy}",
                some(counts.rejected)
            ),
        );
    }
    if counts.unanswered > 0 {
        warn(
            "unanswered",
            format!(
                "{} ended while still reasoning, and count as never answered: they filled the context of {context} tokens, \
             or a trace gave them no answer. {more_context}",
                some(counts.unanswered)
            ),
        );
    }
    if counts.cut_short > 0 {
        warn(
            "cut_short",
            format!(
                "{} had their answers cut short, as they filled the context of {context} tokens. {more_context}",
                some(counts.cut_short)
            ),
        );
    }
    if counts.timed_out > 0 {
        let remedy = match setup.hides_reasoning() {
            true => "Stream the reasoning, send heartbeats sooner than that, or raise client.first_byte_timeout.",
            false => "Raise fleet.replicas or client.first_byte_timeout.",
        };
        warn(
            "timed_out",
            format!(
                "{} got no byte within {}. Their clients gave up, so they count as never answered, and their load left the \
             GPUs to the others. {remedy}",
                some(counts.timed_out),
                readable_ms(setup.first_byte_timeout.ms())
            ),
        );
    }
    if counts.unfinished > 0 {
        warn(
            "unfinished",
            format!(
                "{} were in flight when the run stopped. They are left out, and tend to be the slow ones. Set \
             workload.drain = true to count them.",
                some(counts.unfinished)
            ),
        );
    }
    let judged = counts.offered - counts.unfinished;
    if judged < ENOUGH_FOR_P99 {
        warn(
            "few_requests",
            format!(
                "Too few requests were counted for a p99: {judged}, where it takes {} to put ten beyond it. Raise \
             workload.requests, workload.duration or repeats.",
                grouped(ENOUGH_FOR_P99)
            ),
        );
    }
    warnings
}
