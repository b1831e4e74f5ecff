//! Kimi Delta Attention: the delta rule with a gate for each channel, as in Kimi-K3. Its state has 32 bits.

use serde::{Deserialize, Serialize};

use super::recurrent::{Kernel, State};
use super::{Device, Evidence, LayerKind, Work};
use crate::cost::KvFormat;

/// The kernels' efficiencies on Hopper and on Blackwell.
const KERNELS: [Kernel; 2] = [
    Kernel { bandwidth: 0.88, serial_us: 0.072, flops: 0.087 },
    Kernel { bandwidth: 0.75, serial_us: 0.063, flops: 0.053 },
];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Kda {
    pub heads: u32,
    pub head_dim: u32,
    /// The tokens that the layer's convolution spans.
    pub convolution: u32,
    /// Whether the output's gate has a matrix of full size. Otherwise it passes through the width of one head.
    pub full_rank_gate: bool,
}

impl Kda {
    fn state(&self) -> State {
        State {
            matrices: self.output_width() * f64::from(self.head_dim),
            matrix_bits: 32,
            inputs: 3.0 * self.output_width() * f64::from(self.convolution - 1),
        }
    }
}

impl LayerKind for Kda {
    fn name(&self) -> &'static str {
        "linear attention (KDA)"
    }

    fn evidence(&self) -> Evidence {
        Evidence::Kernels
    }

    /// The query, the key, the value and the output; the gate that forgets, which has a low rank; and the output's gate.
    fn params(&self, hidden: u32, tp: u32) -> f64 {
        let (hidden, width) = (f64::from(hidden), self.output_width() / f64::from(tp));
        let low_rank = f64::from(self.head_dim) * (hidden + width);
        4.0 * hidden * width + low_rank + if self.full_rank_gate { hidden * width } else { low_rank }
    }

    fn output_width(&self) -> f64 {
        f64::from(self.heads) * f64::from(self.head_dim)
    }

    /// The query, the key, the value, two gates and the output.
    fn activation_width(&self) -> f64 {
        6.0 * self.output_width()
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
