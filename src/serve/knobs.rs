//! The page's controls. Their values are turned into one point of bounded work, and are read back from a point.

use std::ops::RangeInclusive;

use serde::Serialize;
use ttft_sim::cluster::{ReasoningPolicy, Setup};
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Arrivals, Request};

use crate::error::Error;
use crate::scenario::{Edit, PoolKeys, Resolved, Scenario};
use crate::study::Trial;
use crate::units::significant;

/// A point has as many tasks as fit in `STEPS` steps of a rank, within the bounds of `TASKS`.
const STEPS: f64 = 2e7;
const TASKS: RangeInclusive<f64> = 200.0..=5000.0;
/// A run that follows a script keeps its own length, up to this many tasks.
const MOST_SCRIPTED: f64 = 10_000.0;
/// A point near its capacity is run again, at most this many times as long.
const MOST_LENGTHENING: f64 = 30.0;
const MOST_BACKGROUND: f64 = 100_000.0;
const FEWEST_BESIDE_OTHERS: f64 = 20.0;

/// The controls' values. A control that is not given keeps the scenario's value. Lengths are medians, in tokens.
#[derive(Debug, Default, Serialize)]
pub struct Knobs {
    rate: Option<f64>,
    concurrency: Option<f64>,
    prompt: Option<f64>,
    reasoning: Option<f64>,
    /// The percentage of the median prompt that is a shared prefix.
    cache: Option<f64>,
    replicas: Option<f64>,
    policy: Option<ReasoningPolicy>,
}

impl Knobs {
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let (knob, range) = match name {
            "rate" => (&mut self.rate, 0.01..=500.0),
            "concurrency" => (&mut self.concurrency, 1.0..=1024.0),
            "prompt" => (&mut self.prompt, 16.0..=131_072.0),
            "reasoning" => (&mut self.reasoning, 0.0..=8192.0),
            "cache" => (&mut self.cache, 0.0..=100.0),
            "replicas" => (&mut self.replicas, 1.0..=64.0),
            "policy" => {
                let policy = toml::Value::from(value).try_into();
                self.policy =
                    Some(policy.map_err(|_| Error::input("that is no policy", "use stream, hide or heartbeat"))?);
                return Ok(());
            }
            _ => return Err(Error::input("there is no such control", "use those of the page")),
        };
        let remedy = format!("use a number from {} to {}", range.start(), range.end());
        *knob = Some(
            value
                .parse()
                .ok()
                .filter(|value| range.contains(value))
                .ok_or_else(|| Error::input(format!("{name} is out of range"), remedy))?,
        );
        Ok(())
    }

    /// Reads the controls' values from a point. A trace has no `cache` control.
    pub fn of(point: &Resolved) -> Self {
        let (setup, lengths) = (&point.setup, Lengths::of(&point.setup));
        let clients =
            if let Arrivals::Closed { clients, .. } = setup.workload.arrivals { Some(clients.into()) } else { None };
        let class = setup.workload.contents.classes().first();
        let prefix = class
            .map(|class| class.prefix.map_or(0.0, |prefix| f64::from(prefix.tokens) * setup.workload.prompt_scale));
        Self {
            rate: setup.workload.rate().map(|rate| significant(rate, 3)),
            concurrency: clients,
            prompt: Some(lengths.prompt),
            reasoning: Some(lengths.reasoning),
            cache: prefix.map(|tokens| (100.0 * tokens / lengths.prompt).round().min(100.0)),
            replicas: Some(setup.primary().pool.most_replicas().into()),
            policy: Some(setup.reasoning),
        }
    }

    pub fn apply(&self, scenario: &Scenario) -> Result<Scenario, Error> {
        let turned = scenario.with(&self.changes(&scenario.sole()?.setup)?)?;
        let setup = turned.sole()?.setup;
        if beside_others(&setup) < FEWEST_BESIDE_OTHERS {
            return Err(Error::input("other tenants would send too many requests beside these few", "raise the rate"));
        }
        turned.with(&bounds(&setup))
    }

    fn changes(&self, setup: &Setup) -> Result<Vec<Edit>, Error> {
        let (workload, lengths) = (&setup.workload, Lengths::of(setup));
        let set = |edit: fn(f64) -> Edit, value: f64| edit(significant(value, 4));
        let load = match (&workload.arrivals, self.rate, self.concurrency) {
            (Arrivals::Trace(_), _, Some(_)) => {
                return Err(Error::input("a trace has no concurrency", "turn its rate"));
            }
            (Arrivals::Trace(replay), Some(rate), _) => {
                Some(set(Edit::Speedup, replay.speedup() * rate / replay.rate()))
            }
            (_, _, Some(clients)) => Some(Edit::Concurrency(clients.round() as u32)),
            (_, rate, None) => rate.map(|rate| set(Edit::Rate, rate)),
        };
        let reasoning = self.reasoning.map(|tokens| match lengths.reasoning {
            // The spread is an assumption, which the page states.
            0.0 if tokens > 0.0 => Edit::ReasoningTokens([tokens, 4.0 * tokens]),
            0.0 => Edit::NoReasoning,
            median => set(Edit::ReasoningScale, workload.reasoning_scale * tokens / median),
        });
        let has_prefix = workload.contents.classes().iter().any(|class| class.prefix.is_some());
        let cache = self.cache.filter(|&percent| has_prefix || percent > 0.0).map(|percent| {
            let tokens = (percent / 100.0 * lengths.prompt / workload.prompt_scale).round() as u32;
            if has_prefix { Edit::PrefixTokens(tokens) } else { Edit::WarmPrefix(tokens) }
        });
        let prompt = self.prompt.map(|tokens| set(Edit::PromptScale, workload.prompt_scale * tokens / lengths.prompt));
        let pool = &setup.primary().pool;
        let replicas = self.replicas.map(|replicas| pool.resized(replicas.round() as u32));
        let policy = self.policy.map(Edit::Reasoning);
        Ok([load, prompt, reasoning, cache, replicas, policy].into_iter().flatten().collect())
    }
}

