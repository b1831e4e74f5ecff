//! Everything that one simulation needs, checked and with its defaults filled in.

use serde::{Deserialize, Serialize};

use super::{Autoscale, FrontEnd, Limits, Loading, Routing};
use crate::cost::StepCost;
use crate::engine::{MaxTokens, OutputConfig, SchedulerConfig, Slowdown, UNLIMITED};
use crate::record::Price;
use crate::rng::Seed;
use crate::time::Nanos;
use crate::workload::{Class, Distribution, Request, Workload};

/// A limit in time that is not set is `Nanos::NEVER`, here and below.
#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    pub repeats: u32,
    pub workload: Workload,
    pub reasoning: ReasoningPolicy,
    pub heartbeat: Nanos,
    pub client: Client,
    pub gateway: Gateway,
    /// In the order in which the gateway tries them. The first is the scenario's own.
    pub providers: Vec<Provider>,
}

/// What the client gets while the model reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReasoningPolicy {
    Stream,
    Hide,
    Heartbeat,
}

impl ReasoningPolicy {
    pub const ALL: [Self; 3] = [Self::Stream, Self::Hide, Self::Heartbeat];
}

#[derive(Clone, Debug)]
pub struct Client {
    pub orchestration: Distribution,
    pub max_tokens: MaxTokens,
    pub streams: bool,
    pub poll: Option<Nanos>,
    pub first_byte_timeout: Nanos,
    pub retries: u32,
    pub backoff: Distribution,
    pub backoff_factor: f64,
    pub max_backoff: Nanos,
    pub jitter: f64,
    /// Whether it waits at least as long as a refusal's `Retry-After` asks.
    pub heeds_retry_after: bool,
}

#[derive(Clone, Debug)]
pub struct Gateway {
    pub overhead: Distribution,
    pub buffer_tokens: u32,
    pub idle_timeout: Nanos,
    pub fallback_after: Nanos,
    pub breaker: Option<BreakerConfig>,
}

/// A provider that fails so many attempts in a row is passed over for so long.
#[derive(Clone, Copy, Debug)]
pub struct BreakerConfig {
    pub failures: u32,
    pub cooldown: Nanos,
}

/// A fleet, and the way to it.
#[derive(Clone, Debug)]
pub struct Provider {
    pub name: String,
    pub network: Network,
    pub limits: Limits,
    /// The replicas that decode. They prefill too, unless others do.
    pub pool: Pool,
    pub prefill: Option<Prefill>,
    /// The shortest prefix that it caches; `UNLIMITED` if it caches none.
    pub min_cached: u32,
    /// Whether it notices that a client has gone.
    pub aborts: bool,
    pub background: Option<Background>,
    pub incident: Option<Incident>,
    pub failures: Vec<Failure>,
    pub price: Option<Price>,
    pub gpu_hour_price: Option<f64>,
}

/// Replicas of one kind, behind one router.
#[derive(Clone, Debug)]
pub struct Pool {
    /// At the start; the last `down` of them are dead throughout.
    pub replicas: u32,
    pub down: u32,
    pub autoscale: Option<Autoscale>,
    pub routing: Routing,
    /// A rank that has all of a prompt may be this much more loaded than one that has none.
    pub cache_weight: f64,
    /// The time between the router's readings of the load; zero if it always knows.
    pub load_refresh: Nanos,
    pub loading: Loading,
    pub front_end: FrontEnd,
    pub scheduler: SchedulerConfig,
    pub cost: StepCost,
}

#[derive(Clone, Debug)]
pub struct Prefill {
    pub pool: Pool,
    /// The bytes a second out of each replica; nothing under `[timing]`, where KV has no size.
    pub link: Option<f64>,
}

/// An incident of some replicas of a pool. If they are down, they lose all they have.
#[derive(Clone, Debug)]
pub struct Failure {
    pub pool: usize,
    pub replicas: std::ops::Range<u32>,
    pub incident: Incident,
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    pub round_trip: Distribution,
    /// Round trips to open a connection.
    pub handshakes: u32,
    /// Bytes a second.
    pub upload: Option<f64>,
}

/// Other tenants' requests, at random times.
#[derive(Clone, Debug)]
pub struct Background {
    pub rate: f64,
    pub class: Class,
}

