//! What a fleet could serve of a point's traffic, measured by saturating one replica with it.

use crate::cost::{StepCost, Timing};
use crate::metrics::{Gaps, Summary};
use crate::random::Dice;
use crate::sim::{Client, Gateway, Limits, Loading, Network, Provider, ReasoningPolicy, Setup, simulate};
use crate::time::Nanos;
use crate::workload::{Arrivals, Contents, Distribution, Request, Ticket, Workload};

/// A replica's batch is taken to be no larger.
const LARGEST_BATCH: f64 = 50_000.0;

/// One kind of traffic on the first provider.
pub struct Load {
    /// Tasks a second for each replica; NaN where there is no rate to speak of.
    pub rate: f64,
    /// One replica with that traffic, and nothing in the way.
    setup: Setup,
}

/// Ours, and other tenants' if there is any.
pub fn loads(setup: &Setup, summary: &Summary) -> Vec<Load> {
    let rate = match &setup.workload.arrivals {
        Arrivals::Poisson { rate } | Arrivals::Constant { rate } => *rate,
        Arrivals::Trace(replay) => replay.rate(),
        Arrivals::Closed { .. } => {
            summary.throughput.requests_per_s * summary.tasks.ended as f64 / summary.requests.completed as f64
        }
    };
    let others = setup.primary().background.iter().map(|background| {
        let contents = Contents::Drawn(vec![background.class.clone()]);
        Load::new(setup, background.rate, Workload { contents, budget: u32::MAX, ..setup.workload.clone() })
    });
    std::iter::once(Load::new(setup, rate, share(setup, summary))).chain(others).collect()
}

/// The requests that one replica gets.
fn share(setup: &Setup, summary: &Summary) -> Workload {
    let mut workload = setup.workload.clone();
    match &mut workload.contents {
        // A router scatters a trace's requests, and with them their cache hits.
        Contents::Trace { trace, stride, .. } if trace.has_prefixes => *stride = setup.primary().replicas.into(),
        Contents::Trace { .. } => {}
        Contents::Drawn(classes) => {
            classes
                .iter_mut()
                .flat_map(|class| &mut class.conversation)
                .for_each(|turns| turns.pause = Distribution::Fixed(0));
        }
    }
    // A history's hits depend on the pauses, the router and the load itself, so they are taken from the run.
    let cached_share = summary.tokens.cached as f64 / summary.tokens.prompt.max(1) as f64;
    Workload { cached_share: workload.contents.has_conversations().then_some(cached_share), ..workload }
}

impl Load {
    fn new(setup: &Setup, rate: f64, workload: Workload) -> Self {
        let mut provider = Provider {
            network: Network::default(),
            limits: Limits::default(),
            replicas: 1,
            loading: Loading::default(),
            background: None,
            incident: None,
            ..setup.primary().clone()
        };
        provider.rules.by_priority = false;
        let alone = Setup {
            workload: Workload { duration: Nanos::NEVER, drain: true, ..workload },
            reasoning: ReasoningPolicy::Stream,
            client: Client { max_tokens: setup.client.max_tokens, ..Client::default() },
            gateway: Gateway::default(),
            providers: vec![provider],
            ..*setup
        };
        Self { rate: rate / f64::from(setup.primary().replicas), setup: alone }
    }

    /// Equal for loads that take a replica the same time.
    pub fn identity(&self) -> String {
        let (Setup { seed, workload, client, .. }, Provider { rules, cost, front_end, min_cached, .. }) =
            (&self.setup, self.setup.primary());
        let traffic = (seed, &workload.contents, workload.budget, workload.cached_share, client.max_tokens);
        format!("{:?}", (traffic, rules, cost, front_end, min_cached))
    }

