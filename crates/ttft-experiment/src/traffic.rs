//! The mean task of a setup's traffic, from a sample. It sizes the measurements, and decides no figure itself.

use ttft_sim::cluster::Setup;
use ttft_sim::workload::Request;

const SAMPLE: usize = 2000;
/// The steps that the tasks of one measurement may take, if each ran alone. That bounds the time of very long tasks.
const MOST_STEPS: f64 = 3e7;
const MOST_IN_STEP: u32 = 16;

/// Lengths are those of the mean request, in tokens.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// The prompt, the part of it that no other request can share, and the part that is not cached.
    pub prompt: f64,
    pub own_prompt: f64,
    pub computed: f64,
    pub output: f64,
    /// The requests in a task, up to the first that is too long for the context.
    pub turns: f64,
    /// The steps that a task takes alone.
    pub steps: f64,
    /// The variance of a task's work over its squared mean, by prompts or by outputs, whichever varies more.
    pub variability: f64,
    /// The factor by which a sample must be larger because requests share their luck, as in a static batch.
    pub in_step: u64,
}

impl Traffic {
    pub fn of(setup: &Setup) -> Self {
        let provider = setup.primary();
        let (mut tasks, mut requests): (Vec<Vec<Request>>, usize) = (Vec::new(), 0);
        for turns in setup.tasks() {
            let mut turns: Vec<Request> = turns.collect();
            if let Some(last) = turns.iter().position(|turn| turn.prompt >= provider.context()) {
                turns.truncate(last + 1);
            }
            requests += turns.len();
            tasks.push(turns);
            if requests >= SAMPLE {
                break;
            }
        }
        let shared = |request: &Request| {
            request.prefix.last().map(|segment| segment.end).filter(|&end| end >= provider.min_cached).unwrap_or(0)
        };
        let by_task = |tokens: &dyn Fn(&Request) -> u32| -> Vec<f64> {
            tasks.iter().map(|turns| turns.iter().map(tokens).map(f64::from).sum()).collect()
        };
        let mean = |sums: &[f64]| sums.iter().sum::<f64>() / requests as f64;
        let prompts = by_task(&|request| request.prompt - shared(request).max(request.precomputed));
        let outputs = by_task(&|request| (request.reasoning + request.answer).min(provider.context()));
        let scheduler = &provider.entry().scheduler;
        let chunk = f64::from(scheduler.max_num_batched_tokens.min(scheduler.long_prefill_token_threshold));
        let turns = requests as f64 / tasks.len() as f64;
        Self {
            prompt: mean(&by_task(&|request| request.prompt)),
            own_prompt: mean(&by_task(&|request| request.prompt - shared(request))),
            computed: mean(&prompts),
            output: mean(&outputs),
            turns,
            steps: turns * (mean(&outputs) + mean(&prompts) / chunk),
            variability: variability(&prompts).max(variability(&outputs)),
            in_step: if scheduler.static_batching { scheduler.max_num_seqs.min(MOST_IN_STEP).into() } else { 1 },
        }
    }

    /// The `wanted` number of tasks, or fewer if each takes very many steps.
    pub fn affordable(&self, wanted: u64) -> u64 {
        wanted.min((MOST_STEPS / self.steps).ceil() as u64)
    }
}

fn variability(values: &[f64]) -> f64 {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    values.iter().map(|value| (value / mean - 1.0).powi(2)).sum::<f64>() / values.len() as f64
}
