//! `[workload]`.

use std::sync::Arc;

use super::{Fault, Files, Notes};
use crate::error::Problem;
use crate::metrics::Warning;
use crate::scenario::schema::{self, Spacing};
use crate::scenario::values::{Positive, Whole};
use crate::time::Nanos;
use crate::workload::trace::Trace;
use crate::workload::{Arrivals, Contents, MAX_REQUESTS, Prefix, Workload};

/// The most prefixes that are cached at the start, over all ranks.
const MAX_WARM: u64 = 10_000_000;

pub fn resolve(
    spec: &schema::Workload,
    repeats: u32,
    ranks: u64,
    files: &mut Files,
    notes: &mut Notes,
) -> Result<Workload, Fault> {
    let trace = spec.trace.as_ref().map(|path| files.trace(path)).transpose()?;
    let arrivals = arrivals(spec, trace.clone(), notes)?;
    let contents = match trace {
        Some(trace) => from_trace(spec, trace, notes),
        None => drawn(spec, ranks, notes)?,
    };
    let duration = spec.duration.map_or(Nanos::NEVER, |duration| duration.0);
    let expected = match (&arrivals, spec.requests, spec.duration) {
        (Arrivals::Trace { trace, .. }, requests, _) => {
            (trace.rows.len() as u64).min(requests.map_or(u64::MAX, |most| most.0)) as f64
        }
        (_, Some(requests), _) => requests.0 as f64,
        (Arrivals::Poisson { rate } | Arrivals::Constant { rate }, _, Some(_)) => rate * duration.secs(),
        (Arrivals::Closed { .. }, _, Some(_)) => 0.0,
        (_, None, None) => {
            return Err(Problem::new(
                "workload",
                "it does not say when to stop",
                "add requests = 5000, or duration = \"10m\"",
            )
            .into());
        }
    };
    if expected * f64::from(repeats) > MAX_REQUESTS as f64 {
        let key = if spec.duration.is_some() { "workload.duration" } else { "repeats" };
        return Err(Problem::new(key, "one point would have more than 100 million requests", "make it smaller").into());
    }
    let warmup = notes.or("workload.warmup", spec.warmup, Nanos::ZERO);
    if warmup >= duration {
        return Err(Problem::new(
            "workload.warmup",
            "it leaves no request to count",
            "make it shorter than workload.duration",
        )
        .into());
    }
    Ok(Workload {
        arrivals,
        contents,
        requests: spec.requests.map_or(u64::MAX, |requests| requests.0),
        duration,
        drain: notes.or_if(
            spec.duration.is_some(),
            "workload.drain",
            "there is no workload.duration",
            spec.drain,
            true,
        ),
        warmup,
    })
}

fn arrivals(spec: &schema::Workload, trace: Option<Arc<Trace>>, notes: &mut Notes) -> Result<Arrivals, Problem> {
    let spacing = notes.or_if(
        spec.rate.is_some(),
        "workload.arrivals",
        "there is no workload.rate",
        spec.arrivals,
        Spacing::Poisson,
    );
    let speedup =
        notes.or_if(trace.is_some(), "workload.speedup", "there is no workload.trace", spec.speedup, Positive(1.0)).0;
    notes.unused_unless(spec.concurrency.is_some(), "workload.think_time", "there is no workload.concurrency");
    match (spec.rate, spec.concurrency, trace) {
        (Some(Positive(rate)), ..) if spacing == Spacing::Poisson => Ok(Arrivals::Poisson { rate }),
        (Some(Positive(rate)), ..) => Ok(Arrivals::Constant { rate }),
        (_, Some(clients), _) => {
            let think_time = notes.or_zero("workload.think_time", spec.think_time.clone().map(|time| time.0));
            Ok(Arrivals::Closed { clients: clients.u32(), think_time })
        }
        (.., Some(trace)) => Ok(Arrivals::Trace { trace, speedup }),
        _ => Err(Problem::new(
            "workload",
            "it does not say when requests come",
            "add rate (requests a second), concurrency or trace to [workload]",
        )),
    }
}

fn drawn(spec: &schema::Workload, ranks: u64, notes: &mut Notes) -> Result<Contents, Problem> {
    let missing = |name: &str| {
        Problem::new(
            format!("workload.{name}"),
            "it is missing",
            format!("add a length to [workload], such as {name} = 500"),
        )
    };
    let prefix = spec.prefix.as_ref().map(|prefix| Prefix {
        tokens: prefix.tokens.u32(),
        groups: notes.or("workload.prefix.groups", prefix.groups, Whole(1)).u32(),
        warm: notes.or("workload.prefix.warm", prefix.warm, false),
    });
    if prefix.is_some_and(|prefix| prefix.warm && u64::from(prefix.groups) * ranks > MAX_WARM) {
        return Err(Problem::new(
            "workload.prefix.groups",
            "too many to cache at the start",
            format!("keep groups × replicas × dp to {MAX_WARM}"),
        ));
    }
    Ok(Contents::Drawn {
        prompt: spec.prompt_tokens.clone().ok_or_else(|| missing("prompt_tokens"))?.0,
        reasoning: notes.or_zero("workload.reasoning_tokens", spec.reasoning_tokens.clone().map(|tokens| tokens.0)),
        answer: spec.answer_tokens.clone().ok_or_else(|| missing("answer_tokens"))?.0,
        prefix,
    })
}

fn from_trace(spec: &schema::Workload, trace: Arc<Trace>, notes: &mut Notes) -> Contents {
    for key in ["workload.prompt_tokens", "workload.answer_tokens", "workload.prefix"] {
        notes.unused_unless(false, key, "the trace gives that");
    }
    notes.unused_unless(!trace.has_reasoning, "workload.reasoning_tokens", "the trace has reasoning tokens of its own");
    if trace.skipped > 0 {
        let message = format!(
            "{} rows of the trace were skipped: they have no prompt or no output tokens, as failed requests do in logs. \
             Check the file if that is more than you expect.",
            trace.skipped
        );
        notes.warnings.push(Warning::new("skipped_rows", message));
    }
    let reasoning =
        spec.reasoning_tokens.clone().map(|tokens| tokens.0).filter(|tokens| !trace.has_reasoning && !tokens.is_zero());
    Contents::Trace { trace, reasoning }
}
