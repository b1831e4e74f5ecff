//! The named parts of TTFT.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::time::Nanos;

macro_rules! parts {
    ($($part:ident $name:literal $meaning:literal,)*) => {
        /// In the order in which a request meets them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Part { $($part),* }

        impl Part {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$part),*];

            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            pub fn meaning(self) -> &'static str {
                [$($meaning),*][self as usize]
            }
        }
    };
}

parts! {
    Orchestration "orchestration" "the agent framework's own work",
    Retry "retry" "the client's earlier tries, and its waits between them",
    Gateway "gateway" "the gateway's routing and validation",
    Fallback "fallback" "the providers that the gateway tried first",
    Connection "connection" "opening the connection",
    Upload "upload" "sending the prompt",
    Network "network" "the round trip",
    ColdStart "cold_start" "waiting for a replica to load",
    PageIn "page_in" "reading memory-mapped weights at their first use",
    FrontEnd "front_end" "the API server's queue, parsing and tokenizing",
    Queue "queue" "waiting for a place in the batch",
    KvWait "kv_wait" "waiting for KV memory",
    Prefill "prefill" "computing its own prompt",
    DecodeWait "decode_wait" "waiting, prefilled, for a place in the decode pool",
    KvTransfer "kv_transfer" "moving its KV, from a cache tier or the prefill pool",
    Reasoning "reasoning" "decoding its hidden reasoning",
    Speculation "speculation" "what drafts add to those steps",
    Sampling "sampling" "choosing its tokens from the logits",
    Interference "interference" "what other requests add to its steps",
    Offload "offload" "reading weights from CPU memory",
    AllToAll "all_to_all" "sending tokens to their experts and back",
    AllReduce "all_reduce" "summing over tensor-parallel GPUs",
    RankWait "rank_wait" "waiting for a slower rank",
    Degraded "degraded" "what an incident or a slow replica adds to its steps",
    Preempted "preempted" "waiting and recomputing after it lost its memory",
    Serialization "serialization" "detokenizing and writing the stream",
    Buffering "buffering" "its first token waiting for a chunk, a buffer or the whole response",
    Polling "polling" "waiting for the next poll",
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parts([Nanos; Part::ALL.len()]);

impl Index<Part> for Parts {
    type Output = Nanos;
    fn index(&self, part: Part) -> &Nanos {
        &self.0[part as usize]
    }
}

impl IndexMut<Part> for Parts {
    fn index_mut(&mut self, part: Part) -> &mut Nanos {
        &mut self.0[part as usize]
    }
}

/// The parts of many requests, summed.
#[derive(Clone, Copy, Debug, Default)]
pub struct PartSums {
    requests: f64,
    nanos: [f64; Part::ALL.len()],
}

/// In milliseconds; NaN without requests.
#[derive(Clone, Copy, Debug)]
pub struct MeanParts([f64; Part::ALL.len()]);

impl PartSums {
    pub fn add(&mut self, parts: &Parts) {
        self.requests += 1.0;
        self.nanos.iter_mut().zip(&parts.0).for_each(|(sum, time)| *sum += time.0 as i64 as f64);
    }

    pub fn mean(&self) -> MeanParts {
        MeanParts(self.nanos.map(|nanos| nanos / self.requests / 1e6))
    }

    fn merge(&mut self, other: &Self, weight: f64) {
        self.requests += weight * other.requests;
        self.nanos.iter_mut().zip(other.nanos).for_each(|(sum, nanos)| *sum += weight * nanos);
    }
}

impl MeanParts {
    /// Of one request.
    pub fn of(parts: &Parts) -> Self {
        Self(parts.0.map(|time| time.0 as f64 / 1e6))
    }

    pub fn ms(&self, part: Part) -> f64 {
        self.0[part as usize]
    }

    /// The parts that take any time, with their milliseconds, the largest first.
    pub fn ranked(&self) -> Vec<(Part, f64)> {
        let mut parts: Vec<_> =
            Part::ALL.into_iter().map(|part| (part, self.ms(part))).filter(|part| part.1 > 0.0).collect();
        parts.sort_by(|a, b| b.1.total_cmp(&a.1));
        parts
    }
}

impl Default for MeanParts {
    fn default() -> Self {
        PartSums::default().mean()
    }
}

impl<'de> Deserialize<'de> for MeanParts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let by_name = FxHashMap::<String, f64>::deserialize(deserializer)?;
        Ok(Self(Part::ALL.map(|part| by_name.get(part.name()).copied().unwrap_or(f64::NAN))))
    }
}

impl Serialize for MeanParts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Part::ALL.map(|part| (part.name(), self.ms(part))))
    }
}

/// Parts summed in narrow bins of TTFT, so that no request's own need be kept.
#[derive(Debug, Default)]
pub struct PartsByTtft(FxHashMap<u32, PartSums>);

impl PartsByTtft {
    pub fn add(&mut self, ttft: Nanos, parts: &Parts) {
        // A float's exponent and first 8 bits: bins at most 0.4% wide.
        self.0.entry((ttft.0 as f32).to_bits() >> 15).or_default().add(parts);
    }

    /// The mean parts of the requests whose TTFT ranks from `from` to `to`, counted from the quickest.
    pub fn between(&self, from: f64, to: f64) -> MeanParts {
        let mut bins: Vec<_> = self.0.iter().collect();
        bins.sort_unstable_by_key(|bin| bin.0);
        let (mut sums, mut below) = (PartSums::default(), 0.0_f64);
        for (_, bin) in bins {
            let inside = (below + bin.requests).min(to) - below.max(from);
            sums.merge(bin, inside.max(0.0) / bin.requests);
            below += bin.requests;
        }
        sums.mean()
    }
}
