//! Everything that one simulation needs, checked and with its defaults filled in.

use serde::{Deserialize, Serialize};

use super::{FrontEnd, Limits, Loading, Routing};
use crate::cost::StepCost;
use crate::metrics::Price;
use crate::replica::{Rules, Terms, UNLIMITED};
use crate::time::Nanos;
use crate::units::Speed;
use crate::workload::{Class, Distribution, Workload};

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

#[derive(Clone, Debug)]
pub struct Client {
    pub orchestration: Distribution,
    pub max_tokens: Option<u32>,
    pub streams: bool,
    pub poll: Option<Nanos>,
    pub first_byte_timeout: Nanos,
    pub retries: u32,
    pub backoff: Distribution,
    pub backoff_factor: f64,
    pub max_backoff: Nanos,
    pub jitter: f64,
}

#[derive(Clone, Debug)]
pub struct Gateway {
    pub overhead: Distribution,
    pub buffer_tokens: u32,
    pub idle_timeout: Nanos,
    pub fallback_after: Nanos,
    pub breaker: Option<Tripping>,
}

/// A provider that fails so many attempts in a row is passed over for so long.
#[derive(Clone, Copy, Debug)]
pub struct Tripping {
    pub failures: u32,
    pub cooldown: Nanos,
}

/// A fleet, and the way to it.
#[derive(Clone, Debug)]
pub struct Provider {
    pub name: String,
    pub network: Network,
    pub limits: Limits,
    pub replicas: u32,
    pub routing: Routing,
    pub loading: Loading,
    pub front_end: FrontEnd,
    pub rules: Rules,
    pub cost: StepCost,
    /// The shortest prefix that it caches; `UNLIMITED` if it caches none.
    pub min_cached: u32,
    /// Whether it notices that a client has gone.
    pub aborts: bool,
    pub background: Option<Background>,
    pub incident: Option<Incident>,
    pub price: Option<Price>,
    pub gpu_hour_price: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    pub round_trip: Distribution,
    /// Round trips to open a connection.
    pub handshakes: u32,
    pub upload: Option<Speed>,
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

    pub fn hides_reasoning(&self) -> bool {
        self.reasoning != ReasoningPolicy::Stream
    }

    pub fn terms(&self) -> Terms {
        let buffer = if self.client.streams { self.gateway.buffer_tokens } else { UNLIMITED };
        Terms { max_tokens: self.client.max_tokens, hides_reasoning: self.hides_reasoning(), buffer }
    }

    /// The time between bytes that hold no token. A proxy that buffers holds heartbeats back.
    pub fn pulse(&self) -> Nanos {
        let beats = self.reasoning == ReasoningPolicy::Heartbeat && self.gateway.buffer_tokens == 1;
        self.client.poll.unwrap_or(Nanos::NEVER).min(if beats { self.heartbeat } else { Nanos::NEVER })
    }

    /// Whether things happen at set times, so that one stretch of the run is not like another.
    pub fn follows_script(&self) -> bool {
        self.providers.iter().any(|provider| provider.incident.is_some() || provider.loading.starts_cold)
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

    pub fn gpus_each(&self) -> u32 {
        self.cost.deployment().map_or(self.rules.ranks, |deployment| deployment.layout.gpus())
    }

    pub fn gpus(&self) -> u64 {
        u64::from(self.replicas) * u64::from(self.gpus_each())
    }
}

/// Sends at once, reads a stream, and waits for ever.
impl Default for Client {
    fn default() -> Self {
        Self {
            orchestration: Distribution::default(),
            max_tokens: None,
            streams: true,
            poll: None,
            first_byte_timeout: Nanos::NEVER,
            retries: 0,
            backoff: Distribution::default(),
            backoff_factor: 1.0,
            max_backoff: Nanos::NEVER,
            jitter: 0.0,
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
