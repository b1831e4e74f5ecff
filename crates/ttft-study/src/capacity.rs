//! What a fleet could serve of a point's traffic, measured by saturating one replica of each pool with it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use ttft_sim::cluster::{
    Client, FrontEnd, Gateway, Gauges, Limits, Loading, Network, Pool, Provider, ReasoningPolicy, Routing, Setup,
    simulate,
};
use ttft_sim::cost::{StepCost, Timing};
use ttft_sim::engine::{MaxTokens, Role, SchedulerConfig, UNLIMITED, UNLIMITED_BLOCKS};
use ttft_sim::record::Gaps;
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Arrivals, Class, Contents, Distribution, Request, Workload};

use ttft_experiment::metrics::Summary;

/// The largest batch that is simulated to measure a replica's capacity.
const LARGEST_BATCH: f64 = 50_000.0;

/// A cache of measured capacities, which all threads share.
#[derive(Default)]
pub struct Capacities(Mutex<HashMap<String, Arc<OnceLock<f64>>>>);

/// The load on each of a provider's pools, as a share of the pool's capacity.
#[derive(Clone, Copy, Debug, Default)]
pub struct Utilization {
    /// The load from the scenario's own requests, if the provider got each once. It is NaN if they have no rate.
    ours: [f64; 2],
    others: [f64; 2],
    /// The number of replicas that each pool's load is spread over.
    pub replicas: [f64; 2],
}

impl Capacities {
    /// A provider's utilization in a finished run.
    pub fn utilization(&self, setup: &Setup, provider: &Provider, summary: &Summary) -> Utilization {
        let rate = setup.workload.mean_rate().unwrap_or_else(|| {
            summary.throughput.requests_per_s * summary.tasks.ended.saturating_sub(summary.requests.rejected) as f64
                / summary.requests.completed as f64
        });
        // A conversation's cache hits depend on the pauses, the router and the load itself, so they are taken from the
        // run. The miss rate is rounded in steps of about 5%, so that similar runs share a measurement.
        let missed = 1.0 - summary.tokens.cached as f64 / summary.tokens.prompt.max(1) as f64;
        let cached_share = 1.0 - ((20.0 * missed.ln()).round() / 20.0).exp();
        match setup.workload.contents.has_conversations() {
            true => self.at(setup, provider, rate * share_sent(setup, summary), Some(cached_share)),
            false => self.at(setup, provider, rate, None),
        }
    }

    /// The first provider's utilization, before a run. Returns `None` if the traffic has no rate, or if it has
    /// conversations, whose cache hits depend on how the run goes.
    pub fn foresee(&self, setup: &Setup) -> Option<Utilization> {
        let rate = setup.workload.mean_rate().filter(|_| !setup.workload.contents.has_conversations())?;
        Some(self.at(setup, setup.primary(), rate, None))
    }

    fn at(&self, setup: &Setup, provider: &Provider, rate: f64, cached_share: Option<f64>) -> Utilization {
        let mut utilization = Utilization::default();
        for at in 0..provider.pools().count() {
            let replicas = useful_replicas(setup, provider, at);
            let share = |rate: f64, workload, max_tokens| {
                rate * self.seconds_per_task(&Load::new(setup, provider, at, workload, max_tokens)) / replicas
            };
            utilization.replicas[at] = replicas;
            let ours = Workload { cached_share, ..of_one_replica(setup, provider.entry()) };
            utilization.ours[at] = share(rate, ours, setup.client.max_tokens);
            if let Some(background) = &provider.background {
                let contents = Contents::Drawn(vec![background.class.clone()]);
                utilization.others[at] = share(
                    background.rate,
                    Workload { contents, ..Workload::default() },
                    background.max_tokens(setup.client.max_tokens),
                );
            }
        }
        utilization
    }

    fn seconds_per_task(&self, load: &Load) -> f64 {
        let known = Arc::clone(self.0.lock().expect("no thread panics with it").entry(load.identity()).or_default());
        *known.get_or_init(|| load.seconds_per_task())
    }
}

