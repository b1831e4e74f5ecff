//! The kinds of layer through which a token sees the tokens before it. Each kind has a file, and a variant of `Layer`.
//!
//! The MLPs and the experts that follow these layers are part of `Model`.

mod block_sparse;
mod compressed;
mod gated_delta_net;
mod gqa;
mod kda;
mod mamba;
mod mla;
mod recurrent;
mod sparse;
mod window;

pub use block_sparse::BlockSparse;
pub use compressed::Compressed;
pub use gated_delta_net::GatedDeltaNet;
pub use gqa::Gqa;
pub use kda::Kda;
pub use mamba::Mamba2;
pub use mla::Mla;
use serde::{Deserialize, Serialize};
pub use sparse::{Indexer, Sparse};
pub use window::{Reach, SlidingWindow};

use super::constants::{KERNEL_SOFTNESS, soft};
use super::{Constants, Gpu, KvFormat};

/// What every kind of layer answers. All figures are for one layer.
pub trait LayerKind {
    /// The kind's name in the field.
    fn name(&self) -> &'static str;

    /// What the kind's timings rest on.
    fn evidence(&self) -> Evidence;

    /// The heads that tensor parallelism must divide, if the layer restricts it.
    fn heads(&self) -> Option<Heads> {
        None
    }

    /// The weights on each of `tp` GPUs.
    fn params(&self, hidden: u32, tp: u32) -> f64;

    /// The multiplications by weights, each of which is a kernel.
    fn multiplications(&self) -> u32 {
        if self.is_latent() { 5 } else { 2 }
    }

    /// The elements of a token that go into the layer's last multiplication, which yields the hidden state.
    fn output_width(&self) -> f64;

    /// The elements that one token has between the layer's multiplications.
    fn activation_width(&self) -> f64;

    /// The KV bytes of each token on each of `tp` GPUs.
    fn kv_bytes(&self, _format: KvFormat, _tp: u32) -> f64 {
        0.0
    }

    /// The bytes that a sequence holds whatever its length, on each of `tp` GPUs.
    fn state_bytes(&self, _format: KvFormat, _tp: u32) -> f64 {
        0.0
    }

    /// Whether the layer sums a sequence's whole past up in its state. Engines keep such states apart from KV.
    fn is_recurrent(&self) -> bool {
        false
    }

    /// Whether one vector for each token serves as the key and the value of all heads.
    fn is_latent(&self) -> bool {
        false
    }

    /// The bytes that each of `tp` GPUs needs while a prompt attends to one cached token.
    fn workspace_bytes(&self, _tp: u32) -> f64 {
        0.0
    }

    /// The time of prefill and of decode, beyond that of multiplying by the weights.
    fn work(&self, device: &Device) -> Work;
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Gqa(Gqa),
    Mla(Mla),
    Sparse(Sparse),
    Compressed(Compressed),
    BlockSparse(BlockSparse),
    GatedDeltaNet(GatedDeltaNet),
    Kda(Kda),
    Mamba2(Mamba2),
}

/// So many layers of one kind and shape.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct LayerGroup {
    pub count: u32,
    #[serde(flatten)]
    pub layer: Layer,
    /// Without a window, the layers attend to the whole context.
    pub window: Option<SlidingWindow>,
}

/// What a kind's timings have been compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// Benchmarks of whole deployments.
    Benchmarks,
    /// Timings of the kind's own kernels, one at a time.
    Kernels,
    /// Nothing: the kind borrows the efficiencies of another.
    Borrowed,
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
    /// What the layer's small kernels take in every step, beyond those of plain attention.
    pub per_step: f64,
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
    /// The sequences that the GPU attends to side by side; 0 if the kernel shares its work out evenly.
    pub lanes: f64,
}

impl LayerGroup {
    pub fn kind(&self) -> &dyn LayerKind {
        match &self.layer {
            Layer::Gqa(layer) => layer,
            Layer::Mla(layer) => layer,
            Layer::Sparse(layer) => layer,
            Layer::Compressed(layer) => layer,
            Layer::BlockSparse(layer) => layer,
            Layer::GatedDeltaNet(layer) => layer,
            Layer::Kda(layer) => layer,
            Layer::Mamba2(layer) => layer,
        }
    }
}

impl Work {
    /// Adds the work of all of a group's layers.
    pub fn add(&mut self, group: &LayerGroup, device: &Device) {
        let (count, one) = (f64::from(group.count), group.kind().work(device));
        self.per_step += count * one.per_step;
        self.per_token += count * one.per_token;
        self.per_sequence += count * one.per_sequence;
        let reach = |own: Reach| group.window.map_or(own, SlidingWindow::reach);
        self.attention.extend(one.attention.iter().map(|one| one.scaled(count, reach(one.reach))));
    }
}

impl Attention {
    /// So many times the same work, for each token within another reach.
    fn scaled(self, factor: f64, reach: Reach) -> Self {
        let [per_pair, kv_read, per_query] = [self.per_pair, self.kv_read, self.per_query].map(|time| factor * time);
        Self { reach, per_pair, kv_read, per_query, lanes: self.lanes }
    }
}

impl Device<'_> {
    /// The seconds that a decode takes for one token's KV, of so many bytes. The kernel multiplies whole tiles, which
    /// takes `tile_flops` however few queries there are.
    fn read(&self, bytes: f64, tile_flops: f64) -> f64 {
        let reading = bytes / (self.gpu.memory_bandwidth * self.constants.kv_bandwidth);
        soft(reading, tile_flops / (1e12 * self.gpu.bf16_tflops * self.constants.kv_flops), KERNEL_SOFTNESS)
    }

    /// The seconds that this GPU's share of so many FLOPs takes in an attention kernel.
    fn compute(&self, flops: f64) -> f64 {
        flops / f64::from(self.tp) / (1e12 * self.gpu.bf16_tflops * self.constants.attention_flops)
    }

    /// Chooses between a kernel's figures on Hopper and on Blackwell. Any other GPU is given Hopper's.
    fn of_family<T: Copy>(&self, [hopper, blackwell]: [T; 2]) -> T {
        if self.gpu.tags.iter().any(|tag| tag == "blackwell") { blackwell } else { hopper }
    }
}
