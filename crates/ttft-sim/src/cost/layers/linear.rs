//! Linear attention by the gated delta rule, as in Qwen3-Next. A layer keeps a state of fixed size in place of KV.

use serde::Deserialize;

use super::{Device, LayerKind, Work};
use crate::cost::Format;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GatedDeltaNet {
    pub key_heads: u32,
    pub key_dim: u32,
    pub value_heads: u32,
    pub value_dim: u32,
    /// The tokens that the layer's convolution spans.
    pub convolution: u32,
}

impl GatedDeltaNet {
    /// A token's elements of query, key and value.
    fn mixed_width(&self) -> f64 {
        2.0 * f64::from(self.key_heads) * f64::from(self.key_dim) + self.value_width()
    }

    fn value_width(&self) -> f64 {
        f64::from(self.value_heads) * f64::from(self.value_dim)
    }

    /// The elements of the matrices that stand for a sequence's past.
    fn matrices(&self) -> f64 {
        self.value_width() * f64::from(self.key_dim)
    }
}

impl LayerKind for GatedDeltaNet {
    fn params(&self, hidden: u32, tp: u32) -> f64 {
        f64::from(hidden) * self.activation_width() / f64::from(tp)
    }

    /// The query, the key, the value, a gate and the output.
    fn activation_width(&self) -> f64 {
        self.mixed_width() + 2.0 * self.value_width()
    }

    /// The matrices and the convolution's last inputs, in 16 bits.
    fn state_bytes(&self) -> f64 {
        2.0 * (self.matrices() + self.mixed_width() * f64::from(self.convolution - 1))
    }

    fn work(&self, device: &Device) -> Work {
        Work {
            // The delta rule multiplies by each matrix three times: to recall, to update and to read.
            per_token: device.compute(6.0 * self.matrices(), Format::Bf16),
            // Each step reads the state, and writes it back.
            per_sequence: device.read(2.0 * self.state_bytes() / f64::from(device.tp)),
            attention: Vec::new(),
        }
    }
}
