//! A Mamba-2 state-space layer, as in Nemotron. No timing of its scan is known, so it takes Gated DeltaNet's figures.

use serde::{Deserialize, Serialize};

use super::recurrent::State;
use super::{Device, Evidence, LayerKind, Work, gated_delta_net};
use crate::cost::KvFormat;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Mamba2 {
    pub heads: u32,
    pub head_dim: u32,
    pub state_size: u32,
    /// The groups of heads that share the vectors B and C.
    pub groups: u32,
    /// The tokens that the layer's convolution spans.
    pub convolution: u32,
    pub state_bits: u32,
}

impl Mamba2 {
    /// A token's elements of input, B and C.
    fn mixed_width(&self) -> f64 {
        self.output_width() + 2.0 * f64::from(self.groups) * f64::from(self.state_size)
    }

    fn state(&self) -> State {
        State {
            matrices: self.output_width() * f64::from(self.state_size),
            matrix_bits: self.state_bits,
            inputs: self.mixed_width() * f64::from(self.convolution - 1),
        }
    }
}

impl LayerKind for Mamba2 {
    fn name(&self) -> &'static str {
        "Mamba-2"
    }

    fn evidence(&self) -> Evidence {
        Evidence::Borrowed
    }

    fn params(&self, hidden: u32, tp: u32) -> f64 {
        f64::from(hidden) * self.activation_width() / f64::from(tp)
    }

    fn output_width(&self) -> f64 {
        f64::from(self.heads) * f64::from(self.head_dim)
    }

    /// The input, B and C, each head's step size, a gate and the output.
    fn activation_width(&self) -> f64 {
        self.mixed_width() + f64::from(self.heads) + 2.0 * self.output_width()
    }

    fn state_bytes(&self, _format: KvFormat, tp: u32) -> f64 {
        self.state().bytes(tp)
    }

    fn is_recurrent(&self) -> bool {
        true
    }

    fn work(&self, device: &Device) -> Work {
        self.state().work(device, gated_delta_net::KERNELS)
    }
}
