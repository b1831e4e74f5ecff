//! Refuses a point whose keys are each within their limits, but which together would run for days.

use ttft_sim::cluster::Setup;
use ttft_sim::rng::{Purpose, Seed};
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Arrivals, MAX_REQUESTS, Request};

use ttft_text::error::Problem;

/// At some nanoseconds a step, these take an hour where no two share one.
const MOST_TOKENS: f64 = 1e12;
const SAMPLE: u32 = 32;
/// The most requests of one task. Only sub-agents can make so many.
const LARGEST_TASK: usize = 20_000;

pub fn check(setup: &Setup, repeats: u32) -> Result<(), Problem> {
    let (workload, provider, seed) = (&setup.workload, setup.primary(), Seed::new(setup.seed, 0));
    let scheduler = &provider.entry().scheduler;
    let mut sample: Vec<Request> = Vec::new();
    for task in setup.tasks().take(SAMPLE as usize) {
        let before = sample.len();
        sample.extend(task.take(LARGEST_TASK + 1));
        if sample.len() - before > LARGEST_TASK {
            let remedy = "give it fewer turns, or fewer sub-agents";
            return Err(Problem::new("workload", "one conversation would have more than 20,000 requests", remedy));
        }
    }
    let total = |tokens: fn(&Request) -> u32| {
        sample.iter().map(|request| f64::from(tokens(request).min(provider.context()))).sum::<f64>()
    };
    // These two are of the mean task.
    let turns = sample.len() as f64 / f64::from(SAMPLE);
    let chunk = f64::from(scheduler.max_num_batched_tokens.min(scheduler.long_prefill_token_threshold));
    let steps = (total(|request| request.reasoning + request.answer) + total(|request| request.prompt) / chunk)
        / f64::from(SAMPLE);
    let tasks = match (&workload.arrivals, workload.requests) {
        (Arrivals::Trace(replay), _) => replay.rows().len() as f64,
        (_, Some(tasks)) => tasks as f64,
        (Arrivals::Closed { clients, think_time }, None) => {
            let thinking =
                (0..SAMPLE).map(|draw| think_time.draw(seed, Purpose::Think, draw.into()) as f64).sum::<f64>()
                    / f64::from(SAMPLE);
            // As many as the clients could send, if their requests ran in full batches of the shortest steps.
            let seats = f64::from(provider.pool.replicas)
                * f64::from(provider.pool.scheduler.ranks)
                * f64::from(provider.pool.scheduler.max_num_seqs);
            let step = provider.pool.cost.prefill(0..1, 1, 1).max(Nanos(1));
            f64::from(*clients).min(seats) * workload.duration.0 as f64 / (thinking + steps * step.0 as f64)
        }
        _ => workload.mean_rate().unwrap_or(0.0) * workload.duration.secs(),
    };
    let key = if workload.requests.is_some() { "workload.requests" } else { "workload.duration" };
    // Steps grow with their batch, so the estimate for a closed loop is too high.
    let is_estimate = workload.requests.is_none() && workload.rate().is_none();
    match tasks * f64::from(repeats) {
        tasks if tasks * turns > MAX_REQUESTS as f64 * if is_estimate { 10.0 } else { 1.05 } => {
            Err(Problem::new(key, "one point would have more than 100 million requests", "lower this value"))
        }
        tasks if tasks * steps > MOST_TOKENS => Err(Problem::new(
            "workload",
            "one point would generate more than a million million tokens",
            "use fewer requests, or shorter ones",
        )),
        _ => Ok(()),
    }
}
