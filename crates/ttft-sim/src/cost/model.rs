//! A model's shape, and the counts that follow from it.

use serde::{Deserialize, Serialize};

use super::layers::{Heads, LayerGroup};
use super::{Format, KvFormat, Precision, Weights};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub source: String,
    pub layers: Vec<LayerGroup>,
    pub hidden: u32,
    /// The layers that have a dense MLP, and its mean width.
    #[serde(default)]
    pub mlp_layers: u32,
    #[serde(default)]
    pub mlp_width: u32,
    /// Whether an MLP or an expert has two matrices, as in Nemotron, and not a gate as its third.
    #[serde(default)]
    pub ungated: bool,
    pub experts: Option<Experts>,
    pub vocabulary: u32,
    pub context: u32,
    /// Whether the output head is the embedding.
    #[serde(default)]
    pub tied: bool,
    /// The weights of a vision tower. They take memory, but no time for a prompt of text.
    #[serde(default)]
    pub vision_params: f64,
    /// The layers for multi-token prediction. An engine loads them only if it speculates.
    #[serde(default)]
    pub draft_layers: u32,
    pub weights: Weights,
    /// The format that the checkpoint declares for its KV.
    #[serde(default)]
    pub kv: KvFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Experts {
    pub count: u32,
    /// The routed experts that each token goes to.
    pub active: u32,
    pub width: u32,
    /// The width of the experts that every token goes through, together.
    #[serde(default)]
    pub shared_width: u32,
    /// The layers that have experts.
    pub layers: u32,
    /// The most nodes that the router sends one token to.
    pub node_limit: Option<u32>,
    /// The width that a token is narrowed to before it goes to its experts, if it is narrowed.
    pub latent: Option<u32>,
}

impl Model {
    /// The layers through which a token sees the tokens before it.
    pub fn depth(&self) -> u32 {
        self.layers.iter().map(|group| group.count).sum()
    }

    /// Those layers, the MLPs and the layers of experts. A plain transformer has two such blocks in each layer.
    pub fn blocks(&self) -> u32 {
        self.depth() + self.mlp_layers + self.expert_layers()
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
        self.layers.iter().any(|group| group.kind().is_latent())
    }

    pub fn is_hybrid(&self) -> bool {
        self.layers.iter().any(|group| group.kind().is_recurrent())
    }

    /// The tokens in the widest sliding window, or 0.
    pub fn window_tokens(&self) -> u32 {
        self.layers.iter().filter_map(|group| group.window).map(|window| window.tokens).max().unwrap_or(0)
    }

    pub fn expert_layers(&self) -> u32 {
        self.experts.map_or(0, |experts| experts.layers)
    }

    /// The format by which the checkpoint is known: that of its routed experts, or else of its MLPs.
    pub fn format(&self) -> Format {
        if self.experts.is_some() { self.weights.experts.format } else { self.weights.mlp.format }
    }

    /// Gives the model the usual checkpoint of a format, unless its own checkpoint has that format.
    pub fn convert(&mut self, format: Format) {
        if format != self.format() {
            self.weights = Weights::usual(format, self.experts.is_some());
        }
    }

    /// The matrices of an MLP or an expert.
    pub fn mlp_matrices(&self) -> f64 {
        if self.ungated { 2.0 } else { 3.0 }
    }

    /// The MLP width that every token goes through, summed over the layers.
    pub fn dense_mlp_width(&self) -> f64 {
        let shared = self.experts.map_or(0.0, |experts| f64::from(experts.layers) * f64::from(experts.shared_width));
        f64::from(self.mlp_layers) * f64::from(self.mlp_width) + shared
    }

    /// The elements of a token on its way to an expert.
    pub fn expert_input(&self) -> u32 {
        self.experts.and_then(|experts| experts.latent).unwrap_or(self.hidden)
    }

    /// The weights that every token uses, on each of `tp` GPUs: those of attention, and those of the MLPs and routers.
    pub fn dense_parts(&self, tp: u32) -> [(f64, Precision); 2] {
        let before_experts = self.experts.map_or(0.0, |experts| {
            f64::from(experts.layers) * (f64::from(experts.count) + 2.0 * f64::from(experts.latent.unwrap_or(0)))
        });
        let mlp_width = self.mlp_matrices() * self.dense_mlp_width() / f64::from(tp) + before_experts;
        let attention = self.sum(|group| group.kind().params(self.hidden, tp));
        [(attention, self.weights.attention), (f64::from(self.hidden) * mlp_width, self.weights.mlp)]
    }

    pub fn dense_params(&self, tp: u32) -> f64 {
        self.dense_parts(tp).iter().map(|(params, _)| params).sum()
    }

    pub fn dense_bytes(&self, tp: u32) -> f64 {
        self.dense_parts(tp).iter().map(|(params, precision)| params * precision.bytes()).sum()
    }

    /// The weights of one routed expert of every layer.
    pub fn expert_params(&self) -> f64 {
        let width = self.experts.map_or(0.0, |experts| f64::from(experts.layers) * f64::from(experts.width));
        self.mlp_matrices() * f64::from(self.expert_input()) * width
    }

    pub fn head_params(&self) -> f64 {
        f64::from(self.vocabulary) * f64::from(self.hidden)
    }

    pub fn head_bytes(&self) -> f64 {
        self.head_params() * self.weights.head.bytes()
    }

    /// The weights of the language model, without any vision tower or draft layers.
    pub fn total_params(&self) -> f64 {
        self.params_with(self.experts.map_or(0, |experts| experts.count))
    }

    pub fn active_params(&self) -> f64 {
        self.params_with(self.experts.map_or(0, |experts| experts.active))
    }

    fn params_with(&self, experts: u32) -> f64 {
        let ends = self.head_params() * if self.tied { 1.0 } else { 2.0 };
        ends + self.dense_params(1) + f64::from(experts) * self.expert_params()
    }
}
