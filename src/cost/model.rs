//! A model's shape, and the counts that follow from it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, schemars::JsonSchema)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KvFormat {
    Bf16,
    Fp16,
    Fp8,
}

impl KvFormat {
    pub fn bytes(self) -> f64 {
        if self == Self::Fp8 { 1.0 } else { 2.0 }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub source: String,
    pub layers: u32,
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
    pub attention: Attention,
    pub window: Option<SlidingWindow>,
    pub linear: Option<Linear>,
    pub experts: Option<Experts>,
}

/// Some of the layers attend only to the latest tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SlidingWindow {
    pub tokens: u32,
    pub layers: u32,
    /// Whether they attend only within chunks of that size, as in Llama 4, and so to half as many on average.
    #[serde(default)]
    pub chunked: bool,
}

/// Some of the layers are Gated DeltaNets, as in Qwen3-Next. Each keeps a state of fixed size in place of KV.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Linear {
    pub layers: u32,
    pub key_heads: u32,
    pub key_dim: u32,
    pub value_heads: u32,
    pub value_dim: u32,
    /// The tokens that its convolution spans.
    pub convolution: u32,
}

impl Linear {
    /// A token's elements of query, key and value.
    fn mixed_width(self) -> f64 {
        2.0 * f64::from(self.key_heads) * f64::from(self.key_dim) + self.value_width()
    }

    fn value_width(self) -> f64 {
        f64::from(self.value_heads) * f64::from(self.value_dim)
    }

    /// A token's elements in one layer: those three, a gate and the output. Each has a row of weights.
    pub fn width(self) -> f64 {
        self.mixed_width() + 2.0 * self.value_width()
    }

    /// Elements of the matrices that stand for a sequence's past, in all layers.
    pub fn matrices(self) -> f64 {
        f64::from(self.layers) * self.value_width() * f64::from(self.key_dim)
    }

    /// Those and the convolution's last inputs, in 16 bits.
    pub fn state_bytes(self) -> f64 {
        2.0 * (self.matrices() + f64::from(self.layers) * self.mixed_width() * f64::from(self.convolution - 1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Attention {
    Grouped {
        heads: u32,
        kv_heads: u32,
        head_dim: u32,
    },
    /// DeepSeek's multi-head latent attention: one compressed vector a token serves every head.
    Latent {
        heads: u32,
        query_rank: u32,
        kv_rank: u32,
        nope_dim: u32,
        rope_dim: u32,
        value_dim: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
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

impl Attention {
    pub fn heads(self) -> u32 {
        let (Self::Grouped { heads, .. } | Self::Latent { heads, .. }) = self;
        heads
    }

    /// A latent vector counts as one.
    pub fn kv_heads(self) -> u32 {
        if let Self::Grouped { kv_heads, .. } = self { kv_heads } else { 1 }
    }

    /// One layer's weights on each of `tp` GPUs.
    pub fn params(self, hidden: u32, tp: u32) -> f64 {
        let (hidden, heads) = (f64::from(hidden), f64::from(self.heads() / tp));
        match self {
            Self::Grouped { head_dim, .. } => hidden * (2.0 * heads * f64::from(head_dim) + self.kv_width(tp)),
            Self::Latent { query_rank, kv_rank, nope_dim, rope_dim, value_dim, .. } => {
                let [query_rank, kv_rank, nope, rope, value] =
                    [query_rank, kv_rank, nope_dim, rope_dim, value_dim].map(f64::from);
                let query_from = if query_rank > 0.0 { query_rank } else { hidden };
                let down = hidden * (query_rank + kv_rank + rope);
                down + heads * (query_from * (nope + rope) + kv_rank * (nope + value) + value * hidden)
            }
        }
    }

    /// Cached elements for each token and layer, on each of `tp` GPUs. A KV head is never cut
    /// up, and a latent vector is one head: beyond that, GPUs hold copies.
    pub fn kv_width(self, tp: u32) -> f64 {
        match self {
            Self::Grouped { kv_heads, head_dim, .. } => 2.0 * f64::from(kv_heads.div_ceil(tp)) * f64::from(head_dim),
            Self::Latent { kv_rank, rope_dim, .. } => f64::from(kv_rank) + f64::from(rope_dim),
        }
    }

    /// A prompt token's elements of query and output. Each query-key pair takes twice that in FLOPs.
    pub fn prefill_width(self) -> f64 {
        f64::from(self.heads())
            * match self {
                Self::Grouped { head_dim, .. } => 2.0 * f64::from(head_dim),
                Self::Latent { nope_dim, rope_dim, value_dim, .. } => {
                    [nope_dim, rope_dim, value_dim].map(f64::from).iter().sum()
                }
            }
    }

    /// The same for a decode, which attends to a latent vector without unpacking it.
    pub fn decode_width(self) -> f64 {
        match self {
            Self::Grouped { .. } => self.prefill_width(),
            Self::Latent { heads, kv_rank, rope_dim, .. } => {
                f64::from(heads) * (2.0 * f64::from(kv_rank) + f64::from(rope_dim))
            }
        }
    }
}

impl Model {
    /// Those that hold KV.
    pub fn attention_layers(&self) -> u32 {
        self.layers - self.linear.map_or(0, |linear| linear.layers)
    }

    /// What a sequence holds whatever its length.
    pub fn state_bytes(&self) -> f64 {
        self.linear.map_or(0.0, Linear::state_bytes)
    }

    /// A token's elements in the linear layers, and in the gates that such a model puts on its attention.
    pub fn linear_width(&self) -> f64 {
        let gates = f64::from(self.attention_layers()) * self.attention.prefill_width() / 2.0;
        self.linear.map_or(0.0, |linear| f64::from(linear.layers) * linear.width() + gates)
    }

    /// The share of the attention layers that have a window.
    pub fn window_share(&self) -> f64 {
        self.window.map_or(0.0, |window| f64::from(window.layers) / f64::from(self.attention_layers()))
    }

    pub fn expert_layers(&self) -> u32 {
        self.experts.map_or(0, |experts| experts.layers)
    }

    /// The MLP width that every token goes through, summed over the layers.
    pub fn dense_mlp_width(&self) -> f64 {
        let shared = self.experts.map_or(0.0, |experts| f64::from(experts.layers) * f64::from(experts.shared_width));
        f64::from(self.layers - self.expert_layers()) * f64::from(self.mlp_width) + shared
    }

    /// Weights of the layers that every token uses, on each of `tp` GPUs.
    pub fn dense_params(&self, tp: u32) -> f64 {
        let routers = self.experts.map_or(0.0, |experts| f64::from(experts.layers) * f64::from(experts.count));
        f64::from(self.attention_layers()) * self.attention.params(self.hidden, tp)
            + f64::from(self.hidden) * ((3.0 * self.dense_mlp_width() + self.linear_width()) / f64::from(tp) + routers)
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
