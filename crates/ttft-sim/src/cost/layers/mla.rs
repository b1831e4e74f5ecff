//! DeepSeek's multi-head latent attention: one compressed vector for each token serves every head.

use serde::Deserialize;

use super::{Attention, Device, Heads, LayerKind, Reach, Work};
use crate::cost::{Format, KvFormat};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mla {
    pub heads: u32,
    /// The width that queries are compressed to; 0 if they are not compressed.
    pub query_rank: u32,
    pub kv_rank: u32,
    pub nope_dim: u32,
    pub rope_dim: u32,
    pub value_dim: u32,
}

impl LayerKind for Mla {
    fn heads(&self) -> Option<Heads> {
        Some(Heads { query: self.heads, kv: 1 })
    }

    fn params(&self, hidden: u32, tp: u32) -> f64 {
        let [hidden, heads, query_rank, kv_rank, nope, rope, value] =
            [hidden, self.heads / tp, self.query_rank, self.kv_rank, self.nope_dim, self.rope_dim, self.value_dim]
                .map(f64::from);
        let query_from = if query_rank > 0.0 { query_rank } else { hidden };
        let down = hidden * (query_rank + kv_rank + rope);
        down + heads * (query_from * (nope + rope) + kv_rank * (nope + value) + value * hidden)
    }

    /// The query and the output.
    fn activation_width(&self) -> f64 {
        f64::from(self.heads) * [self.nope_dim, self.rope_dim, self.value_dim].map(f64::from).iter().sum::<f64>()
    }

    /// The latent vector cannot be split, so each GPU holds a copy.
    fn kv_bytes(&self, format: KvFormat, _tp: u32) -> f64 {
        (f64::from(self.kv_rank) + f64::from(self.rope_dim)) * format.bytes()
    }

    fn work(&self, device: &Device) -> Work {
        // A prompt unpacks the latent vectors. A decode attends to them as they are, which takes more arithmetic.
        let decode_width = f64::from(self.heads) * (2.0 * f64::from(self.kv_rank) + f64::from(self.rope_dim));
        let attention = Attention {
            reach: Reach::All,
            per_pair: device.compute(2.0 * self.activation_width(), Format::Bf16),
            kv_read: device.read(self.kv_bytes(device.kv, device.tp)),
            per_query: device.compute(2.0 * decode_width, Format::Bf16),
            ramp: device.constants.kv_ramp,
        };
        Work { attention: vec![attention], ..Work::default() }
    }
}
