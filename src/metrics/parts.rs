//! The named parts of TTFT.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use crate::time::Nanos;

/// In the order in which a request meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Network,
    FrontEnd,
    Queue,
    KvWait,
    Prefill,
    Reasoning,
    Interference,
    AllToAll,
    AllReduce,
    RankWait,
    Preempted,
    Buffering,
}

impl Part {
    pub const ALL: [Self; 12] = [
        Self::Network,
        Self::FrontEnd,
        Self::Queue,
        Self::KvWait,
        Self::Prefill,
        Self::Reasoning,
        Self::Interference,
        Self::AllToAll,
        Self::AllReduce,
        Self::RankWait,
        Self::Preempted,
        Self::Buffering,
    ];

    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn meaning(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Network => ("network", "the round trip"),
            Self::FrontEnd => ("front_end", "tokenizing on the way in, streaming on the way out"),
            Self::Queue => ("queue", "waiting for a place in the batch"),
            Self::KvWait => ("kv_wait", "waiting for KV memory"),
            Self::Prefill => ("prefill", "computing its own prompt"),
            Self::Reasoning => ("reasoning", "decoding its hidden reasoning"),
            Self::Interference => ("interference", "what other requests add to its steps"),
            Self::AllToAll => ("all_to_all", "sending tokens to their experts and back"),
            Self::AllReduce => ("all_reduce", "summing over tensor-parallel GPUs"),
            Self::RankWait => ("rank_wait", "waiting for a slower rank"),
            Self::Preempted => ("preempted", "waiting and recomputing after it lost its memory"),
            Self::Buffering => ("buffering", "its first answer token waiting for a chunk of the stream to fill"),
        }
    }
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
pub struct MeanParts {
    requests: f64,
    nanos: [f64; Part::ALL.len()],
}

impl MeanParts {
    pub fn add(&mut self, parts: &Parts) {
        self.merge(&Self { requests: 1.0, nanos: parts.0.map(|time| time.0 as i64 as f64) }, 1.0);
    }

    /// The mean in milliseconds; NaN without requests.
    pub fn ms(&self, part: Part) -> f64 {
        self.nanos[part as usize] / self.requests / 1e6
    }

    fn merge(&mut self, other: &Self, weight: f64) {
        self.requests += weight * other.requests;
        self.nanos.iter_mut().zip(other.nanos).for_each(|(sum, nanos)| *sum += weight * nanos);
    }
}

impl Serialize for MeanParts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Part::ALL.map(|part| (part.name(), self.ms(part))))
    }
}

/// Parts summed in narrow bins of TTFT, so that no request's own need be kept.
#[derive(Debug, Default)]
pub struct PartsByTtft(FxHashMap<u32, MeanParts>);

impl PartsByTtft {
    pub fn add(&mut self, ttft: Nanos, parts: &Parts) {
        // A float's exponent and first 8 bits: bins at most 0.4% wide.
        self.0.entry((ttft.0 as f32).to_bits() >> 15).or_default().add(parts);
    }

    /// The mean parts of the requests whose TTFT ranks from `from` to `to`, counted from the quickest.
    pub fn between(&self, from: f64, to: f64) -> MeanParts {
        let mut bins: Vec<_> = self.0.iter().collect();
        bins.sort_unstable_by_key(|bin| bin.0);
        let (mut mean, mut below) = (MeanParts::default(), 0.0_f64);
        for (_, bin) in bins {
            let inside = (below + bin.requests).min(to) - below.max(from);
            mean.merge(bin, inside.max(0.0) / bin.requests);
            below += bin.requests;
        }
        mean
    }
}
