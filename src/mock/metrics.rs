//! `/metrics`, in vLLM's names. The first provider's fleet appears as one engine, and its times are simulated times.

use std::collections::HashMap;

use prometheus::core::Collector;
use prometheus::{Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, TextEncoder};
use ttft_sim::cluster::{Gauges, Sample};
use ttft_sim::engine::UNLIMITED_BLOCKS;
use ttft_sim::record::{Part, Record, Refusal};
use ttft_sim::time::Nanos;

use super::Served;
use super::lateness::Lateness;
use super::mailbox::Usage;

/// The upper bounds of vLLM's buckets.
const FIRST_TOKEN: &[f64] = &[
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0,
    160.0, 640.0, 2560.0,
];
const GAP: &[f64] =
    &[0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0];
const REQUEST: &[f64] = &[
    0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0, 50.0, 60.0, 120.0, 240.0, 480.0, 960.0,
    1920.0, 7680.0,
];
const LATE: &[f64] = &[0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 1.0];

/// A figure of a request that has ended.
type Measure = fn(&Record) -> f64;

pub struct Metrics {
    registry: Registry,
    /// The KV blocks of one replica that decodes.
    kv_blocks: f64,
    running: Gauge,
    waiting: Gauge,
    kv_usage: Gauge,
    /// Each of these has two names in vLLM.
    prompt_tokens: [IntCounter; 2],
    cached_tokens: [IntCounter; 2],
    generation_tokens: IntCounter,
    preemptions: IntCounter,
    ends: IntCounterVec,
    first_token: Histogram,
    gap: Histogram,
    of_requests: Vec<(Histogram, Measure)>,
    pub lateness: Lateness,
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the metric's name is valid");
    registry.register(Box::new(metric.clone())).expect("each metric has its own name");
    metric
}

