//! Grouped-query attention, as in Llama. Multi-head attention is the case with as many KV heads as query heads.

use serde::Deserialize;

use super::{Attention, Device, Heads, LayerKind, Reach, Work};
use crate::cost::{Format, KvFormat};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gqa {
    pub heads: u32,
    pub kv_heads: u32,
    pub head_dim: u32,
    /// Whether a gate as wide as the query scales the output, as in Qwen3-Next.
    #[serde(default)]
    pub gated: bool,
}

impl Gqa {
    fn query_width(&self) -> f64 {
        f64::from(self.heads) * f64::from(self.head_dim)
    }

    /// A token's elements of key and value on each of `tp` GPUs. A KV head is never cut up, so wide layouts hold copies.
    fn kv_width(&self, tp: u32) -> f64 {
        2.0 * f64::from(self.kv_heads.div_ceil(tp)) * f64::from(self.head_dim)
    }
}

impl LayerKind for Gqa {
    fn heads(&self) -> Option<Heads> {
        Some(Heads { query: self.heads, kv: self.kv_heads })
    }

    fn params(&self, hidden: u32, tp: u32) -> f64 {
        f64::from(hidden) * (self.activation_width() / f64::from(tp) + self.kv_width(tp))
    }

    /// The query, the output, and any gate.
    fn activation_width(&self) -> f64 {
        self.query_width() * if self.gated { 3.0 } else { 2.0 }
    }

    fn kv_bytes(&self, format: KvFormat, tp: u32) -> f64 {
        self.kv_width(tp) * format.bytes()
    }

    fn work(&self, device: &Device) -> Work {
        // The kernels multiply an 8-bit KV as it is, on a GPU that can.
        let is_narrow = device.kv == KvFormat::Fp8 && device.gpu.fp8_tflops.is_some();
        let per_pair = device.compute(4.0 * self.query_width(), if is_narrow { Format::Fp8 } else { Format::Bf16 });
        let attention = Attention {
            reach: Reach::All,
            per_pair,
            kv_read: device.read(self.kv_bytes(device.kv, device.tp)),
            per_query: per_pair,
            ramp: device.constants.kv_ramp / f64::from(self.kv_heads.div_ceil(device.tp)),
        };
        Work { attention: vec![attention], ..Work::default() }
    }
}
