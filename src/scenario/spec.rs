//! One point's keys as they are written. `docs/scenario.md` says what each means.

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::values::{
    Amount, Burstiness, Curve, Durations, Factor, Fraction, Interval, Limits, Names, OrNone, Positive, Priority, Skew,
    Storage, Timeout, Tokens, Turns, Warmup, Whole,
};
use crate::cost::{Format, KvFormat};
use crate::metrics::Clock;
use crate::presets::Version;
use crate::replica::MaxTokens;
use crate::sim::{ReasoningPolicy, Routing};
use crate::time::Nanos;
use crate::units::{Bytes, Fine, Speed};
use crate::workload::MAX_REQUESTS;
use crate::workload::trace::{Columns, Mark, Order};

pub type Degree = Whole<1, 1024>;
pub type Count = Whole<1, 1_000_000_000>;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    description: String,
    pub seed: Option<Whole<0, { i64::MAX as u64 }>>,
    pub repeats: Option<Whole<1, 10_000>>,
    pub model: Option<Model>,
    pub hardware: Option<Hardware>,
    pub timing: Option<Timing>,
    pub engine: Engine,
    pub fleet: Fleet,
    /// Its keys are read once they have inherited those of `engine` and `fleet`.
    #[schemars(skip)]
    pub prefill: Option<OrNone<toml::Table>>,
    pub network: Network,
    pub cache: Cache,
    pub limits: Quotas,
    pub price: Option<Price>,
    pub background: Option<Background>,
    pub incident: Option<Incident>,
    pub failures: IndexMap<String, Failure>,
    #[schemars(skip)]
    pub providers: IndexMap<String, Provider>,
    pub gateway: Gateway,
    pub reasoning: Reasoning,
    pub client: Client,
    pub workload: Workload,
    pub classes: IndexMap<String, Class>,
    pub slo: Slo,
}

