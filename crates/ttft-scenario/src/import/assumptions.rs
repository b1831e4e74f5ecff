//! Values for all that the files do not say, chosen so that the scenario runs.

use std::path::Path;

use toml::{Table, Value};
use ttft_sim::cost::Format;

use super::Imported;
use super::pools::Pools;
use crate::keys;
use ttft_presets::{self as presets, MODELS, essence};
use ttft_text::error::Error;
use ttft_text::units::{number, significant};

/// The GPUs to assume, the most common first.
const NVIDIA: [&str; 4] = ["h100", "h200", "b200", "b300"];
const AMD: [&str; 3] = ["mi300x", "mi325x", "mi355x"];
/// The chance that a draft is right, if those before it are. Published acceptance lengths imply 0.6 to 0.85.
const ACCEPTANCE: f64 = 0.7;

impl Imported {
    /// `rate` is that of one replica, if the metrics show it.
    pub(super) fn assume_traffic(&mut self, rate: Option<f64>) {
        if self.get("workload.trace").is_some() {
            return;
        }
        let replicas = self.get("fleet.replicas").and_then(number).unwrap_or(1.0);
        match rate.filter(|_| self.get("workload.rate").is_none()) {
            _ if self.get("workload.concurrency").is_some() => {}
            Some(rate) => {
                self.put("workload.rate", significant(rate * replicas, 3));
                self.remark("workload.rate", "This is one replica's rate between its dumps, times fleet.replicas.");
            }
            None => self.assume(
                "workload.rate",
                replicas,
                "one request a second for each replica. Two dumps of /metrics and --interval give the real rate.",
            ),
        }
        if self.get("workload.duration").or(self.get("workload.requests")).is_none() {
            self.put("workload.requests", 2000);
        }
        let contexts =
            ["engine.max_model_len", "prefill.max_model_len"].into_iter().filter_map(|key| self.get(key)?.as_integer());
        let context = contexts.min().unwrap_or(i64::MAX);
        for (key, most) in [("workload.prompt_tokens", 4000), ("workload.answer_tokens", 1000)]
            .into_iter()
            .filter(|_| self.get("classes").is_none())
            .collect::<Vec<_>>()
        {
            let most = most.min(context / 2).max(1);
            let lengths = [("median", most / 4), ("p95", most * 3 / 4), ("max", most)]
                .map(|(name, tokens)| (name.to_owned(), tokens.max(1).into()));
            self.assume(
                key,
                Table::from_iter(lengths),
                "the lengths of a chat. A dump of /metrics, or a workload.trace, gives the real ones.",
            );
        }
    }

    pub(super) fn assume_acceptance(&mut self) {
        if let Some(drafts) = self.get("engine.speculation.draft_tokens").and_then(Value::as_integer) {
            let length = (1.0 - ACCEPTANCE.powi(drafts.min(64) as i32 + 1)) / (1.0 - ACCEPTANCE);
            let why = "seven drafts in ten are right. A dump of /metrics gives the real acceptance_length.";
            self.assume("engine.speculation.acceptance_length", significant(length, 3), why);
        }
    }

    pub(super) fn assume_fleet(&mut self, pools: &Pools) {
        for (_, _, fleet) in pools.each() {
            self.assume(&format!("{fleet}.replicas"), 1, "the files do not say how many replicas run.");
        }
        if pools.each().any(|(pool, ..)| pool.replicas > Some(1)) {
            self.assume("fleet.router", "round-robin", "the files name no router, and most load balancers take turns.");
        }
    }

    /// Names the model and the GPU. A model that is not known gets a stand-in, and a GPU is chosen that holds it.
    pub(super) fn assume_deployment(&mut self, pools: &Pools) -> Result<(), Error> {
        let names: Vec<&str> =
            ["model", "served_name"].into_iter().filter_map(|key| pools.decode.settings.text(key)).collect();
        if self.get("model.preset").or(self.get("model.config")).is_none() {
            let local = names.iter().find(|name| Path::new(name).join("config.json").is_file());
            let known = names.iter().map(|name| hub_name(name)).find(|name| presets::checkpoint(name).is_some());
            match (local, known) {
                (Some(folder), _) => self.put("model.config", *folder),
                (None, Some(name)) => self.put("model.preset", name),
                (None, None) => return self.assume_model(names.first().map(|name| hub_name(name)), pools),
            }
        }
        // Engines ignore expert parallelism in a dense model.
        let preset = self.get("model.preset").and_then(Value::as_str).and_then(presets::checkpoint);
        if preset.is_some_and(|preset| preset.model.experts.is_none()) {
            for key in ["engine.ep", "prefill.ep"] {
                keys::remove(&mut self.table, key);
            }
        }
        *self = self.on_some_gpu(pools).or_else(|error| self.with_any_memory(error))?;
        Ok(())
    }