impl Utilization {
    /// Each pool's utilization, if the provider gets this share of the scenario's requests.
    pub fn of_pools(self, share: f64) -> [f64; 2] {
        [0, 1].map(|pool| share * self.ours[pool] + self.others[pool])
    }

    /// The busiest pool's utilization, if the provider gets this share of the scenario's requests.
    pub fn with(self, share: f64) -> f64 {
        self.of_pools(share)[self.busiest()]
    }

    pub fn busiest(self) -> usize {
        let [decode, prefill] = self.of_pools(1.0);
        usize::from(prefill > decode)
    }
}

/// The share of the conversations' turns that were sent. A conversation ends at a turn that fails, and its later turns are
/// no load. The measurement of capacity already leaves out the turns after one that is too long.
fn share_sent(setup: &Setup, summary: &Summary) -> f64 {
    const SAMPLE: u64 = 2000;
    let (counts, tasks) = (&summary.requests, (summary.tasks.ended / u64::from(setup.repeats)).min(SAMPLE));
    if counts.lost() == 0 || counts.unfinished > 0 || tasks == 0 {
        return 1.0;
    }
    let context = setup.primary().context();
    let turns = setup.tasks().take(tasks as usize).map(|turns| {
        let fits: Vec<bool> = turns.map(|turn| turn.prompt < context).collect();
        fits.iter().position(|fits| !fits).map_or(fits.len(), |last| last + 1)
    });
    let planned = turns.sum::<usize>() as f64 / tasks as f64;
    (counts.offered as f64 / summary.tasks.ended as f64 / planned).min(1.0)
}

/// The setup that measures a capacity: one replica, one kind of traffic, and no other bottleneck.
struct Load {
    setup: Setup,
    pool: usize,
}

/// The number of a pool's replicas that still work at the run's end and that the router sends requests to.
/// If none works, requests are refused and no backlog grows, so the whole pool is counted.
fn useful_replicas(setup: &Setup, provider: &Provider, at: usize) -> f64 {
    let (pool, classes) =
        (provider.pools().nth(at).expect("the provider has that pool"), setup.workload.contents.classes());
    let working = Some(provider.working(at, setup.workload.last_moment())).filter(|&working| working > 0.0);
    let sessions =
        |class: &Class| class.prefix.filter(|_| class.conversation.is_none()).map(|prefix| f64::from(prefix.groups));
    let is_pinned = pool.routing == Routing::SessionAffinity && !classes.is_empty();
    let sessions = classes.iter().map(sessions).sum::<Option<f64>>().filter(|_| is_pinned);
    working.unwrap_or(pool.most_replicas().into()).min(sessions.unwrap_or(f64::INFINITY))
}

/// Changes a pool so that it takes almost no time and never fills.
fn free(pool: &mut Pool) {
    pool.cost = StepCost::Timing(Timing { step: Nanos(1), ..Timing::default() });
    (pool.front_end, pool.scheduler.stages) = (FrontEnd::default(), 1);
    let SchedulerConfig {
        ranks,
        max_num_seqs,
        max_num_batched_tokens,
        long_prefill_token_threshold,
        kv_blocks,
        speculation,
        ..
    } = &mut pool.scheduler;
    (*ranks, *max_num_seqs, *max_num_batched_tokens, *long_prefill_token_threshold) =
        (1, UNLIMITED, UNLIMITED, UNLIMITED);
    (*kv_blocks, *speculation) = (UNLIMITED_BLOCKS, None);
}

