//! Linear attention by the gated delta rule, as in Qwen3-Next and Qwen3.5. A layer keeps a state in place of KV.

use serde::{Deserialize, Serialize};

use super::recurrent::{Kernel, State};
use super::{Device, Evidence, LayerKind, Work};
use crate::cost::KvFormat;

/// The kernels' efficiencies on Hopper and on Blackwell. The bandwidth is what vLLM and SGLang reach.
pub(super) const KERNELS: [Kernel; 2] = [
    Kernel { bandwidth: 0.83, serial_us: 0.046, flops: 0.26 },
    Kernel { bandwidth: 0.83, serial_us: 0.036, flops: 0.16 },
];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct GatedDeltaNet {
    pub key_heads: u32,
    pub key_dim: u32,
    pub value_heads: u32,
    pub value_dim: u32,
    /// The tokens that the layer's convolution spans.
    pub convolution: u32,
    pub state_bits: u32,
}

impl GatedDeltaNet {
    /// A token's elements of query, key and value.
    fn mixed_width(&self) -> f64 {
        2.0 * f64::from(self.key_heads) * f64::from(self.key_dim) + self.output_width()
    }

    fn state(&self) -> State {
        State {
            matrices: self.output_width() * f64::from(self.key_dim),
            matrix_bits: self.state_bits,
            inputs: self.mixed_width() * f64::from(self.convolution - 1),
        }
    }
}

impl LayerKind for GatedDeltaNet {
    fn name(&self) -> &'static str {
        "linear attention (Gated DeltaNet)"
    }

    fn evidence(&self) -> Evidence {
        Evidence::Kernels
    }

    fn params(&self, hidden: u32, tp: u32) -> f64 {
        f64::from(hidden) * self.activation_width() / f64::from(tp)
    }

    fn output_width(&self) -> f64 {
        f64::from(self.value_heads) * f64::from(self.value_dim)
    }

    /// The query, the key, the value, a gate and the output.
    fn activation_width(&self) -> f64 {
        self.mixed_width() + 2.0 * self.output_width()
    }

    fn state_bytes(&self, _format: KvFormat, tp: u32) -> f64 {
        self.state().bytes(tp)
    }

    fn is_recurrent(&self) -> bool {
        true
    }

    fn work(&self, device: &Device) -> Work {
        self.state().work(device, KERNELS)
    }
}
