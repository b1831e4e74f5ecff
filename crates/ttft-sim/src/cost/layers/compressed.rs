//! DeepSeek-V4's compressed attention. Every `ratio` tokens are merged into one entry of KV, and a query also sees a short
//! window of single tokens.
//!
//! A layer with an indexer attends to the best entries (CSA). A layer without one attends to them all (HCA).

use serde::{Deserialize, Serialize};

use super::sparse::Kernel;
use super::{Device, Evidence, Heads, Indexer, LayerKind, Reach, Work};
use crate::cost::KvFormat;

/// The kernels' efficiencies on Hopper and on Blackwell, with an indexer and without.
const CSA: [Kernel; 2] = [
    Kernel { extra_us: 39.0, scan: [0.36, 0.25], attend: [0.35, 0.24] },
    Kernel { extra_us: 48.0, scan: [0.25, 0.20], attend: [0.26, 0.21] },
];
const HCA: [Kernel; 2] = [
    Kernel { extra_us: 15.0, attend: [0.37, 0.11], ..CSA[0] },
    Kernel { extra_us: 24.0, attend: [0.30, 0.07], ..CSA[1] },
];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Compressed {
    pub heads: u32,
    /// The width of an entry, which is both key and value; and its positional part.
    pub head_dim: u32,
    pub rope_dim: u32,
    pub query_rank: u32,
    /// The heads' output is narrowed to `output_rank` in each of so many groups.
    pub output_groups: u32,
    pub output_rank: u32,
    /// The latest tokens, which are kept singly.
    pub recent: u32,
    /// A layer with a ratio of 0 has only those.
    pub ratio: u32,
    pub indexer: Option<Indexer>,
    /// The entries that a query attends to, if an indexer chooses them.
    pub top_k: u32,
}

impl Compressed {
    /// In FP8, the positional part keeps 16 bits, and the scales take 8 bytes.
    fn entry_bytes(&self, format: KvFormat) -> f64 {
        let beyond = if format == KvFormat::Fp8 { self.rope_dim + 8 } else { 0 };
        f64::from(self.head_dim) * format.bytes() + f64::from(beyond)
    }

    fn entries_per_token(&self) -> f64 {
        if self.ratio == 0 { 0.0 } else { f64::from(self.ratio).recip() }
    }

    fn query_width(&self) -> f64 {
        f64::from(self.heads) * f64::from(self.head_dim)
    }
}

impl LayerKind for Compressed {
    fn name(&self) -> &'static str {
        "compressed attention"
    }

    fn evidence(&self) -> Evidence {
        Evidence::Kernels
    }

    fn heads(&self) -> Option<Heads> {
        Some(Heads { query: self.heads, kv: 1 })
    }

    fn params(&self, hidden: u32, tp: u32) -> f64 {
        let indexer = self.indexer.map_or(0.0, |indexer| indexer.params(hidden, self.query_rank));
        // A compressor has a value and a gate. With an indexer there are two, and each entry overlaps the one before it.
        let compressors = match self.indexer {
            Some(indexer) => 4.0 * (f64::from(self.head_dim) + f64::from(indexer.head_dim)),
            None => 2.0 * f64::from(self.head_dim) * self.entries_per_token().ceil(),
        };
        let [hidden, query_rank, output_rank, head_dim] =
            [hidden, self.query_rank, self.output_rank, self.head_dim].map(f64::from);
        let split = self.query_width() * (query_rank + output_rank) + self.output_width() * hidden;
        hidden * (query_rank + head_dim + compressors) + indexer + split / f64::from(tp)
    }

    fn output_width(&self) -> f64 {
        f64::from(self.output_groups) * f64::from(self.output_rank)
    }

    /// The query and the output.
    fn activation_width(&self) -> f64 {
        2.0 * self.query_width()
    }

    fn kv_bytes(&self, format: KvFormat, _tp: u32) -> f64 {
        self.entry_bytes(format) * self.entries_per_token() + self.indexer.map_or(0.0, Indexer::bytes_per_token)
    }

    fn state_bytes(&self, format: KvFormat, _tp: u32) -> f64 {
        self.entry_bytes(format) * f64::from(self.recent)
    }

    fn is_latent(&self) -> bool {
        true
    }

    fn work(&self, device: &Device) -> Work {
        let kernel = device.of_family(if self.indexer.is_some() { CSA } else { HCA });
        let recent = kernel.attending(self.heads, Reach::AtMost(self.recent), device);
        let reach = self.indexer.map_or(Reach::All, |_| Reach::AtMost(self.top_k.saturating_mul(self.ratio)));
        let entries = (self.ratio > 0).then(|| recent.scaled(self.entries_per_token(), reach));
        let scanning = self.indexer.map(|indexer| kernel.scanning(indexer, device));
        let attention = [Some(recent), entries, scanning].into_iter().flatten().collect();
        Work { per_step: 1e-6 * kernel.extra_us, attention, ..Work::default() }
    }
}
