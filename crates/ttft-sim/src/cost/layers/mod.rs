//! The kinds of layer through which a token sees the tokens before it. Each kind has a file, and a variant of `Layer`.
//!
//! The MLPs and the experts that follow these layers are part of `Model`.

mod gqa;
mod linear;
mod mla;
mod window;

pub use gqa::Gqa;
pub use linear::GatedDeltaNet;
pub use mla::Mla;
use serde::Deserialize;
pub use window::{Reach, SlidingWindow};

use super::{Constants, Gpu, KvFormat};

/// What every kind of layer answers. All figures are for one layer.
pub trait LayerKind {
    /// The heads that tensor parallelism must divide, if the layer restricts it.
    fn heads(&self) -> Option<Heads> {
        None
    }

    /// The weights on each of `tp` GPUs.
    fn params(&self, hidden: u32, tp: u32) -> f64;

    /// The elements that one token has between the layer's multiplications.
    fn activation_width(&self) -> f64;

    /// The KV bytes of each token on each of `tp` GPUs.
    fn kv_bytes(&self, _format: KvFormat, _tp: u32) -> f64 {
        0.0
    }

    /// The bytes that a sequence holds whatever its length, on all GPUs together.
    fn state_bytes(&self) -> f64 {
        0.0
    }

    /// The time of prefill and of decode, beyond that of multiplying by the weights.
    fn work(&self, device: &Device) -> Work;
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Gqa(Gqa),
    Mla(Mla),
    GatedDeltaNet(GatedDeltaNet),
}

/// So many layers of one kind and shape.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct LayerGroup {
    pub count: u32,
    #[serde(flatten)]
    pub layer: Layer,
    /// Without a window, the layers attend to the whole context.
    pub window: Option<SlidingWindow>,
}

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub query: u32,
    pub kv: u32,
}

/// One of the `tp` GPUs that share a layer.
pub struct Device<'a> {
    pub gpu: &'a Gpu,
    pub constants: &'a Constants,
    pub kv: KvFormat,
    pub tp: u32,
}

/// Seconds on one GPU.
#[derive(Clone, Debug, Default)]
pub struct Work {
    pub per_token: f64,
    pub per_sequence: f64,
    pub attention: Vec<Attention>,
}

/// The seconds that it takes to attend to the context.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    pub reach: Reach,
    /// Prefill: for each pair of a query and a key.
    pub per_pair: f64,
    /// Decode: reading one token's KV, and one query's arithmetic for that token. The two overlap.
    pub kv_read: f64,
    pub per_query: f64,
    /// With so many decodes in a batch, the KV is read at half the full speed.
    pub ramp: f64,
}

impl LayerGroup {
    pub fn kind(&self) -> &dyn LayerKind {
        match &self.layer {
            Layer::Gqa(layer) => layer,
            Layer::Mla(layer) => layer,
            Layer::GatedDeltaNet(layer) => layer,
        }
    }

    /// The work of all the group's layers.
    pub fn work(&self, device: &Device) -> Work {
        let (count, Work { per_token, per_sequence, attention }) = (f64::from(self.count), self.kind().work(device));
        let of_all = |one: Attention| Attention {
            reach: self.window.map_or(one.reach, SlidingWindow::reach),
            per_pair: count * one.per_pair,
            kv_read: count * one.kv_read,
            per_query: count * one.per_query,
            ramp: one.ramp,
        };
        let attention = attention.into_iter().map(of_all).collect();
        Work { per_token: count * per_token, per_sequence: count * per_sequence, attention }
    }
}

impl Device<'_> {
    /// The seconds that it takes to read so many bytes of KV or of a state.
    fn read(&self, bytes: f64) -> f64 {
        bytes / (self.gpu.memory_bandwidth * self.constants.kv_bandwidth)
    }

    /// The seconds that this GPU's share of so many FLOPs takes in an attention kernel.
    fn compute(&self, flops: f64, format: super::Format) -> f64 {
        flops / f64::from(self.tp) / self.constants.flops(self.gpu, format, self.constants.attention_flops)
    }
}
