//! What a deployment takes of the memory of its fullest GPU: weights, KV, states, and the tensors of one step.

use super::layers::LayerGroup;
use super::{Deployment, Format, Layout};

impl Deployment {
    /// The share of the layers that the fullest pipeline stage has.
    pub fn stage_share(&self) -> f64 {
        f64::from(self.model.depth().div_ceil(self.layout.pp)) / f64::from(self.model.depth())
    }

    /// The sum of a figure over the layers of a stage that has as many of each kind as any stage has.
    fn stage_sum(&self, of_one: impl Fn(&LayerGroup) -> f64) -> f64 {
        self.model.layers.iter().map(|group| f64::from(group.count.div_ceil(self.layout.pp)) * of_one(group)).sum()
    }

    pub fn weight_bytes(&self) -> f64 {
        let (model, other) = (&self.model, self.model.weights.other_bytes());
        let (embedding, tower) = (model.head_params() * other, model.vision_params * other);
        // The first stage has the embedding and the tower, and the last has the head.
        let ends = match (self.layout.pp, model.tied) {
            (1, false) => embedding + tower + model.head_bytes(),
            _ => embedding + tower,
        };
        let layers = self.layer_bytes(self.expert_padding()) * self.stage_share();
        ends / f64::from(self.layout.tp) + layers + self.draft_bytes() - self.offloaded
    }

    /// The bytes of all layers on one GPU, as if there were one stage, with this share of their routed experts.
    pub fn layer_bytes(&self, experts_share: f64) -> f64 {
        let model = &self.model;
        model.dense_bytes(self.layout.tp) + experts_share * self.own_expert_params() * model.weights.experts.bytes()
    }

    /// The bytes of the model's files.
    pub fn checkpoint_bytes(&self) -> f64 {
        let whole = Self::new(self.model.clone(), self.kv, self.gpu.clone(), Layout::ONE_GPU);
        whole.weight_bytes() - whole.layer_bytes(whole.expert_padding()) + whole.layer_bytes(1.0)
    }

    fn own_expert_params(&self) -> f64 {
        let experts = self.model.experts.map_or(0, |experts| experts.count + self.redundant_experts);
        f64::from(experts.div_ceil(self.layout.ep)) / f64::from(self.layout.expert_tp()) * self.model.expert_params()
    }

    /// The factor by which the kernels for MXFP4 enlarge the experts. They round a token's width up to a multiple of 256,
    /// and each GPU's slice of an expert to a multiple of 64.
    fn expert_padding(&self) -> f64 {
        let Some(experts) = self.model.experts.filter(|_| self.model.format() == Format::Mxfp4) else { return 1.0 };
        let padded = |width: u32, step: u32| f64::from(width.next_multiple_of(step)) / f64::from(width);
        padded(self.model.expert_input(), 256) * padded(experts.width.div_ceil(self.layout.expert_tp()), 64)
    }

    /// The draft layers that are loaded. A model that has none is assumed to be given one.
    pub fn draft_layers(&self) -> u32 {
        self.draft_tokens.min(self.model.draft_layers.max(1))
    }

    /// A draft layer is like the model's mean layer.
    fn draft_bytes(&self) -> f64 {
        let wide = (self.model.dense_params(self.layout.tp) + self.own_expert_params()) * Format::Bf16.bytes();
        let all_layers = if self.model.weights.wide_drafts { wide } else { self.layer_bytes(1.0) };
        all_layers * f64::from(self.draft_layers()) / f64::from(self.model.depth())
    }

    /// The KV bytes of one token in all layers, on each of `tp` GPUs.
    pub fn kv_bytes_per_token(&self, tp: u32) -> f64 {
        self.model.sum(|group| group.kind().kv_bytes(self.kv, tp))
    }

    /// The bytes that a sequence holds in all layers whatever its length, on each of `tp` GPUs.
    pub fn state_bytes(&self, tp: u32) -> f64 {
        self.model.sum(|group| group.kind().state_bytes(self.kv, tp))
    }

    /// The bytes of a prompt's KV and state. Each counts once, however many GPUs hold copies.
    pub fn kv_bytes(&self, tokens: u32) -> f64 {
        let kept = |group: &LayerGroup| f64::from(group.window.map_or(tokens, |window| window.tokens.min(tokens)));
        self.model.sum(|group| group.kind().kv_bytes(self.kv, 1) * kept(group)) + self.state_bytes(1)
    }

    /// The KV bytes of one token on one GPU: in the layers that keep every token, and in those with a window.
    /// A model whose layers all have a window is treated as if none had.
    pub fn own_kv_bytes(&self) -> [f64; 2] {
        let bytes = |group: &LayerGroup| group.kind().kv_bytes(self.kv, self.layout.tp);
        let in_windows = self.stage_sum(|group| group.window.map_or(0.0, |_| bytes(group)));
        let all = self.stage_sum(bytes);
        let in_windows = if in_windows < all { in_windows } else { 0.0 };
        let drafts = f64::from(self.draft_layers()) * self.model.layers.iter().map(bytes).fold(0.0, f64::max);
        [all - in_windows + drafts, in_windows]
    }

    /// The bytes that a sequence holds on one GPU whatever its length.
    pub fn own_state_bytes(&self) -> f64 {
        self.stage_sum(|group| group.kind().state_bytes(self.kv, self.layout.tp))
    }

    /// The peak of the 16-bit activations of a step with so many tokens. It lies in the widest MLP, or in the experts, to
    /// each of which a token is copied and from which it returns.
    pub fn activation_bytes(&self, tokens: u32) -> f64 {
        let model = &self.model;
        let dense = model.mlp_matrices() * f64::from(model.mlp_width) / f64::from(self.layout.tp);
        let routed = model.experts.map_or(0.0, |experts| {
            let slice = model.mlp_matrices() * f64::from(experts.width) / f64::from(self.layout.expert_tp());
            f64::from(experts.active) * (slice + 2.0 * f64::from(model.expert_input()))
        });
        2.0 * f64::from(tokens) * (4.0 * f64::from(model.hidden) + dense.max(routed))
    }

    /// The bytes that attention needs while a prompt attends to so many cached tokens at once.
    pub fn attention_workspace_bytes(&self, tokens: u32) -> f64 {
        let each = self.model.layers.iter().map(|group| group.kind().workspace_bytes(self.layout.tp));
        f64::from(tokens) * each.fold(0.0, f64::max)
    }
}
