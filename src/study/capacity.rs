//! What a fleet could serve of a point's traffic, measured by saturating one replica with it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use crate::cost::{StepCost, Timing};
use crate::metrics::{Gaps, Summary};
use crate::random::Dice;
use crate::sim::{Client, Gateway, Gauges, Limits, Loading, Network, Provider, ReasoningPolicy, Setup, simulate};
use crate::time::Nanos;
use crate::workload::{Arrivals, Contents, Distribution, Request, Ticket, Workload};

/// A replica's batch is taken to be no larger.
const LARGEST_BATCH: f64 = 50_000.0;

/// Remembers what it has measured, for all threads.
#[derive(Default)]
pub struct Capacities(Mutex<HashMap<String, Arc<OnceLock<f64>>>>);

/// Shares of one provider's capacity.
#[derive(Clone, Copy, Debug, Default)]
pub struct Utilization {
    /// If it got each of our requests once; NaN where there is no rate to speak of.
    pub ours: f64,
    pub others: f64,
}

impl Capacities {
    /// Of a run that has been made.
    pub fn utilization(&self, setup: &Setup, provider: &Provider, summary: &Summary) -> Utilization {
        let rate = setup.workload.rate().unwrap_or_else(|| {
            summary.throughput.requests_per_s * summary.tasks.ended.saturating_sub(summary.requests.rejected) as f64
                / summary.requests.completed as f64
        });
        // A history's hits depend on the pauses, the router and the load itself, so they are taken
        // from the run. Misses are rounded to a twentieth, so that like runs share a measurement.
        let missed = 1.0 - summary.tokens.cached as f64 / summary.tokens.prompt.max(1) as f64;
        let cached_share = 1.0 - ((20.0 * missed.ln()).round() / 20.0).exp();
        self.at(setup, provider, rate, setup.workload.contents.has_conversations().then_some(cached_share))
    }

    /// Of a run that is yet to be made, unless that depends on how it goes.
    pub fn foresee(&self, setup: &Setup) -> Option<Utilization> {
        let rate = setup.workload.rate().filter(|_| !setup.workload.contents.has_conversations())?;
        Some(self.at(setup, setup.primary(), rate, None))
    }

    fn at(&self, setup: &Setup, provider: &Provider, rate: f64, cached_share: Option<f64>) -> Utilization {
        let share = |rate: f64, load: Load| rate * self.seconds_per_task(&load) / f64::from(provider.replicas);
        let ours = Load::new(
            setup,
            provider,
            Workload { cached_share, ..of_one_replica(setup, provider) },
            setup.client.max_tokens,
        );
        let others = provider.background.as_ref().map(|background| {
            let contents = Contents::Drawn(vec![background.class.clone()]);
            share(background.rate, Load::new(setup, provider, Workload { contents, ..Workload::default() }, None))
        });
        Utilization { ours: share(rate, ours), others: others.unwrap_or(0.0) }
    }

    fn seconds_per_task(&self, load: &Load) -> f64 {
        let known = Arc::clone(self.0.lock().expect("no thread panics with it").entry(load.identity()).or_default());
        *known.get_or_init(|| load.seconds_per_task())
    }
}

impl Utilization {
    /// With this share of our requests.
    pub fn with(self, share: f64) -> f64 {
        share * self.ours + self.others
    }
}

/// One replica with one kind of traffic, and nothing in the way.
struct Load {
    setup: Setup,
}

fn of_one_replica(setup: &Setup, provider: &Provider) -> Workload {
    let mut workload = setup.workload.clone();
    match &mut workload.contents {
        // A router scatters a trace's requests, and with them their cache hits.
        Contents::Trace { trace, stride, .. } if trace.has_prefixes => *stride = provider.replicas.into(),
        Contents::Trace { .. } => {}
        Contents::Drawn(classes) => {
            classes
                .iter_mut()
                .flat_map(|class| &mut class.conversation)
                .for_each(|turns| turns.pause = Distribution::Fixed(0));
        }
    }
    workload
}

impl Load {
    fn new(setup: &Setup, provider: &Provider, workload: Workload, max_tokens: Option<u32>) -> Self {
        let mut provider = Provider {
            network: Network::default(),
            limits: Limits::default(),
            replicas: 1,
            loading: Loading::default(),
            background: None,
            incident: None,
            ..provider.clone()
        };
        provider.rules.by_priority = false;
        let alone = Setup {
            workload: Workload { duration: Nanos::NEVER, drain: true, sustain: false, ..workload },
            reasoning: ReasoningPolicy::Stream,
            client: Client { max_tokens, ..Client::default() },
            gateway: Gateway::default(),
            providers: vec![provider],
            ..*setup
        };
        Self { setup: alone }
    }

    /// Equal for loads that take a replica the same time.
    fn identity(&self) -> String {
        let (Setup { seed, workload, client, .. }, Provider { rules, cost, front_end, min_cached, .. }) =
            (&self.setup, self.setup.primary());
        let traffic = (
            seed,
            &workload.contents,
            workload.budget,
            workload.prompt_scale,
            workload.reasoning_scale,
            workload.cached_share,
            client.max_tokens,
        );
        format!("{:?}", (traffic, rules, cost, front_end, min_cached))
    }

    /// The time between the ends of tasks on a replica whose queue never empties.
    fn seconds_per_task(&self) -> f64 {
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
        let run = simulate(&setup, 0, false, &mut Gaps::new(Nanos::NEVER), &mut Gauges::none(), &mut |record| {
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
