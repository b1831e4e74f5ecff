//! What is being simulated, in the terms by which constants are chosen and measurements are filed.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::formats::profile::Profile;
use crate::presets::{Field, GPUS, Kind, MODELS, Version};
use crate::units::short;
use ttft_sim::cost::{Deployment, Format, Gpu, Layout, Model};

#[derive(Clone, Debug)]
pub struct Subject {
    pub engine: String,
    pub version: Version,
    /// Nothing under `[timing]`.
    pub deployed: Option<Deployed>,
    /// Whether the scenario changes the GPU's speeds.
    pub is_custom_gpu: bool,
    /// What selects its factors in `constants.toml`.
    pub tags: Vec<String>,
    /// What a profile must share with it, by scenario key. Empty under `[timing]`.
    pub settings: BTreeMap<String, String>,
    pub profile: Option<Arc<Profile>>,
    /// The prefill pool's, if this is a decode pool's.
    pub prefill: Option<Box<Subject>>,
}

#[derive(Clone, Debug)]
pub struct Deployed {
    pub gpu: String,
    /// The preset that has its shape, if one has.
    pub model: Option<&'static str>,
    pub kind: Kind,
    pub weights: Format,
    pub layout: Layout,
}

impl Subject {
    /// `lineage` holds the known releases up to this one.
    pub fn new(engine: &str, version: Version, lineage: &[Version]) -> Self {
        let since = lineage.iter().skip(1).map(|release| format!("{engine}>={release}"));
        let tags = [engine.to_owned()].into_iter().chain(since).collect();
        Self {
            engine: engine.to_owned(),
            version,
            deployed: None,
            is_custom_gpu: false,
            tags,
            settings: BTreeMap::new(),
            profile: None,
            prefill: None,
        }
    }

    /// Whether it has the GPU, the engine, the kind of model and the pools of these measurements.
    pub fn lies_in(&self, field: &Field) -> bool {
        self.engine == field.engine
            && self.prefill.is_some() == field.has_prefill_pool
            && self.deployed.as_ref().is_some_and(|deployed| deployed.gpu == field.gpu && deployed.kind == field.kind)
    }

    pub fn deploy(&mut self, gpu: &str, deployment: &Deployment) {
        let Deployment { model, layout, .. } = deployment;
        let kind = match model.experts {
            _ if model.has_latent_attention() => Kind::Latent,
            Some(_) => Kind::Moe,
            None => Kind::Dense,
        };
        let shape = |model: &Model| (model.layers.clone(), model.hidden, model.mlp_width, model.experts);
        // Llama 2 and 3 differ only in their vocabularies, which a fine-tuning may enlarge a little.
        let alike = MODELS.iter().filter(|(_, preset)| shape(preset) == shape(model));
        let nearest = alike.min_by_key(|(_, preset)| preset.vocabulary.abs_diff(model.vocabulary));
        let preset = nearest.map(|(name, _)| name.as_str());
        self.deployed = Some(Deployed {
            gpu: gpu.to_owned(),
            model: preset,
            kind,
            weights: model.weights.as_timed(),
            layout: *layout,
        });
        let size = || format!("one of {} B parameters in {} layers", short(model.total_params() / 1e9), model.depth());
        let settings = [
            ("model", preset.map_or_else(size, String::from)),
            ("model.weights", format!("{:?}", model.weights.as_timed()).to_lowercase()),
            ("model.kv", format!("{} bits", 8.0 * deployment.kv.bytes())),
            ("hardware.gpu", gpu.to_owned()),
            ("engine.kind", self.engine.clone()),
            ("engine.version", self.version.to_string()),
            ("engine.tp", layout.tp.to_string()),
            ("engine.dp", layout.dp.to_string()),
            ("engine.ep", layout.ep.to_string()),
            ("engine.speculation.draft_tokens", deployment.draft_tokens.to_string()),
        ];
        self.settings = settings.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        let speeds = |gpu: &Gpu| {
            let links = (gpu.scale_up_bandwidth, gpu.scale_up_domain, gpu.nic_bandwidth);
            (gpu.memory_bandwidth, gpu.bf16_tflops, gpu.fp8_tflops, gpu.fp4_tflops, links)
        };
        self.is_custom_gpu = GPUS.get(gpu).is_some_and(|preset| speeds(&deployment.gpu) != speeds(preset));
        self.tags.extend(deployment.tags());
    }
}