/// The tables that a provider may have. Their keys are read once they have inherited the top's.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    model: IgnoredAny,
    hardware: IgnoredAny,
    timing: IgnoredAny,
    engine: IgnoredAny,
    fleet: IgnoredAny,
    prefill: IgnoredAny,
    network: IgnoredAny,
    cache: IgnoredAny,
    limits: IgnoredAny,
    price: IgnoredAny,
    background: IgnoredAny,
    incident: IgnoredAny,
    failures: IgnoredAny,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub preset: Option<String>,
    pub config: Option<PathBuf>,
    pub weights: Option<Format>,
    pub kv: Option<KvFormat>,
    pub expert_skew: Option<Skew>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hardware {
    pub gpu: Option<String>,
    pub memory: Option<Bytes>,
    pub memory_bandwidth: Option<Speed>,
    pub bf16_tflops: Option<Positive>,
    pub fp8_tflops: Option<Positive>,
    pub fp4_tflops: Option<Positive>,
    pub scale_up_bandwidth: Option<Speed>,
    pub scale_up_domain: Option<Degree>,
    pub nic_bandwidth: Option<Speed>,
    pub host_bandwidth: Option<Speed>,
    pub price_per_gpu_hour: Option<Amount>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Timing {
    pub step: Interval,
    pub per_prefill_token: Option<Nanos>,
    pub per_decode_token: Option<Nanos>,
    pub per_context_token: Option<Fine>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Engine {
    pub kind: Option<String>,
    pub version: Option<Version>,
    pub profile: Option<OrNone<PathBuf>>,
    pub tp: Option<Degree>,
    pub dp: Option<Degree>,
    pub ep: Option<Degree>,
    pub batching: Option<Batching>,
    pub max_num_seqs: Option<Count>,
    pub max_num_batched_tokens: Option<Count>,
    pub max_model_len: Option<Whole<2, 1_000_000_000>>,
    pub gpu_memory_utilization: Option<Fraction>,
    pub cpu_offload: Option<OrNone<Bytes>>,
    pub block_size: Option<Whole<1, 4096>>,
    pub kv_blocks: Option<Whole<1, 1_000_000_000_000>>,
    pub prefix_caching: Option<bool>,
    pub chunked_prefill: Option<bool>,
    pub long_prefill_token_threshold: Option<Whole<0, 1_000_000_000>>,
    pub policy: Option<Policy>,
    pub reserve_full_prompt: Option<bool>,
    pub watermark: Option<Fraction>,
    pub async_scheduling: Option<bool>,
    pub stream_interval: Option<Whole<1, 1_000_000>>,
    pub scheduler_recv_interval: Option<Whole<1, 1_000_000>>,
    pub dp_balance_steps: Option<Whole<0, 1_000_000>>,
    pub tokenization_per_token: Option<Nanos>,
    pub serialization: Option<Nanos>,
    pub abort_on_disconnect: Option<bool>,
    pub redundant_experts: Option<Whole<0, 1024>>,
    pub two_batch_overlap: Option<bool>,
    pub all_to_all: Option<Kernels>,
    pub speculation: Option<OrNone<Speculation>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kernels {
    Auto,
    Normal,
    LowLatency,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Speculation {
    pub draft_tokens: Whole<1, 64>,
    pub acceptance_length: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Batching {
    Continuous,
    Static,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    Fcfs,
    Priority,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fleet {
    pub replicas: Option<Whole<1, 100_000>>,
    pub down: Option<Whole<0, 100_000>>,
    pub router: Option<Routing>,
    pub cache_weight: Option<Amount>,
    pub load_refresh: Option<Nanos>,
    pub autoscale: Option<OrNone<Autoscale>>,
    pub cold: Option<bool>,
    pub cold_start: Option<Durations>,
    pub storage: Option<Storage>,
    pub engine_start: Option<Nanos>,
    pub mmap: Option<bool>,
    pub prewarmed: Option<Whole<0, 100_000>>,
    pub idle_timeout: Option<Timeout>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Autoscale {
    pub queue: Option<Positive>,
    pub utilization: Option<Positive>,
    pub min: Option<Whole<1, 100_000>>,
    pub max: Whole<1, 100_000>,
    pub interval: Option<Interval>,
    pub delay: Option<Nanos>,
    pub cooldown: Option<Nanos>,
}

/// What `[prefill]` has beside the keys of `[fleet]` and `[engine]`.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Link {
    pub link: Option<Speed>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    pub start: Option<Nanos>,
    pub duration: Option<Timeout>,
    pub pool: Option<PoolName>,
    pub replica: Option<Whole<0, 100_000>>,
    pub count: Option<Whole<0, 100_000>>,
    pub slowdown: Option<Factor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PoolName {
    Decode,
    Prefill,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Network {
    pub rtt: Option<Durations>,
    pub handshakes: Option<Whole<0, 100>>,
    pub upload: Option<OrNone<Speed>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    pub ttl: Option<Timeout>,
    pub min_tokens: Option<Whole<0, 100_000_000>>,
    pub mode: Option<CacheMode>,
    pub cpu: Option<OrNone<Tier>>,
    pub disk: Option<OrNone<Tier>>,
}

/// What a provider makes of a `cache_control` hint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CacheMode {
    Automatic,
    Explicit,
    Off,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    pub size: Bytes,
    pub bandwidth: Speed,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Quotas {
    pub requests_per_minute: Option<OrNone<Positive>>,
    pub tokens_per_minute: Option<OrNone<Positive>>,
    pub input_tokens_per_minute: Option<OrNone<Positive>>,
    pub output_tokens_per_minute: Option<OrNone<Positive>>,
    pub queue: Option<OrNone<Count>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Amount,
    pub cache_write: Option<Amount>,
    pub cache_read: Option<Amount>,
    pub reasoning: Option<Amount>,
    pub answer: Amount,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Background {
    pub rate: Amount,
    pub prompt_tokens: Option<Tokens<1>>,
    pub reasoning_tokens: Option<Tokens<0>>,
    pub answer_tokens: Option<Tokens<1>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Incident {
    pub start: Option<Nanos>,
    pub duration: Interval,
    pub slowdown: Option<Factor>,
    pub down: Option<bool>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gateway {
    pub overhead: Option<Durations>,
    pub buffer_tokens: Option<Whole<1, 1_000_000>>,
    pub idle_timeout: Option<Timeout>,
    pub cache_control: Option<Forwarding>,
    pub fallback: Names,
    pub fallback_after: Option<Timeout>,
    pub breaker: Option<OrNone<Breaker>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Forwarding {
    Forward,
    Drop,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Breaker {
    pub failures: Count,
    pub cooldown: Interval,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reasoning {
    pub policy: Option<ReasoningPolicy>,
    pub heartbeat: Option<Interval>,
    pub budget: Option<OrNone<Whole<0, 100_000_000>>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Client {
    pub first_byte_timeout: Option<Timeout>,
    pub retries: Option<Whole<0, 1000>>,
    pub backoff: Option<Durations>,
    pub backoff_factor: Option<Factor>,
    pub max_backoff: Option<Timeout>,
    pub jitter: Option<Fraction>,
    pub retry_after: Option<bool>,
    pub max_tokens: Option<MaxTokens>,
    pub ignore_eos: Option<bool>,
    pub orchestration: Option<Durations>,
    pub stream: Option<bool>,
    pub poll: Option<OrNone<Interval>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    pub rate: Option<Positive>,
    pub arrivals: Option<Spacing>,
    pub burstiness: Option<Burstiness>,
    pub curve: Option<OrNone<Curve>>,
    pub daily: Option<OrNone<Daily>>,
    pub spike: Option<OrNone<Spike>>,
    pub start: Option<Nanos>,
    pub concurrency: Option<Whole<1, 1_000_000>>,
    pub think_time: Option<Durations>,
    pub trace: Option<PathBuf>,
    pub columns: Option<Columns>,
    pub time_unit: Option<TimeUnit>,
    pub date_order: Option<Order>,
    pub decimal_mark: Option<Mark>,
    pub block_tokens: Option<Whole<1, 1_000_000>>,
    pub smooth: Option<bool>,
    pub speedup: Option<Positive>,
    pub requests: Option<Whole<1, MAX_REQUESTS>>,
    pub duration: Option<Interval>,
    pub drain: Option<bool>,
    pub warmup: Option<Warmup>,
    pub sustain: Option<bool>,
    pub prompt_scale: Option<Positive>,
    pub reasoning_scale: Option<Amount>,
    pub prompt_tokens: Option<Tokens<1>>,
    pub reasoning_tokens: Option<Tokens<0>>,
    pub answer_tokens: Option<Tokens<1>>,
    pub prefix: Option<Prefix>,
    pub conversation: Option<Conversation>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TimeUnit {
    Ns,
    Us,
    Ms,
    S,
    M,
    H,
    D,
}

impl TimeUnit {
    pub fn nanos(self) -> Nanos {
        Nanos::from_secs([1e-9, 1e-6, 1e-3, 1.0, 60.0, 3600.0, 86_400.0][self as usize])
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Daily {
    pub swing: Fraction,
    pub peak: Option<Nanos>,
    pub period: Option<Interval>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spike {
    pub start: Nanos,
    pub duration: Interval,
    pub factor: Amount,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Class {
    pub share: Option<Amount>,
    pub priority: Option<Priority>,
    pub prompt_tokens: Option<Tokens<1>>,
    pub reasoning_tokens: Option<Tokens<0>>,
    pub answer_tokens: Option<Tokens<1>>,
    pub prefix: Option<Prefix>,
    pub conversation: Option<Conversation>,
    #[serde(default)]
    pub slo: Slo,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Conversation {
    pub turns: Turns,
    pub added_tokens: Tokens<0>,
    pub pause: Option<Durations>,
    pub keep_reasoning: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Spacing {
    Poisson,
    Constant,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prefix {
    pub tokens: Whole<0, 100_000_000>,
    pub groups: Option<Count>,
    pub warm: Option<bool>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Slo {
    ttfb: Option<Limits>,
    ttft: Option<Limits>,
    ttfat: Option<Limits>,
    tpot: Option<Limits>,
    e2e: Option<Limits>,
    pub window: Option<Timeout>,
}

impl Slo {
    pub fn by_clock(&self) -> impl Iterator<Item = (Clock, &Limits)> {
        let limits = [&self.ttfb, &self.ttft, &self.ttfat, &self.tpot, &self.e2e];
        Clock::ALL.into_iter().zip(limits).filter_map(|(clock, limits)| Some((clock, limits.as_ref()?)))
    }
}