#[derive(Clone, Copy, Debug)]
pub struct Incident {
    pub from: Nanos,
    pub until: Nanos,
    /// How many times as long steps take; nothing if the provider is down.
    pub slowdown: Option<f64>,
}

impl Setup {
    pub fn primary(&self) -> &Provider {
        &self.providers[0]
    }

    /// The first repeat's tasks, without end. Each is the turns that it has if all are answered in full.
    pub fn tasks(&self) -> impl Iterator<Item = impl Iterator<Item = Request>> {
        (0..).map(|task| self.workload.task(Seed::new(self.seed, 0), task))
    }

    /// The first turn of each of those tasks.
    pub fn openings(&self) -> impl Iterator<Item = Request> {
        self.tasks().filter_map(|mut turns| turns.next())
    }

    pub fn hides_reasoning(&self) -> bool {
        self.reasoning != ReasoningPolicy::Stream
    }

    pub fn output(&self) -> OutputConfig {
        let buffer = if self.client.streams { self.gateway.buffer_tokens } else { UNLIMITED };
        OutputConfig { max_tokens: self.client.max_tokens, hides_reasoning: self.hides_reasoning(), buffer }
    }

    /// The time between bytes that hold no token. A proxy that buffers holds heartbeats back.
    pub fn pulse(&self) -> Nanos {
        let beats = self.reasoning == ReasoningPolicy::Heartbeat && self.gateway.buffer_tokens == 1;
        self.client.poll.unwrap_or(Nanos::NEVER).min(if beats { self.heartbeat } else { Nanos::NEVER })
    }

    /// Whether things happen at set times, so that one stretch of the run is not like another.
    pub fn follows_script(&self) -> bool {
        let changes = |pool: &Pool| pool.loading.starts_cold || pool.autoscale.is_some();
        let is_scripted = |provider: &Provider| {
            provider.incident.is_some() || !provider.failures.is_empty() || provider.pools().any(changes)
        };
        self.workload.curve.is_some() || self.providers.iter().any(is_scripted)
    }

    /// Whether tasks come at one steady rate, to a fleet that stays the same.
    pub fn is_stationary(&self) -> bool {
        self.workload.has_rate() && !self.follows_script()
    }

    /// Whether a limit on its queue, or a fallback, keeps a provider's backlog from growing without end.
    pub fn bounds_backlog(&self, provider: usize) -> bool {
        let falls_back = provider + 1 < self.providers.len() && self.gateway.fallback_after != Nanos::NEVER;
        self.providers[provider].limits.queue.is_some() || falls_back && self.providers[provider].aborts
    }

    /// The same, from an empty fleet.
    pub fn without_lead_in(&self) -> Self {
        Self { workload: Workload { leads_in: false, ..self.workload.clone() }, ..self.clone() }
    }

    /// The longest silence that everybody on the way puts up with.
    pub fn patience(&self) -> Nanos {
        self.client.first_byte_timeout.min(self.gateway.idle_timeout)
    }

    /// Whether anybody may act on a request between its sending and its response's arrival.
    pub fn is_watched(&self) -> bool {
        self.patience() != Nanos::NEVER || self.providers.len() > 1
    }
}

impl Provider {
    pub fn caches(&self) -> bool {
        self.min_cached != UNLIMITED
    }

    /// The one that decodes, and then any that prefills.
    pub fn pools(&self) -> impl Iterator<Item = &Pool> + Clone {
        std::iter::once(&self.pool).chain(self.prefill.as_ref().map(|prefill| &prefill.pool))
    }

    pub fn pools_mut(&mut self) -> impl Iterator<Item = &mut Pool> {
        std::iter::once(&mut self.pool).chain(self.prefill.as_mut().map(|prefill| &mut prefill.pool))
    }

    /// The one that computes prompts, and has the prefix cache.
    pub fn entry(&self) -> &Pool {
        self.prefill.as_ref().map_or(&self.pool, |prefill| &prefill.pool)
    }

    /// Of each pool at the start; 0 for one that it does not have.
    pub fn replicas(&self) -> [u32; 2] {
        [self.pool.replicas, self.prefill.as_ref().map_or(0, |prefill| prefill.pool.replicas)]
    }

