//! A model laid out over GPUs.

use super::{Format, Gpu, KvFormat, Model};

/// Beyond so many ways, engines run experts on kernels of their own: grouped GEMMs, as DeepGEMM's.
const WIDE_EP: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// GPUs that share each attention layer.
    pub tp: u32,
    /// Attention ranks.
    pub dp: u32,
    /// The ways that the experts are split, over all the GPUs of a stage.
    pub ep: u32,
    /// Pipeline stages, each of which has a share of the layers on `tp × dp` GPUs.
    pub pp: u32,
}

impl Layout {
    pub const ONE_GPU: Self = Self { tp: 1, dp: 1, ep: 1, pp: 1 };

    pub fn gpus(self) -> u32 {
        self.stage_gpus() * self.pp
    }

    /// The GPUs that work on one layer together.
    pub fn stage_gpus(self) -> u32 {
        self.tp * self.dp
    }

    /// The GPUs that share each expert.
    pub fn expert_tp(self) -> u32 {
        self.stage_gpus() / self.ep
    }
}

#[derive(Clone, Debug)]
pub struct Deployment {
    pub model: Model,
    pub kv: KvFormat,
    pub gpu: Gpu,
    pub layout: Layout,
    /// The bytes of each GPU's weights that lie in CPU memory.
    pub offloaded: f64,
    /// Extra copies of each layer's most popular experts.
    pub redundant_experts: u32,
    /// A factor on how much the experts' popularity differs: 0 for even routing.
    pub expert_skew: f64,
    /// The tokens that a speculating model proposes in a step.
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

    /// The tags that select the deployment's factors in `constants.toml`.
    pub fn tags(&self) -> Vec<String> {
        let traits = [
            ("fp8", self.model.format() == Format::Fp8),
            ("4bit", self.model.format().is_4_bit()),
            ("nvfp4", self.model.format() == Format::Nvfp4),
            ("kv8", self.kv == KvFormat::Fp8),
            ("dense", self.model.experts.is_none()),
            ("moe", self.model.experts.is_some()),
            ("latent", self.model.has_latent_attention()),
            ("dispatch", self.dispatches()),
            ("wide_ep", self.dispatches() && self.layout.ep > WIDE_EP),
            ("multi_node", self.gpu.nodes(self.layout.stage_gpus()) > 1),
        ];
        let traits = traits.into_iter().filter_map(|(tag, holds)| holds.then_some(tag));
        self.gpu.tags.iter().map(String::as_str).chain(traits).map(String::from).collect()
    }
}