    /// The time between the ends of tasks on a replica whose queue never empties.
    pub fn seconds_per_task(&self) -> f64 {
        let (mut setup, Provider { rules, cost, .. }) = (self.setup.clone(), self.setup.primary());
        let mean = MeanRequest::of(&setup);
        let batch = mean.batch(&setup);
        if let (StepCost::Timing(timing), true) = (cost, batch > LARGEST_BATCH) {
            return mean.turns * mean.seconds(timing, batch) / f64::from(rules.ranks);
        }
        let batch = batch.min(LARGEST_BATCH) as u64;
        // Requests of equal length finish in waves, so a span is whole batches. Six spans are
        // measured: enough for a whole trace, and fewer tasks where each takes very many steps.
        let enough = match &setup.workload.contents {
            Contents::Trace { rows, .. } => (rows / 6).clamp(500, 20_000),
            Contents::Drawn(_) => 500,
        };
        let steps = mean.turns * (mean.output + mean.computed / f64::from(rules.token_budget.min(rules.chunk_cap)));
        let span = enough.min(1 + (5e5 / steps) as u64).next_multiple_of(batch);
        let clients = batch + batch / 2 + 8 * u64::from(rules.ranks);
        setup.workload.arrivals = Arrivals::Closed { clients: clients as u32, think_time: Distribution::Fixed(0) };
        setup.workload.requests = Some(clients + 10 * span);

        // Each task after the clients' first begins as another one ends.
        let mut sums = [0.0; 5];
        let run = simulate(&setup, 0, false, &mut Gaps::new(Nanos::NEVER), &mut |record| {
            if let Some(ending) = u64::from(record.task).checked_sub(clients).filter(|_| record.turn == 0) {
                sums[(ending / (2 * span)) as usize] += record.arrival.secs();
            }
        });
        // The first two spans fill the batch. The next two and the last two are six spans apart.
        run.map_or(f64::NAN, |_| (sums[4] - sums[1]) / (2 * span) as f64 / (6 * span) as f64)
    }
}

/// Mean lengths in tokens, and the requests of a task.
struct MeanRequest {
    /// The part of the prompt that no other request can share, and the part that is not cached.
    own_prompt: f64,
    computed: f64,
    output: f64,
    turns: f64,
}

impl MeanRequest {
    fn of(setup: &Setup) -> Self {
        const SAMPLE: usize = 2000;
        let (workload, provider, dice) = (&setup.workload, setup.primary(), Dice::new(setup.seed, 0));
        let (mut sample, mut tasks) = (Vec::new(), 0);
        while sample.len() < SAMPLE {
            let ticket = Ticket { task: tasks, turn: 0 };
            let next = |(ticket, last): &(Ticket, Request)| {
                let follow_up = workload.follow_up(dice, ticket.next_turn(), last, (last.reasoning, last.answer));
                follow_up.map(|(_, request)| (ticket.next_turn(), request))
            };
            sample.extend(
                std::iter::successors(Some((ticket, workload.opening(dice, ticket))), next).map(|(_, request)| request),
            );
            tasks += 1;
        }
        let mean = |tokens: &dyn Fn(&Request) -> u32| {
            sample.iter().map(tokens).map(f64::from).sum::<f64>() / sample.len() as f64
        };
        let shared = |request: &Request| {
            request.prefix.last().map(|piece| piece.end).filter(|&end| end >= provider.min_cached).unwrap_or(0)
        };
        Self {
            own_prompt: mean(&|request| request.prompt - shared(request)),
            computed: mean(&|request| request.prompt - shared(request).max(request.precomputed)),
            output: mean(&|request| (request.reasoning + request.answer).min(provider.rules.context)),
            turns: sample.len() as f64 / f64::from(tasks),
        }
    }

    /// About how many requests a full replica runs at once. It only sizes the measurement.
    fn batch(&self, setup: &Setup) -> f64 {
        let rules = &setup.primary().rules;
        let by_memory = rules.kv_blocks as f64 * f64::from(rules.block_size) / (self.own_prompt + self.output / 2.0);
        let by_budget = f64::from(rules.token_budget) * self.output / (self.computed + self.output - 1.0).max(1.0);
        by_memory.min(by_budget).min(rules.max_num_seqs.into()).ceil() * f64::from(rules.ranks)
    }

    /// A rank's time for it, in batches too large to simulate.
    fn seconds(&self, timing: &Timing, batch: f64) -> f64 {
        timing.step.secs() * self.output / batch
            + timing.per_prefill_token.secs() * self.computed
            + timing.per_decode_token.secs() * (self.output - 1.0)
    }
}