fn of_one_replica(setup: &Setup, entry: &Pool) -> Workload {
    let mut workload = setup.workload.clone();
    match &mut workload.contents {
        // A router that does not seek cache hits scatters a trace's requests, and so loses many of their hits.
        Contents::Trace { trace, stride, .. } if trace.has_prefixes && !entry.routing.seeks_hits() => {
            *stride = entry.most_replicas().into()
        }
        Contents::Trace { .. } => {}
        Contents::Drawn(classes) => {
            // At best, a router that seeks cache hits gives each replica its share of the prefixes.
            for prefix in classes.iter_mut().flat_map(|class| &mut class.prefix).filter(|_| entry.routing.seeks_hits())
            {
                prefix.groups = prefix.groups.div_ceil(entry.most_replicas());
            }
        }
    }
    workload
}

impl Load {
    fn new(setup: &Setup, provider: &Provider, pool: usize, workload: Workload, max_tokens: MaxTokens) -> Self {
        let mut provider = Provider {
            network: Network::default(),
            limits: Limits::default(),
            background: None,
            incident: None,
            failures: Vec::new(),
            ..provider.clone()
        };
        for (at, each) in provider.pools_mut().enumerate() {
            (each.replicas, each.down, each.autoscale, each.loading) = (1, 0, None, Loading::default());
            each.scheduler.by_priority = false;
            if at != pool {
                free(each);
            }
        }
        // A link belongs to its prefill replica.
        provider.prefill.iter_mut().for_each(|prefill| prefill.link = prefill.link.filter(|_| pool == 1));
        let alone = Setup {
            workload: Workload { duration: Nanos::NEVER, drain: true, sustain: None, leads_in: false, ..workload },
            reasoning: ReasoningPolicy::Stream,
            client: Client { max_tokens, ..Client::default() },
            gateway: Gateway::default(),
            providers: vec![provider],
            ..*setup
        };
        Self { setup: alone, pool }
    }

    fn pool(&self) -> &Pool {
        self.setup.primary().pools().nth(self.pool).expect("the provider has that pool")
    }

    /// The key of this load in the cache. Loads with equal keys take a replica the same time.
    fn identity(&self) -> String {
        let (Setup { seed, workload, client, .. }, Pool { scheduler, cost, front_end, routing, .. }) =
            (&self.setup, self.pool());
        let provider = self.setup.primary();
        let way = (
            provider.min_cached,
            provider.prefill.as_ref().map(|prefill| prefill.link),
            routing.seeks_hits().then_some(routing),
        );
        let traffic = (
            seed,
            &workload.contents,
            (workload.budget, workload.least_output),
            workload.prompt_scale,
            [workload.reasoning_scale, workload.answer_scale],
            workload.cached_share,
            client.max_tokens,
        );
        format!("{:?}", (traffic, scheduler, cost, front_end, way))
    }

    /// The time between the ends of tasks on a replica whose queue never empties.
    fn seconds_per_task(&self) -> f64 {
        let (mut setup, Pool { scheduler, cost, .. }) = (self.setup.clone(), self.pool());
        let mean = MeanRequest::of(&setup).seen_by(scheduler);
        let batch = mean.batch(scheduler);
        if let (StepCost::Timing(timing), true) = (cost, batch > LARGEST_BATCH) {
            return mean.turns * mean.seconds(timing, scheduler, batch / f64::from(scheduler.stages))
                / f64::from(scheduler.ranks * scheduler.stages);
        }
        let batch = batch.min(LARGEST_BATCH) as u64;
        // Requests of equal length finish in waves, so a span is a whole number of batches. Six spans are measured.
        // They are long enough to cover a whole trace, and shorter if each task takes very many steps.
        let enough = match &setup.workload.contents {
            Contents::Trace { rows, .. } => (rows / 6).clamp(500, 20_000),
            Contents::Drawn(_) => 500,
        };
        let steps = mean.turns
            * (mean.output
                + mean.computed
                    / f64::from(scheduler.max_num_batched_tokens.min(scheduler.long_prefill_token_threshold)));
        let span = enough.min(1 + (5e5 / steps) as u64).next_multiple_of(batch);
        let clients = batch + batch / 2 + 8 * u64::from(scheduler.ranks);
        setup.workload.arrivals = Arrivals::Closed { clients: clients as u32, think_time: Distribution::Fixed(0) };
        setup.workload.requests = Some(clients + 10 * span);

        // Apart from each client's first task, every task begins when another one ends.
        let mut sums = [0.0; 5];
        let run = simulate(&setup, 0, false, &mut Gaps::new(Nanos::NEVER), &mut Gauges::none(), &mut |record| {
            if let Some(ending) = u64::from(record.task).checked_sub(clients).filter(|_| record.opens_task()) {
                sums[(ending / (2 * span)) as usize] += record.arrival.secs();
            }
        });
        // The first two spans fill the batch. The next two and the last two are six spans apart.
        run.map_or(f64::NAN, |_| (sums[4] - sums[1]) / (2 * span) as f64 / (6 * span) as f64)
    }
}

