//! DeepSeek's sparse attention, as in DeepSeek-V3.2 and GLM-5. An indexer scans a small key for each token of the context,
//! and latent attention then reads only the best tokens.

use serde::{Deserialize, Serialize};

use super::{Attention, Device, Evidence, Heads, LayerKind, Mla, Reach, Work};
use crate::cost::KvFormat;

/// The kernels' efficiencies on Hopper and on Blackwell.
const KERNELS: [Kernel; 2] = [
    Kernel { extra_us: 59.0, scan: [0.46, 0.71], attend: [0.40, 0.28] },
    Kernel { extra_us: 55.0, scan: [0.37, 0.56], attend: [0.60, 0.34] },
];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Sparse {
    pub latent: Mla,
    /// The tokens that a query attends to.
    pub top_k: u32,
    /// A layer without an indexer takes the choice of an earlier layer.
    pub indexer: Option<Indexer>,
}

/// Each GPU runs the whole indexer, whatever the layout.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Indexer {
    pub heads: u32,
    pub head_dim: u32,
    /// The tokens that share one key.
    pub ratio: u32,
}

/// The figures of kernels that attend sparsely, fitted to the timings in `validation/sparse_attention_layer.csv`.
/// Each pair holds a share of the GPU's peak in prefill, and then in decode.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    /// The least time of the whole layer, less that of a layer of plain latent attention.
    pub extra_us: f64,
    /// The indexer is bound by arithmetic in prefill, and by the memory in decode.
    pub scan: [f64; 2],
    pub attend: [f64; 2],
}

impl Indexer {
    /// The queries come from a vector of width `query_from`. The key and each head's weight come from the hidden state.
    pub(super) fn params(self, hidden: u32, query_from: u32) -> f64 {
        let [heads, head_dim, hidden, query_from] = [self.heads, self.head_dim, hidden, query_from].map(f64::from);
        query_from * heads * head_dim + hidden * (head_dim + heads)
    }

    /// A key is always in FP8, with a 32-bit scale.
    pub(super) fn bytes_per_token(self) -> f64 {
        (f64::from(self.head_dim) + 4.0) / f64::from(self.ratio)
    }
}

impl Kernel {
    /// The indexer's work for each token of the context.
    pub fn scanning(self, indexer: Indexer, device: &Device) -> Attention {
        // The fit counts these FLOPs for each key, whatever the indexer's heads: choosing the best keys takes much of the time.
        const FLOPS: f64 = 8192.0;
        Attention {
            reach: Reach::All,
            per_pair: FLOPS / f64::from(indexer.ratio) / (1e12 * device.gpu.bf16_tflops * self.scan[0]),
            kv_read: 0.0,
            per_query: indexer.bytes_per_token() / (device.gpu.memory_bandwidth * self.scan[1]),
            lanes: 0.0,
        }
    }

    /// The work for each entry that a query attends to. The kernels compute at least 64 heads, however few a GPU has.
    pub fn attending(self, heads: u32, reach: Reach, device: &Device) -> Attention {
        // A key has 576 elements, and a value 512.
        const FLOPS_A_HEAD: f64 = 2.0 * (576.0 + 512.0);
        let at_peak = FLOPS_A_HEAD * f64::from((heads / device.tp).max(64)) / (1e12 * device.gpu.bf16_tflops);
        let [per_pair, per_query] = self.attend.map(|share| at_peak / share);
        Attention { reach, per_pair, kv_read: 0.0, per_query, lanes: 0.0 }
    }
}

impl LayerKind for Sparse {
    fn name(&self) -> &'static str {
        "sparse attention"
    }

    fn evidence(&self) -> Evidence {
        Evidence::Kernels
    }

    fn heads(&self) -> Option<Heads> {
        self.latent.heads()
    }

    fn params(&self, hidden: u32, tp: u32) -> f64 {
        let indexer = self.indexer.map_or(0.0, |indexer| indexer.params(hidden, self.latent.query_from(hidden)));
        self.latent.params(hidden, tp) + indexer
    }

    fn output_width(&self) -> f64 {
        self.latent.output_width()
    }

    fn activation_width(&self) -> f64 {
        self.latent.activation_width()
    }

    /// In FP8, the positional part keeps 16 bits, and every 128 elements of the rest have a 32-bit scale.
    fn kv_bytes(&self, format: KvFormat, tp: u32) -> f64 {
        let beyond = if format == KvFormat::Fp8 { self.latent.rope_dim + self.latent.kv_rank / 32 } else { 0 };
        self.latent.kv_bytes(format, tp) + f64::from(beyond) + self.indexer.map_or(0.0, Indexer::bytes_per_token)
    }

    fn is_latent(&self) -> bool {
        true
    }

    fn workspace_bytes(&self, tp: u32) -> f64 {
        self.latent.workspace_bytes(tp)
    }

    fn work(&self, device: &Device) -> Work {
        let kernel = device.of_family(KERNELS);
        let attending = kernel.attending(self.latent.heads, Reach::AtMost(self.top_k), device);
        let scanning = self.indexer.map(|indexer| kernel.scanning(indexer, device));
        Work {
            per_step: self.indexer.map_or(0.0, |_| 1e-6 * kernel.extra_us),
            attention: scanning.into_iter().chain([attending]).collect(),
            ..Work::default()
        }
    }
}
