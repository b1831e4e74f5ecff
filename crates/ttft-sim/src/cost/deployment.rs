//! A model laid out over GPUs, and the memory that this takes.

use super::layers::LayerGroup;
use super::{Format, Gpu, KvFormat, Model};

/// What the runtime and one step's activations take of each GPU. With it, an H100's pool comes
/// within 2% of the block counts that vLLM logs.
pub const RUNTIME_BYTES: f64 = 1.7e9;

/// Beyond so many ways, engines run experts on kernels of their own: grouped GEMMs, as DeepGEMM's.
const WIDE_EP: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// GPUs that share each attention layer.
    pub tp: u32,
    /// Attention ranks.
    pub dp: u32,
    /// The ways that the experts are split, over all the GPUs.
    pub ep: u32,
}

impl Layout {
    pub fn gpus(self) -> u32 {
        self.tp * self.dp
    }
}

#[derive(Clone, Debug)]
pub struct Deployment {
    pub model: Model,
    pub kv: KvFormat,
    pub gpu: Gpu,
    pub layout: Layout,
    /// Bytes of each GPU's weights that lie in CPU memory.
    pub offloaded: f64,
    /// Extra copies of each layer's most popular experts.
    pub redundant_experts: u32,
    /// A factor on how much the experts' popularity differs: 0 for even routing.
    pub expert_skew: f64,
    /// Tokens that a speculating model's one draft layer proposes in a step.
    pub draft_tokens: u32,
}

impl Deployment {
    pub fn new(model: Model, kv: KvFormat, gpu: Gpu, layout: Layout) -> Self {
        Self { model, kv, gpu, layout, offloaded: 0.0, redundant_experts: 0, expert_skew: 1.0, draft_tokens: 0 }
    }

    /// Whether tokens travel to their experts, by all-to-all.
    pub fn dispatches(&self) -> bool {
        self.model.experts.is_some() && self.layout.dp > 1 && self.layout.ep > 1
    }

    /// Bytes of weights in the memory of the fullest GPU.
    pub fn weight_bytes(&self) -> f64 {
        self.model.embedding_and_head_params() / f64::from(self.layout.tp) * self.model.embedding_format().bytes()
            + self.layer_bytes(1.0) * (1.0 + f64::from(self.draft_tokens.min(1)) / f64::from(self.model.depth()))
            - self.offloaded
    }

    /// Bytes of that GPU's layers, with this share of their routed experts.
    pub fn layer_bytes(&self, experts_share: f64) -> f64 {
        let Self { model, layout, .. } = self;
        let experts = model.experts.map_or(0, |experts| (experts.count + self.redundant_experts).div_ceil(layout.ep));
        let experts_each = f64::from(experts) / f64::from(layout.gpus() / layout.ep);
        model.dense_params(layout.tp) * model.dense_format().bytes()
            + experts_share * experts_each * model.expert_params() * model.weights.bytes()
    }

    /// Bytes of the model's files.
    pub fn checkpoint_bytes(&self) -> f64 {
        Self::new(self.model.clone(), self.kv, self.gpu.clone(), Layout { tp: 1, dp: 1, ep: 1 }).weight_bytes()
    }

    /// Bytes on each GPU that hold neither weights nor KV. The experts' part is an assumption: a
    /// 16-bit copy of each token of a full step, going in and coming out, for each of its experts.
    pub fn reserved_bytes(&self, max_num_batched_tokens: u32) -> f64 {
        let copies =
            self.model.experts.map_or(0.0, |experts| f64::from(experts.active) * f64::from(max_num_batched_tokens));
        RUNTIME_BYTES + copies * f64::from(self.model.hidden) * 4.0
    }

    /// KV bytes of one token on each of `tp` GPUs.
    pub fn kv_bytes_per_token(&self, tp: u32) -> f64 {
        self.model.sum(|group| group.kind().kv_bytes(self.kv, tp))
    }

    /// The bytes of a prompt's KV and state. Each counts once, however many GPUs hold copies.
    pub fn kv_bytes(&self, tokens: u32) -> f64 {
        let kept = |group: &LayerGroup| f64::from(group.window.map_or(tokens, |window| window.tokens.min(tokens)));
        self.model.sum(|group| group.kind().kv_bytes(self.kv, 1) * kept(group)) + self.model.state_bytes()
    }

    /// The part of a token's KV which a block holds: that of the layers without a window, if there are any.
    pub fn block_bytes_per_token(&self) -> f64 {
        let global = |group: &LayerGroup| match group.window {
            None => group.kind().kv_bytes(self.kv, self.layout.tp),
            Some(_) => 0.0,
        };
        Some(self.model.sum(global)).filter(|&bytes| bytes > 0.0).unwrap_or(self.kv_bytes_per_token(self.layout.tp))
    }

    /// What selects its factors in `constants.toml`.
    pub fn tags(&self) -> Vec<String> {
        let traits = [
            ("fp8", self.model.weights == Format::Fp8),
            ("4bit", self.model.weights.is_4_bit()),
            ("nvfp4", self.model.weights == Format::Nvfp4),
            ("kv8", self.kv == KvFormat::Fp8),
            ("dense", self.model.experts.is_none()),
            ("moe", self.model.experts.is_some()),
            ("latent", self.model.has_latent_attention()),
            ("dispatch", self.dispatches()),
            ("wide_ep", self.dispatches() && self.layout.ep > WIDE_EP),
            ("multi_node", self.gpu.nodes(self.layout.gpus()) > 1),
        ];
        let traits = traits.into_iter().filter_map(|(tag, holds)| holds.then_some(tag));
        self.gpu.tags.iter().map(String::as_str).chain(traits).map(String::from).collect()
    }
}