/// A longer run of a trial that is near its capacity, where a short one would miss the spells of congestion.
pub fn lengthened(trial: &Trial) -> Result<Option<Scenario>, Error> {
    let setup = &trial.resolved.setup;
    let counted = setup.workload.requests.unwrap_or_default() as f64;
    let tasks = trial.tasks_needed().min(MOST_LENGTHENING * counted).min(beside_others(setup));
    let is_short = setup.is_stationary() && !trial.summary().is_overloaded() && tasks > 2.0 * counted;
    is_short.then(|| trial.scenario.with(&[Edit::Requests(significant(tasks, 2).round() as u64)])).transpose()
}

/// The number of the scenario's own tasks that arrive while other tenants send `MOST_BACKGROUND` requests.
fn beside_others(setup: &Setup) -> f64 {
    let rates = setup.providers.iter().flat_map(|provider| &provider.background).map(|others| others.rate);
    // `sum` would give -0 for no rates, so the rates are folded from 0.
    MOST_BACKGROUND * setup.workload.rate().unwrap_or(f64::INFINITY) / rates.fold(0.0, |sum, rate| sum + rate)
}

/// The edits that keep a point's work within bounds, and that measure an open loop in its steady state.
fn bounds(setup: &Setup) -> Vec<Edit> {
    let (workload, provider, rate) = (&setup.workload, setup.primary(), setup.workload.mean_rate());
    let turns = if workload.contents.has_conversations() { 10.0 } else { 1.0 };
    let affordable = STEPS / (Lengths::of(setup).steps * f64::from(provider.pool.scheduler.ranks));
    let tasks = (affordable.clamp(*TASKS.start(), *TASKS.end()) / turns).min(beside_others(setup));
    let own = workload.requests.map_or(rate.unwrap_or(f64::INFINITY) * workload.duration.secs(), |tasks| tasks as f64);
    let (tasks, repeats, warmup) = match &workload.arrivals {
        Arrivals::Trace(_) => (tasks, 1.0, Edit::Warmup(Nanos::ZERO)),
        Arrivals::Closed { clients, .. } if own <= 10.0 * f64::from(*clients) && setup.repeats > 1 => {
            let own = own.max((*clients).into());
            (own, (tasks / own).ceil().min(setup.repeats.into()), Edit::Warmup(Nanos::ZERO))
        }
        Arrivals::Closed { clients, .. } => (tasks.max(2.0 * f64::from(*clients)), 1.0, Edit::Warmup(Nanos::ZERO)),
        _ if setup.follows_script() => (own.clamp(1.0, MOST_SCRIPTED.min(4.0 * tasks)), 1.0, Edit::Warmup(Nanos::ZERO)),
        _ => (tasks, 1.0, Edit::SteadyState),
    };
    let length = match workload.curve {
        Some(_) => Edit::Duration(Nanos::from_secs(workload.duration.secs() * tasks / own.max(1.0))),
        None => Edit::Requests(significant(tasks, 2).round() as u64),
    };
    vec![length, Edit::Repeats(repeats as u32), warmup]
}

/// Typical lengths in a sample of the tasks' first requests. `prompt` and `reasoning` are medians.
struct Lengths {
    prompt: f64,
    reasoning: f64,
    /// The mean number of steps that a request would take if it ran alone.
    steps: f64,
}

impl Lengths {
    fn of(setup: &Setup) -> Self {
        const SAMPLE: u32 = 501;
        let sample: Vec<Request> = setup.openings().take(SAMPLE as usize).collect();
        let median = |tokens: fn(&Request) -> u32| {
            let mut lengths: Vec<u32> = sample.iter().map(tokens).collect();
            f64::from(*lengths.select_nth_unstable(sample.len() / 2).1)
        };
        let chunk = setup
            .primary()
            .entry()
            .scheduler
            .max_num_batched_tokens
            .min(setup.primary().entry().scheduler.long_prefill_token_threshold);
        let steps = sample.iter().map(|request| f64::from(request.reasoning + request.answer + request.prompt / chunk));
        Self {
            prompt: median(|request| request.prompt),
            reasoning: median(|request| request.reasoning),
            steps: steps.sum::<f64>() / f64::from(SAMPLE),
        }
    }
}
