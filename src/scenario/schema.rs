//! One point's keys as they are written. `docs/scenario.md` says what each means.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::Table;

use super::values::{Durations, Fraction, Interval, Limits, Positive, Timeout, Tokens, Whole};
use crate::cost::{Format, KvFormat};
use crate::error::{Problem, suggest};
use crate::metrics::Clock;
use crate::presets::Version;
use crate::sim::{ReasoningPolicy, Routing};
use crate::time::Nanos;
use crate::units::{Bytes, Speed};
use crate::workload::MAX_REQUESTS;

pub type Degree = Whole<1, 1024>;
pub type Count = Whole<1, 1_000_000_000>;

#[derive(Debug, Default, Deserialize)]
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
    pub network: Network,
    pub reasoning: Reasoning,
    pub client: Client,
    pub workload: Workload,
    pub slo: Slo,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub preset: Option<String>,
    pub config: Option<PathBuf>,
    pub weights: Option<Format>,
    pub kv: Option<KvFormat>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hardware {
    pub gpu: String,
    pub memory: Option<Bytes>,
    pub memory_bandwidth: Option<Speed>,
    pub bf16_tflops: Option<Positive>,
    pub fp8_tflops: Option<Positive>,
    pub fp4_tflops: Option<Positive>,
    pub scale_up_bandwidth: Option<Speed>,
    pub scale_up_domain: Option<Degree>,
    pub nic_bandwidth: Option<Speed>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timing {
    pub step: Interval,
    pub per_prefill_token: Option<Nanos>,
    pub per_decode_token: Option<Nanos>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Engine {
    pub kind: Option<String>,
    pub version: Option<Version>,
    pub tp: Option<Degree>,
    pub dp: Option<Degree>,
    pub ep: Option<Degree>,
    pub max_num_seqs: Option<Count>,
    pub max_num_batched_tokens: Option<Count>,
    pub max_model_len: Option<Whole<2, 1_000_000_000>>,
    pub gpu_memory_utilization: Option<Fraction>,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    Fcfs,
    Priority,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fleet {
    pub replicas: Option<Whole<1, 100_000>>,
    pub router: Option<Routing>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    pub rtt: Option<Durations>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reasoning {
    pub policy: Option<ReasoningPolicy>,
    pub heartbeat: Option<Interval>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    pub first_byte_timeout: Option<Timeout>,
    pub max_tokens: Option<Count>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    pub rate: Option<Positive>,
    pub arrivals: Option<Spacing>,
    pub concurrency: Option<Whole<1, 1_000_000>>,
    pub think_time: Option<Durations>,
    pub trace: Option<PathBuf>,
    pub speedup: Option<Positive>,
    pub requests: Option<Whole<1, MAX_REQUESTS>>,
    pub duration: Option<Interval>,
    pub drain: Option<bool>,
    pub warmup: Option<Nanos>,
    pub prompt_tokens: Option<Tokens<1>>,
    pub reasoning_tokens: Option<Tokens<0>>,
    pub answer_tokens: Option<Tokens<1>>,
    pub prefix: Option<Prefix>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Spacing {
    Poisson,
    Constant,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prefix {
    pub tokens: Whole<0, 100_000_000>,
    pub groups: Option<Count>,
    pub warm: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slo {
    ttfb: Option<Limits>,
    ttft: Option<Limits>,
    ttfat: Option<Limits>,
    tpot: Option<Limits>,
    e2e: Option<Limits>,
}

impl Slo {
    pub fn by_clock(&self) -> impl Iterator<Item = (Clock, &Limits)> {
        let limits = [&self.ttfb, &self.ttft, &self.ttfat, &self.tpot, &self.e2e];
        Clock::ALL.into_iter().zip(limits).filter_map(|(clock, limits)| Some((clock, limits.as_ref()?)))
    }
}

impl Spec {
    pub fn read(table: &Table) -> Result<Self, Problem> {
        serde_path_to_error::deserialize(table.clone())
            .map_err(|error| reworded(error.path().to_string(), error.inner().message()))
    }
}

/// The one table that knows a key of this name.
fn table_with(name: &str) -> Option<&'static str> {
    let knows = |table: &&str| {
        let probe =
            Table::from_iter([((*table).to_owned(), Table::from_iter([(name.to_owned(), true.into())]).into())]);
        !probe.try_into::<Spec>().is_err_and(|error| error.message().starts_with("unknown field"))
    };
    let tables =
        ["model", "hardware", "timing", "engine", "fleet", "network", "reasoning", "client", "workload", "slo"];
    let mut knowing = tables.into_iter().filter(knows);
    knowing.next().filter(|_| knowing.next().is_none())
}

/// Serde's message in a user's words, with a remedy.
fn reworded(key: String, message: &str) -> Problem {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let (name, known) = quoted.split_first().map_or(("", &[][..]), |(name, known)| (name, known));
    let nearest = || suggest(name, known.iter().copied());
    if message.starts_with("unknown field") && ["pp", "pipeline_parallel", "pipeline_parallel_size"].contains(&name) {
        Problem::new(
            key,
            "pipeline parallelism is not modelled",
            "spread the model with engine.tp, or with engine.dp and engine.ep",
        )
    } else if message.starts_with("unknown field") {
        let remedy = table_with(name).map_or_else(nearest, |table| format!("did you mean `{table}.{name}`?"));
        Problem::new(key, "unknown key", remedy)
    } else if message.starts_with("unknown variant") {
        Problem::new(key, format!("`{name}` is not known"), nearest())
    } else if message.starts_with("missing field") {
        Problem::new(format!("{key}.{name}"), "it is missing", format!("add {name} to {key}"))
    } else if let Some((fault, remedy)) = message.split_once('\n') {
        Problem::new(key, fault, remedy)
    } else {
        let remedy = match message.rsplit("expected ").next().unwrap_or_default() {
            "a boolean" => "write true or false, without quotes",
            expected if expected.starts_with("struct") || expected == "a map" => {
                "give it keys of its own, under a [header] or in { braces }"
            }
            _ => "write a word, in quotes",
        };
        Problem::new(key, "this is the wrong kind of value", remedy)
    }
}
