//! DeepSeek's multi-head latent attention: one compressed vector for each token serves every head.

use serde::{Deserialize, Serialize};

use super::{Attention, Device, Evidence, Heads, LayerKind, Reach, Work};
use crate::cost::KvFormat;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Mla {
    pub heads: u32,
    /// The width that queries are compressed to; 0 if they are not compressed.
    pub query_rank: u32,
    pub kv_rank: u32,
    pub nope_dim: u32,
    pub rope_dim: u32,
    pub value_dim: u32,
    /// Whether a gate as wide as the output scales it, as in Kimi-K3.
    #[serde(default)]
    pub gated: bool,
}

impl Mla {
    /// The width of the vector that the queries are made from.
    pub(super) fn query_from(&self, hidden: u32) -> u32 {
        if self.query_rank > 0 { self.query_rank } else { hidden }
    }
}

impl LayerKind for Mla {
    fn name(&self) -> &'static str {
        "latent attention"
    }

    fn evidence(&self) -> Evidence {
        Evidence::Benchmarks
    }

    fn heads(&self) -> Option<Heads> {
        Some(Heads { query: self.heads, kv: 1 })
    }

    fn params(&self, hidden: u32, tp: u32) -> f64 {
        let (query_from, outputs) = (f64::from(self.query_from(hidden)), if self.gated { 2.0 } else { 1.0 });
        let [hidden, heads, query_rank, kv_rank, nope, rope, value] =
            [hidden, self.heads / tp, self.query_rank, self.kv_rank, self.nope_dim, self.rope_dim, self.value_dim]
                .map(f64::from);

        let down = hidden * (query_rank + kv_rank + rope);
        down + heads * (query_from * (nope + rope) + kv_rank * (nope + value) + outputs * value * hidden)
    }

    fn output_width(&self) -> f64 {
        f64::from(self.heads) * f64::from(self.value_dim)
    }

    /// The query and the output.
    fn activation_width(&self) -> f64 {
        f64::from(self.heads) * [self.nope_dim, self.rope_dim, self.value_dim].map(f64::from).iter().sum::<f64>()
    }

    /// The latent vector cannot be split, so each GPU holds a copy.
    fn kv_bytes(&self, format: KvFormat, _tp: u32) -> f64 {
        (f64::from(self.kv_rank) + f64::from(self.rope_dim)) * format.bytes()
    }

    fn is_latent(&self) -> bool {
        true
    }

    /// A prompt unpacks each cached vector into a 16-bit key and value for every head.
    fn workspace_bytes(&self, tp: u32) -> f64 {
        2.0 * f64::from(self.heads / tp) * (f64::from(self.nope_dim) + f64::from(self.value_dim))
    }

    fn work(&self, device: &Device) -> Work {
        // A prompt unpacks the latent vectors. A decode attends to them as they are, which takes more arithmetic.
        let flops_a_head = 2.0 * (2.0 * f64::from(self.kv_rank) + f64::from(self.rope_dim));
        // A tile has at least 64 heads.
        let tile_flops = flops_a_head * f64::from((self.heads / device.tp).max(64));
        let attention = Attention {
            reach: Reach::All,
            per_pair: device.compute(2.0 * self.activation_width()),
            kv_read: device.read(self.kv_bytes(device.kv, device.tp), tile_flops),
            per_query: flops_a_head * f64::from(self.heads / device.tp) / device.gpu.flops(device.kv.format()),
            lanes: device.constants.attention_lanes,
        };
        Work { attention: vec![attention], ..Work::default() }
    }
}