    /// A prompt must be shorter than this.
    pub fn context(&self) -> u32 {
        self.pool.scheduler.max_model_len.min(self.entry().scheduler.max_model_len)
    }

    /// A prompt must leave room for a token, and must fit in one step unless it is chunked.
    pub fn longest_prompt(&self) -> u32 {
        let scheduler = &self.entry().scheduler;
        (self.context() - 1).min(if scheduler.chunked_prefill { UNLIMITED } else { scheduler.max_num_batched_tokens })
    }

    /// What a pool at its largest has left at this time, in replicas.
    pub fn working(&self, pool: usize, time: Nanos) -> f64 {
        self.speeds(pool, time).sum()
    }

    /// The speed of each replica that lives at this time, in a pool at its largest. A sound one has 1.
    pub fn speeds(&self, pool: usize, time: Nanos) -> impl Iterator<Item = f64> {
        let is_on = move |failure: &&Failure| {
            failure.pool == pool && (failure.incident.from..failure.incident.until).contains(&time)
        };
        let speed = move |replica: u32| {
            let hits = self.failures.iter().filter(is_on).filter(|failure| failure.replicas.contains(&replica));
            hits.map(|failure| failure.incident.slowdown.map_or(0.0, f64::recip)).fold(1.0, f64::min)
        };
        let replicas =
            |own: &Pool| (0..own.most_replicas()).filter(|&replica| !own.is_down(replica)).collect::<Vec<_>>();
        self.pools().nth(pool).into_iter().flat_map(replicas).map(speed).filter(|&speed| speed > 0.0)
    }

    pub fn slowdowns(&self, pool: usize, replica: u32) -> impl Iterator<Item = Slowdown> {
        let own =
            self.failures.iter().filter(move |failure| failure.pool == pool && failure.replicas.contains(&replica));
        let incidents = own.map(|failure| failure.incident).chain(self.incident);
        incidents.filter_map(|Incident { from, until, slowdown }| Some(Slowdown { from, until, factor: slowdown? }))
    }
}

impl Pool {
    pub fn gpus_each(&self) -> u32 {
        self.cost.deployment().map_or(self.scheduler.ranks, |deployment| deployment.layout.gpus())
    }

    pub fn most_replicas(&self) -> u32 {
        self.autoscale.map_or(self.replicas, |scaling| scaling.max)
    }

    pub fn is_down(&self, replica: u32) -> bool {
        (self.replicas - self.down..self.replicas).contains(&replica)
    }

    pub fn gpus(&self) -> u64 {
        u64::from(self.replicas) * u64::from(self.gpus_each())
    }
}

impl Prefill {
    /// The time that a prompt's KV takes of the link.
    pub fn transfer(&self, tokens: u32) -> Nanos {
        let time =
            self.pool.cost.deployment().zip(self.link).map(|(deployment, link)| deployment.kv_bytes(tokens) / link);
        Nanos::from_secs(time.unwrap_or(0.0))
    }
}

impl Background {
    /// Other tenants know their lengths only where our own clients do.
    pub fn max_tokens(&self, ours: MaxTokens) -> MaxTokens {
        let (reasoning, answer) = self.class.longest();
        if ours == MaxTokens::Exact { ours } else { MaxTokens::Longest(reasoning + answer) }
    }
}

impl Incident {
    pub fn is_down_at(self, time: Nanos) -> bool {
        self.slowdown.is_none() && (self.from..self.until).contains(&time)
    }
}

/// Sends at once, reads a stream, and waits for ever.
impl Default for Client {
    fn default() -> Self {
        Self {
            orchestration: Distribution::default(),
            max_tokens: MaxTokens::Exact,
            streams: true,
            poll: None,
            first_byte_timeout: Nanos::NEVER,
            retries: 0,
            backoff: Distribution::default(),
            backoff_factor: 1.0,
            max_backoff: Nanos::NEVER,
            jitter: 0.0,
            heeds_retry_after: true,
        }
    }
}

/// Passes everything on at once.
impl Default for Gateway {
    fn default() -> Self {
        let (idle_timeout, fallback_after) = (Nanos::NEVER, Nanos::NEVER);
        Self { overhead: Distribution::default(), buffer_tokens: 1, idle_timeout, fallback_after, breaker: None }
    }
}
