//! Refuses a point whose keys are each within their limits, but which together would run for days.

use crate::error::Problem;
use crate::random::{Dice, Purpose};
use crate::sim::Setup;
use crate::time::Nanos;
use crate::workload::{Arrivals, MAX_REQUESTS, Ticket};

/// At some nanoseconds a step, these take an hour where no two share one.
const MOST_TOKENS: f64 = 1e12;
const SAMPLE: u32 = 32;

pub fn check(setup: &Setup) -> Result<(), Problem> {
    let (workload, provider, dice) = (&setup.workload, setup.primary(), Dice::new(setup.seed, 0));
    let (prompts, outputs) = (0..SAMPLE).fold((0.0, 0.0), |(prompts, outputs), task| {
        let request = workload.opening(dice, Ticket { task, turn: 0 });
        let [prompt, output] = [request.prompt, request.reasoning + request.answer]
            .map(|tokens| f64::from(tokens.min(provider.context())));
        (prompts + prompt / f64::from(SAMPLE), outputs + output / f64::from(SAMPLE))
    });
    let rules = &provider.entry().rules;
    let steps = outputs + prompts / f64::from(rules.token_budget.min(rules.chunk_cap));
    let tasks = match (&workload.arrivals, workload.requests) {
        (Arrivals::Trace(replay), _) => replay.rows().len() as f64,
        (_, Some(tasks)) => tasks as f64,
        // As many as could be served if no step took longer than the shortest, and each replica served one at a time.
        (Arrivals::Closed { clients, think_time }, None) => {
            let thinking =
                (0..SAMPLE).map(|draw| think_time.draw(dice, Purpose::Think, draw.into()) as f64).sum::<f64>()
                    / f64::from(SAMPLE);
            let step = provider.pool.cost.prefill(0..1, 1).max(Nanos(1));
            f64::from((*clients).min(provider.pool.replicas)) * workload.duration.0 as f64
                / (thinking + steps * step.0 as f64)
        }
        _ => workload.mean_rate().unwrap_or(0.0) * workload.duration.secs(),
    };
    let key = if workload.requests.is_some() { "workload.requests" } else { "workload.duration" };
    match tasks * f64::from(setup.repeats) {
        tasks if tasks > 10.0 * MAX_REQUESTS as f64 => {
            Err(Problem::new(key, "one point would have more than 100 million requests", "make it smaller"))
        }
        tasks if tasks * steps > MOST_TOKENS => Err(Problem::new(
            "workload",
            "one point would generate more than a million million tokens",
            "use fewer requests, or shorter ones",
        )),
        _ => Ok(()),
    }
}