impl Metrics {
    pub fn new(served: &Served) -> Self {
        let (registry, provider) = (Registry::new(), served.setup.primary());
        let named = |name: &str, help: &str| Opts::new(format!("vllm:{name}"), help).const_label("engine", "0");
        let opts = |name: &str, help: &str| named(name, help).const_label("model_name", &served.model);
        let gauge = |name, help| register(&registry, Gauge::with_opts(opts(name, help)));
        let counter = |name, help| register(&registry, IntCounter::with_opts(opts(name, help)));
        let with_buckets = |opts: Opts, buckets: &[f64]| {
            register(&registry, Histogram::with_opts(HistogramOpts::from(opts).buckets(buckets.to_vec())))
        };
        let histogram = |name, help, buckets| with_buckets(opts(name, help), buckets);

        let scheduler = &provider.pool.scheduler;
        let blocks =
            if scheduler.kv_blocks == UNLIMITED_BLOCKS { "None".into() } else { scheduler.kv_blocks.to_string() };
        let settings = [
            ("block_size", scheduler.block_size.to_string()),
            ("enable_prefix_caching", if provider.caches() { "True" } else { "False" }.to_owned()),
            ("num_gpu_blocks", blocks),
        ];
        let mut config = named("cache_config_info", "The KV cache of one rank.");
        config.const_labels.extend(HashMap::from(settings.map(|(name, value)| (name.to_owned(), value))));
        register(&registry, Gauge::with_opts(config)).set(1.0);
        let started = Gauge::new("process_start_time_seconds", "When the mock started, in seconds since 1970.");
        register(&registry, started).set(super::reply::unix_seconds() as f64);

        let ends = IntCounterVec::new(opts("request_success_total", "Requests that ended."), &["finished_reason"]);
        let ends = register(&registry, ends);
        ["stop", "length", "abort", "error"].iter().for_each(|reason| ends.with_label_values(&[reason]).reset());
        let lengths = (0..7).flat_map(|decade| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(decade)));
        let lengths = Vec::from_iter(lengths.filter(|&tokens| tokens <= provider.context().into()));
        let of_requests: [(_, _, &[f64], Measure); 8] = [
            ("request_prompt_tokens", "A prompt's length.", &lengths, |its| its.prompt.into()),
            ("request_generation_tokens", "An output's length.", &lengths, |its| its.outputs().into()),
            ("request_queue_time_seconds", "The wait for admission.", REQUEST, |its| queueing(its).secs()),
            ("request_prefill_time_seconds", "From admission to the first token.", REQUEST, |its| prefill(its).secs()),
            ("request_decode_time_seconds", "From the first token to the last.", REQUEST, |its| decode(its).secs()),
            ("request_inference_time_seconds", "From admission to the last token.", REQUEST, |its| {
                (prefill(its) + decode(its)).secs()
            }),
            ("e2e_request_latency_seconds", "From arrival to the last token.", REQUEST, |its| {
                (its.parts[Part::FrontEnd] + queueing(its) + prefill(its) + decode(its)).secs()
            }),
            ("request_time_per_output_token_seconds", "A request's mean gap between tokens.", GAP, |its| {
                decode(its).secs() / f64::from(its.outputs().max(2) - 1)
            }),
        ];
        let late = Opts::new("ttft_mock_lateness_seconds", "How late the mock sent tokens, in real time.");
        Self {
            kv_blocks: scheduler.kv_blocks as f64 * f64::from(scheduler.ranks),
            running: gauge("num_requests_running", "Requests in the batches."),
            waiting: gauge("num_requests_waiting", "Requests that wait for a place in a batch."),
            kv_usage: gauge("kv_cache_usage_perc", "The share of KV memory in use, from 0 to 1."),
            prompt_tokens: ["prompt_tokens_total", "prefix_cache_queries_total"]
                .map(|name| counter(name, "Prompt tokens.")),
            cached_tokens: ["prompt_tokens_cached_total", "prefix_cache_hits_total"]
                .map(|name| counter(name, "Prompt tokens that were cached.")),
            generation_tokens: counter("generation_tokens_total", "Tokens of reasoning and of answers."),
            preemptions: counter("num_preemptions_total", "Preemptions of the requests that ended."),
            ends,
            first_token: histogram(
                "time_to_first_token_seconds",
                "From arrival to the first token, shown or not.",
                FIRST_TOKEN,
            ),
            gap: histogram("inter_token_latency_seconds", "The time between a request's steps.", GAP),
            of_requests: of_requests.map(|(name, help, buckets, of)| (histogram(name, help, buckets), of)).into(),
            lateness: Lateness::new(with_buckets(late, LATE)),
            registry,
        }
    }

    pub fn add_sample(&self, sample: Sample) {
        if sample.provider > 0 {
            return;
        }
        self.generation_tokens.inc_by(sample.tokens.into());
        let Some((prompt, cached)) = sample.prompt else { return self.gap.observe(sample.wait.secs()) };
        self.first_token.observe(sample.wait.secs());
        self.prompt_tokens.iter().for_each(|counter| counter.inc_by(prompt.into()));
        self.cached_tokens.iter().for_each(|counter| counter.inc_by(cached.into()));
    }

    /// Counts a request that has ended. One that a limit refused, or that a fallback served, never reached the engine.
    pub fn add_request(&self, record: &Record, usage: Option<&Usage>) {
        match (usage, record.refusal) {
            (Some(usage), _) if record.provider == Some(0) => {
                self.count_end(usage.finish_reason());
                self.preemptions.inc_by(record.preemptions.into());
                self.of_requests.iter().for_each(|(histogram, measure)| histogram.observe(measure(record)));
            }
            (None, Some(Refusal::Down)) => self.count_end("error"),
            (None, None) => self.count_end("abort"),
            _ => {}
        }
    }

    pub fn count_end(&self, reason: &str) {
        self.ends.with_label_values(&[reason]).inc();
    }

    pub fn text(&self, gauges: Gauges) -> String {
        self.running.set(gauges.running.into());
        self.waiting.set(gauges.waiting.into());
        self.kv_usage.set(gauges.kv_blocks as f64 / self.kv_blocks / f64::from(gauges.decoding_replicas.max(1)));
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("the metrics are valid")
    }
}

fn queueing(record: &Record) -> Nanos {
    record.parts[Part::ColdStart] + record.parts[Part::PageIn] + record.stay.admitted.since(record.stay.enqueued)
}

fn prefill(record: &Record) -> Nanos {
    record.stay.first_token.since(record.stay.admitted)
}

/// A record has no `generating` if its response ended before the answer began.
fn decode(record: &Record) -> Nanos {
    if record.generating == Nanos::NEVER { record.stay.left.since(record.stay.first_token) } else { record.generating }
}