/// The mean request's lengths in tokens, and the mean number of requests in a task.
struct MeanRequest {
    /// The prompt, the part of it that no other request can share, and the part that is not cached.
    prompt: f64,
    own_prompt: f64,
    computed: f64,
    output: f64,
    turns: f64,
}

impl MeanRequest {
    fn of(setup: &Setup) -> Self {
        const SAMPLE: usize = 2000;
        let provider = setup.primary();
        let (mut sample, mut tasks) = (Vec::new(), 0);
        for turns in setup.tasks() {
            sample.extend(turns);
            tasks += 1;
            if sample.len() >= SAMPLE {
                break;
            }
        }
        let mean = |tokens: &dyn Fn(&Request) -> u32| {
            sample.iter().map(tokens).map(f64::from).sum::<f64>() / sample.len() as f64
        };
        let shared = |request: &Request| {
            request.prefix.last().map(|segment| segment.end).filter(|&end| end >= provider.min_cached).unwrap_or(0)
        };
        Self {
            prompt: mean(&|request| request.prompt),
            own_prompt: mean(&|request| request.prompt - shared(request)),
            computed: mean(&|request| request.prompt - shared(request).max(request.precomputed)),
            output: mean(&|request| (request.reasoning + request.answer).min(provider.context())),
            turns: sample.len() as f64 / f64::from(tasks),
        }
    }

    fn seen_by(self, scheduler: &SchedulerConfig) -> Self {
        match scheduler.role {
            Role::Colocated => self,
            Role::Prefill => Self { output: 1.0, ..self },
            Role::Decode => Self { own_prompt: self.prompt, computed: 0.0, ..self },
        }
    }

    /// About how many requests a full replica runs at once. It only sizes the measurement.
    fn batch(&self, scheduler: &SchedulerConfig) -> f64 {
        let by_memory =
            scheduler.kv_blocks as f64 * f64::from(scheduler.block_size) / (self.own_prompt + self.output / 2.0);
        let by_budget =
            f64::from(scheduler.max_num_batched_tokens) * self.output / (self.computed + self.output - 1.0).max(1.0);
        by_memory.min(by_budget * f64::from(scheduler.stages)).min(scheduler.max_num_seqs.into()).ceil()
            * f64::from(scheduler.ranks)
    }

    /// The seconds that a rank spends on this request, by formula. It is used for batches too large to simulate.
    fn seconds(&self, timing: &Timing, scheduler: &SchedulerConfig, batch: f64) -> f64 {
        let verified =
            scheduler.speculation.map_or(1.0, |drafts| f64::from(1 + drafts.draft_tokens) / drafts.acceptance_length);
        let decodes = (self.output - 1.0) / scheduler.speculation.map_or(1.0, |drafts| drafts.acceptance_length);
        timing.step.secs() * self.output / batch
            + 1e-9 * timing.per_context_token * (self.prompt + self.output / 2.0) * decodes
            + timing.per_prefill_token.secs() * self.computed
            + timing.per_decode_token.secs() * verified * (self.output - 1.0)
    }
}