    /// Takes the preset that runs in this layout and is nearest in size to what the model's name says.
    fn assume_model(&mut self, name: Option<String>, pools: &Pools) -> Result<(), Error> {
        let words = essence(name.as_deref().unwrap_or_default());
        let billions = words.iter().find_map(|word| word.strip_suffix('b')?.parse::<f64>().ok()).unwrap_or(8.0);
        let distance = |(own, model): &(&String, &ttft_sim::cost::Model)| {
            let shared = essence(own).iter().zip(&words).take_while(|(own, word)| own == word).count();
            (model.total_params() / 1e9 / billions).ln().abs() - if shared > 1 { 10.0 } else { 0.2 * shared as f64 }
        };
        let mut presets: Vec<_> = MODELS.iter().collect();
        presets.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        let what = name.map_or("the files name no model".to_owned(), |name| format!("{name} is no known model"));
        let why = format!("{what}, so this one stands in. Replace it by config, the path of your model's config.json.");
        let with = |preset: &str| {
            let mut draft = self.clone();
            draft.assume("model.preset", preset, &why);
            draft.on_some_gpu(pools)
        };
        *self = presets.iter().find_map(|(preset, _)| with(preset).ok()).map_or_else(|| with(presets[0].0), Ok)?;
        Ok(())
    }

    /// Takes the GPU whose KV pool is nearest to the engine's own, or else the first that holds the model.
    fn on_some_gpu(&self, pools: &Pools) -> Result<Self, Error> {
        let is_amd = self
            .not_modelled
            .iter()
            .any(|name| ["rocm", "aiter"].iter().any(|mark| name.to_lowercase().contains(mark)));
        let with = |gpu: &str| {
            let mut draft = self.clone();
            draft.assume(
                "hardware.gpu",
                gpu,
                "the files name no GPU, and this one holds the model. `ttft list` has the others.",
            );
            let point = draft.point()?;
            let (pool, deployed) = (&point.setup.primary().pool, point.subjects[0].deployed.as_ref());
            let off =
                pools.decode.kv_blocks(&point, 0).map(|own| (own as f64 / pool.scheduler.kv_blocks as f64).ln().abs());
            // Only Blackwell multiplies NVFP4, and a GPU that the model fills cannot serve it.
            let is_foreign =
                deployed.is_some_and(|deployed| deployed.weights == Format::Nvfp4) && !gpu.starts_with('b');
            let is_cramped = deployed.is_some_and(|deployed| deployed.pool.bytes < 3e9);
            Ok::<_, Error>((off.unwrap_or(f64::from(u8::from(is_foreign || is_cramped))), draft))
        };
        let gpus = if is_amd { &AMD[..] } else { &NVIDIA[..] };
        let best = gpus.iter().filter_map(|gpu| with(gpu).ok()).min_by(|a, b| a.0.total_cmp(&b.0));
        Ok(best.map_or_else(|| with(gpus[gpus.len() - 1]), Ok)?.1)
    }

    /// A last resort for a model that fits no GPU in this layout. `error` says that it does not.
    fn with_any_memory(&self, error: Error) -> Result<Self, Error> {
        let mut draft = self.clone();
        draft.assume("hardware.gpu", "b200", "the files name no GPU.");
        let why = "the model does not fit this GPU in this layout, so the GPU is given more memory than it has. Check \
                   model.weights and the layout, and remove this key.";
        draft.assume("hardware.memory", "4TB", why);
        if draft.point().is_ok() { Ok(draft) } else { Err(error) }
    }
}

/// A model's name on Hugging Face, from a path that may hold it. It has no part of a URL that could be a secret.
fn hub_name(path: &str) -> String {
    let path = path.split(['?', '#']).next().unwrap_or_default().rsplit('@').next().unwrap_or_default();
    let cached = path.split('/').find_map(|step| step.strip_prefix("models--"));
    let steps: Vec<&str> = cached
        .map_or_else(|| path.split('/').filter(|step| !step.is_empty()).collect(), |name| name.split("--").collect());
    // A folder before the name is no publisher, unless the name is known with it.
    let [short, long] = [1, 2].map(|count| steps[steps.len().saturating_sub(count)..].join("/"));
    let is_published = presets::checkpoint(&short).is_some_and(|known| known.model.source == long);
    let name = if path.starts_with(['/', '.', '~']) && cached.is_none() && !is_published { short } else { long };
    name.replace(|c: char| !c.is_alphanumeric() && !"/-_.".contains(c), "").chars().take(100).collect()
}
