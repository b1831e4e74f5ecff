//! What a fleet could serve of a point's traffic, measured by saturating one replica with it.

use crate::cost::{StepCost, Timing};
use crate::metrics::{Gaps, Summary};
use crate::random::Dice;
use crate::sim::{ReasoningPolicy, Setup, simulate};
use crate::time::Nanos;
use crate::workload::{Arrivals, Contents, Distribution, Request, Workload};

/// A replica's batch is taken to be no larger.
const LARGEST_BATCH: f64 = 50_000.0;

/// Equal for points whose replicas have the same capacity.
pub fn identity(setup: &Setup) -> String {
    format!("{:?}", (setup.seed, share(setup), setup.max_tokens, &setup.rules, &setup.cost, setup.front_end))
}

/// The requests that one replica gets. A router scatters a trace's, and with them their cache hits.
fn share(setup: &Setup) -> Contents {
    let mut contents = setup.workload.contents.clone();
    if let Contents::Trace { trace, stride, .. } = &mut contents
        && trace.rows.iter().any(|row| !row.request.prefix.is_empty())
    {
        *stride = setup.replicas.into();
    }
    contents
}

/// The offered load over the fleet's capacity; NaN where there is no rate to speak of.
pub fn utilization(setup: &Setup, summary: &Summary, seconds_per_request: f64) -> f64 {
    let rate = match &setup.workload.arrivals {
        Arrivals::Poisson { rate } | Arrivals::Constant { rate } => *rate,
        Arrivals::Trace(replay) => replay.rate(),
        Arrivals::Closed { .. } => {
            let ended = summary.requests.offered - summary.requests.unfinished;
            summary.throughput.requests_per_s * ended as f64 / summary.requests.completed as f64
        }
    };
    rate * seconds_per_request / f64::from(setup.replicas)
}

/// The time between completions on a replica whose queue never empties.
pub fn seconds_per_request(setup: &Setup) -> f64 {
    let mean = MeanRequest::of(setup);
    let batch = mean.batch(setup);
    if let (StepCost::Timing(timing), true) = (&setup.cost, batch > LARGEST_BATCH) {
        return mean.seconds(timing, batch) / f64::from(setup.rules.ranks);
    }
    let batch = batch.min(LARGEST_BATCH) as u64;
    // Requests of equal length finish in waves, so a span is whole batches. Six spans are
    // measured: enough for a whole trace, and fewer requests where each takes very many steps.
    let enough = match &setup.workload.contents {
        Contents::Trace { rows, .. } => (rows / 6).clamp(500, 20_000),
        Contents::Drawn { .. } => 500,
    };
    let steps = mean.output + mean.own_prompt / f64::from(setup.rules.token_budget.min(setup.rules.chunk_cap));
    let span = enough.min(1 + (5e5 / steps) as u64).next_multiple_of(batch);
    let clients = batch + batch / 2 + 8 * u64::from(setup.rules.ranks);

    // Each request after the clients' first is sent as another one completes.
    let mut sums = [0.0; 5];
    let mut gaps = Gaps::new(Nanos::NEVER);
    let run = simulate(&saturated(setup, clients, clients + 10 * span), 0, false, &mut gaps, |record| {
        if let Some(completion) = record.id.checked_sub(clients) {
            sums[(completion / (2 * span)) as usize] += record.arrival.secs();
        }
    });
    // The first two spans fill the batch. The next two and the last two are six spans apart.
    run.map_or(f64::NAN, |_| (sums[4] - sums[1]) / (2 * span) as f64 / (6 * span) as f64)
}

fn saturated(setup: &Setup, clients: u64, requests: u64) -> Setup {
    let mut setup = setup.clone();
    setup.workload = Workload {
        arrivals: Arrivals::Closed { clients: clients as u32, think_time: Distribution::Fixed(0) },
        contents: share(&setup),
        requests: Some(requests),
        duration: Nanos::NEVER,
        drain: true,
        ..setup.workload
    };
    setup.rules.by_priority = false;
    Setup {
        round_trip: Distribution::Fixed(0),
        first_byte_timeout: Nanos::NEVER,
        reasoning: ReasoningPolicy::Stream,
        replicas: 1,
        ..setup
    }
}

/// Mean lengths in tokens.
struct MeanRequest {
    /// The part of the prompt that no other request can share.
    own_prompt: f64,
    output: f64,
}

impl MeanRequest {
    fn of(setup: &Setup) -> Self {
        const SAMPLE: u32 = 2000;
        let sample: Vec<Request> =
            (0..SAMPLE).map(|id| setup.workload.contents.request(Dice::new(setup.seed, 0), id.into())).collect();
        let mean = |tokens: &dyn Fn(&Request) -> u32| {
            sample.iter().map(tokens).map(f64::from).sum::<f64>() / f64::from(SAMPLE)
        };
        let shared = |request: &Request| {
            request.prefix.last().filter(|_| setup.rules.prefix_caching).map_or(0, |piece| piece.end)
        };
        Self {
            own_prompt: mean(&|request| request.prompt - shared(request)),
            output: mean(&|request| (request.reasoning + request.answer).min(setup.rules.context)),
        }
    }

    /// About how many requests a full replica runs at once. It only sizes the measurement.
    fn batch(&self, setup: &Setup) -> f64 {
        let rules = &setup.rules;
        let by_memory = rules.kv_blocks as f64 * f64::from(rules.block_size) / (self.own_prompt + self.output / 2.0);
        let by_budget = f64::from(rules.token_budget) * self.output / (self.own_prompt + self.output - 1.0).max(1.0);
        by_memory.min(by_budget).min(rules.max_num_seqs.into()).ceil() * f64::from(rules.ranks)
    }

    /// A rank's time for it, in batches too large to simulate.
    fn seconds(&self, timing: &Timing, batch: f64) -> f64 {
        timing.step.secs() * self.output / batch
            + timing.per_prefill_token.secs() * self.own_prompt
            + timing.per_decode_token.secs() * (self.output - 1.0)
    }
}
