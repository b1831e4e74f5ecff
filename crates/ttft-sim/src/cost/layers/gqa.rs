//! Grouped-query attention, as in Llama. Multi-head attention is the case with as many KV heads as query heads.

use serde::{Deserialize, Serialize};

use super::{Attention, Device, Evidence, Heads, LayerKind, Reach, Work};
use crate::cost::KvFormat;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Gqa {
    pub heads: u32,
    pub kv_heads: u32,
    pub head_dim: u32,
    /// The width of a value, if it is not that of a key.
    pub value_dim: Option<u32>,
    /// Whether a gate as wide as the output scales it, as in Qwen3-Next.
    #[serde(default)]
    pub gated: bool,
    /// Whether one matrix yields both key and value, as in Gemma 4. The cache still holds both.
    #[serde(default)]
    pub key_is_value: bool,
}

impl Gqa {
    /// The elements of one head's key and value.
    fn pair_dim(&self) -> f64 {
        f64::from(self.head_dim) + f64::from(self.value_dim.unwrap_or(self.head_dim))
    }

    /// The KV heads on each of `tp` GPUs. A KV head is never cut up, so wide layouts hold copies.
    fn own_kv_heads(&self, tp: u32) -> f64 {
        self.kv_heads.div_ceil(tp).into()
    }

    pub(super) fn attention(&self, device: &Device) -> Attention {
        /// A tile has 128 queries, and takes two FLOPs for each of them and each element of KV.
        const TILE_FLOPS: f64 = 256.0;
        let (per_pair, kv_heads) =
            (device.compute(2.0 * f64::from(self.heads) * self.pair_dim()), self.own_kv_heads(device.tp));
        Attention {
            reach: Reach::All,
            per_pair,
            kv_read: device.read(self.kv_bytes(device.kv, device.tp), TILE_FLOPS * kv_heads * self.pair_dim()),
            per_query: per_pair,
            lanes: device.constants.attention_lanes / kv_heads,
        }
    }
}

impl LayerKind for Gqa {
    fn name(&self) -> &'static str {
        "grouped attention"
    }

    fn evidence(&self) -> Evidence {
        Evidence::Benchmarks
    }

    fn heads(&self) -> Option<Heads> {
        Some(Heads { query: self.heads, kv: self.kv_heads })
    }

    fn params(&self, hidden: u32, tp: u32) -> f64 {
        let projected = if self.key_is_value { self.head_dim.into() } else { self.pair_dim() };
        f64::from(hidden) * (self.activation_width() / f64::from(tp) + self.own_kv_heads(tp) * projected)
    }

    fn output_width(&self) -> f64 {
        f64::from(self.heads) * f64::from(self.value_dim.unwrap_or(self.head_dim))
    }

    /// The query, the output, and any gate.
    fn activation_width(&self) -> f64 {
        f64::from(self.heads) * self.pair_dim() + if self.gated { self.output_width() } else { 0.0 }
    }

    fn kv_bytes(&self, format: KvFormat, tp: u32) -> f64 {
        self.own_kv_heads(tp) * self.pair_dim() * format.bytes()
    }

    fn work(&self, device: &Device) -> Work {
        Work { attention: vec![self.attention(device)], ..Work::default() }
    }
}
