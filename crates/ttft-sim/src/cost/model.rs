//! A model's shape, and the counts that follow from it.

use serde::{Deserialize, Serialize};

use super::layers::{Heads, Layer, LayerGroup};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Bf16,
    Fp16,
    Fp8,
    Int4,
    #[serde(rename = "q4_k_m")]
    Q4KM,
    Nvfp4,
    Mxfp4,
}

impl Format {
    pub const ALL: [Self; 7] = [Self::Bf16, Self::Fp16, Self::Fp8, Self::Int4, Self::Q4KM, Self::Nvfp4, Self::Mxfp4];

    /// Bytes a weight, with its share of the scales.
    pub fn bytes(self) -> f64 {
        match self {
            Self::Bf16 | Self::Fp16 => 2.0,
            Self::Fp8 => 1.0,
            // A 16-bit scale and a 4-bit zero for every 128 weights, as AWQ and GPTQ keep them.
            Self::Int4 => 0.5 + 2.5 / 128.0,
            // GGUF's mix of 4- and 6-bit blocks, over a whole file of Llama-3.1-8B (llama.cpp, tools/quantize).
            Self::Q4KM => 4.8944 / 8.0,
            // An 8-bit scale for every 16 weights, or every 32.
            Self::Nvfp4 => 0.5 + 1.0 / 16.0,
            Self::Mxfp4 => 0.5 + 1.0 / 32.0,
        }
    }

    /// The two 16-bit formats take the same time.
    pub fn as_timed(self) -> Self {
        if self == Self::Fp16 { Self::Bf16 } else { self }
    }

    pub fn is_4_bit(self) -> bool {
        self.bytes() < 1.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum KvFormat {
    Bf16,
    Fp16,
    Fp8,
}

impl KvFormat {
    pub const ALL: [Self; 3] = [Self::Bf16, Self::Fp16, Self::Fp8];

    pub fn bytes(self) -> f64 {
        if self == Self::Fp8 { 1.0 } else { 2.0 }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub source: String,
    pub layers: Vec<LayerGroup>,
    pub hidden: u32,
    /// Of the layers that have no experts.
    #[serde(default)]
    pub mlp_width: u32,
    pub vocabulary: u32,
    pub context: u32,
    /// Whether the output head is the embedding.
    #[serde(default)]
    pub tied: bool,
    pub weights: Format,
    pub experts: Option<Experts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Experts {
    pub count: u32,
    /// Routed experts that each token goes to.
    pub active: u32,
    pub width: u32,
    /// Of the experts that every token goes through, together.
    #[serde(default)]
    pub shared_width: u32,
    /// The layers that have experts.
    pub layers: u32,
    /// The most nodes that the router sends one token to.
    pub node_limit: Option<u32>,
}

impl Model {
    /// The number of layers.
    pub fn depth(&self) -> u32 {
        self.layers.iter().map(|group| group.count).sum()
    }

    /// The sum of a figure over all layers.
    pub fn sum(&self, of_one: impl Fn(&LayerGroup) -> f64) -> f64 {
        self.layers.iter().map(|group| f64::from(group.count) * of_one(group)).sum()
    }

    /// The heads of each group of layers that restricts tensor parallelism.
    pub fn heads(&self) -> impl Iterator<Item = Heads> + Clone {
        self.layers.iter().filter_map(|group| group.kind().heads())
    }

    pub fn has_latent_attention(&self) -> bool {
        self.layers.iter().any(|group| matches!(group.layer, Layer::Mla(_)))
    }

    /// The tokens in the widest sliding window, or 0.
    pub fn window_tokens(&self) -> u32 {
        self.layers.iter().filter_map(|group| group.window).map(|window| window.tokens).max().unwrap_or(0)
    }

    /// The bytes that a sequence holds whatever its length.
    pub fn state_bytes(&self) -> f64 {
        self.sum(|group| group.kind().state_bytes())
    }

    pub fn expert_layers(&self) -> u32 {
        self.experts.map_or(0, |experts| experts.layers)
    }

    /// The MLP width that every token goes through, summed over the layers.
    pub fn dense_mlp_width(&self) -> f64 {
        let shared = self.experts.map_or(0.0, |experts| f64::from(experts.layers) * f64::from(experts.shared_width));
        f64::from(self.depth() - self.expert_layers()) * f64::from(self.mlp_width) + shared
    }

    /// Weights of the layers that every token uses, on each of `tp` GPUs.
    pub fn dense_params(&self, tp: u32) -> f64 {
        let routers = self.experts.map_or(0.0, |experts| f64::from(experts.layers) * f64::from(experts.count));
        self.sum(|group| group.kind().params(self.hidden, tp))
            + f64::from(self.hidden) * (3.0 * self.dense_mlp_width() / f64::from(tp) + routers)
    }

    /// Weights of one routed expert of every layer: gate, up and down.
    pub fn expert_params(&self) -> f64 {
        let width = self.experts.map_or(0.0, |experts| f64::from(experts.layers) * f64::from(experts.width));
        3.0 * f64::from(self.hidden) * width
    }

    pub fn head_params(&self) -> f64 {
        f64::from(self.vocabulary) * f64::from(self.hidden)
    }

    pub fn embedding_and_head_params(&self) -> f64 {
        self.head_params() * if self.tied { 1.0 } else { 2.0 }
    }

    pub fn total_params(&self) -> f64 {
        self.params_with(self.experts.map_or(0, |experts| experts.count))
    }

    pub fn active_params(&self) -> f64 {
        self.params_with(self.experts.map_or(0, |experts| experts.active))
    }

    fn params_with(&self, experts: u32) -> f64 {
        self.embedding_and_head_params() + self.dense_params(1) + f64::from(experts) * self.expert_params()
    }

    /// The format of the weights outside the routed experts: a 4-bit mixture keeps those in 16 bits.
    pub fn dense_format(&self) -> Format {
        if self.weights.is_4_bit() && self.experts.is_some() { self.embedding_format() } else { self.weights }
    }

    /// Only GGUF quantizes every tensor.
    pub fn embedding_format(&self) -> Format {
        if self.weights == Format::Q4KM { Format::Q4KM } else { Format::Bf16 }
    }
}
