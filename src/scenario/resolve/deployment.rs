//! `[model]`, `[hardware]` and the parallel layout.

use ttft_sim::cost::layers::Heads;
use ttft_sim::cost::{Deployment, KvFormat, Layout, Model};

use super::{Fault, Files, Notes, gpu, preset};
use crate::error::Problem;
use crate::metrics::{Code, Warning};
use crate::presets::MODELS;
use crate::scenario::spec::{self, Spec};
use crate::scenario::values::{Skew, Whole};
use crate::units::{Speed, readable_bytes};

/// The GPU's name, and the deployment.
pub fn resolve(
    spec: &Spec,
    dp: u32,
    draft_tokens: u32,
    files: &mut Files,
    notes: &mut Notes,
) -> Result<(String, Deployment), Fault> {
    let missing = |key, line| {
        Problem::new(
            key,
            "it is missing",
            format!("add {line}, or state step times in [timing]; `ttft list` has the names"),
        )
    };
    let given = spec.model.as_ref().ok_or_else(|| missing("model", "[model] with preset = \"llama-3.1-8b\""))?;
    let hardware = spec.hardware.as_ref().ok_or_else(|| missing("hardware", "[hardware] with gpu = \"h100\""))?;
    let mut model = model(given, files, notes)?;
    model.weights = notes.or("model.weights", given.weights, model.weights);
    let kv = notes.or("model.kv", given.kv, KvFormat::Bf16);
    let tp = notes.or("engine.tp", spec.engine.tp, Whole(1)).u32();
    let ep = notes.or("engine.ep", spec.engine.ep, Whole(1)).u32();
    let layout = Layout { tp, dp, ep };
    check(layout, &model, spec.engine.redundant_experts.map_or(0, Whole::u32)).map_err(Fault::Unfit)?;
    let offloaded = spec.engine.cpu_offload.and_then(|bytes| bytes.0).map_or(0.0, |bytes| bytes.0);
    let (gpu_name, mut gpu) = gpu::resolve(hardware, model.weights, layout, notes)?;
    let (key, why_not) = ("hardware.host_bandwidth", "there is no engine.cpu_offload");
    gpu.host_bandwidth =
        notes.or_if(offloaded > 0.0, key, why_not, hardware.host_bandwidth, Speed(gpu.host_bandwidth)).0;
    let (has_experts, not_spread) = (model.experts.is_some(), "experts are not spread without engine.ep");
    let expert_skew =
        notes.or_if(has_experts, "model.expert_skew", "the model has no experts", given.expert_skew, Skew(1.0)).0;
    let redundant =
        notes.or_if(ep > 1, "engine.redundant_experts", not_spread, spec.engine.redundant_experts, Whole(0));
    let redundant_experts = if ep > 1 { redundant.u32() } else { 0 };
    let deployment = Deployment { model, kv, gpu, layout, offloaded, redundant_experts, expert_skew, draft_tokens };
    if offloaded > deployment.layer_bytes(1.0) {
        let message = format!("a GPU's layers have only {} of weights", readable_bytes(deployment.layer_bytes(1.0)));
        return Err(Fault::Unfit(Problem::new("engine.cpu_offload", message, "offload less: it counts for each GPU")));
    }
    if deployment.gpu.peak(deployment.model.weights).is_none() {
        notes.assumptions.push("this GPU unpacks such weights to 16 bits, which costs 15% of its multiplying speed");
    }
    if deployment.model.state_bytes() > 0.0 {
        notes
            .assumptions
            .push("a prefix that is cached has its linear layers' state cached too, which not every engine does");
    }
    if offloaded > 0.0 {
        notes.assumptions.push("offloaded weights are read at 80% of hardware.host_bandwidth, with no overlap");
    }
    Ok((gpu_name, deployment))
}

fn model(given: &spec::Model, files: &mut Files, notes: &mut Notes) -> Result<Model, Fault> {
    let Some(path) = &given.config else {
        let missing = || {
            Problem::new(
                "model",
                "it names no model",
                "add preset (see `ttft list`), or config with the path of a config.json",
            )
        };
        return Ok(preset("model.preset", given.preset.as_ref().ok_or_else(missing)?, &MODELS)?.1.clone());
    };
    let config = files.config(path, given.weights)?;
    if let Some(kind) = config.unknown_type {
        let message = format!(
            "The architecture `{kind}` is not known, and was read as a plain transformer with gated MLPs. Any other kind \
             of layer is missing from the figures: compare the sizes that `ttft show` prints with the model's card."
        );
        notes.warnings.push(Warning::new(Code::UnknownArchitecture, message));
    }
    Ok(config.model)
}

/// The widths that the attention heads can be split into.
pub fn possible_tp(model: &Model) -> impl Iterator<Item = u32> {
    let divides = |tp: u32, heads: Heads| {
        heads.query.is_multiple_of(tp) && (heads.kv.is_multiple_of(tp) || tp.is_multiple_of(heads.kv))
    };
    (1..=fewest_heads(model)).filter(move |&tp| model.heads().all(|heads| divides(tp, heads)))
}

fn fewest_heads(model: &Model) -> u32 {
    model.heads().map(|heads| heads.query).min().unwrap_or(1)
}

fn check(layout: Layout, model: &Model, redundant_experts: u32) -> Result<(), Problem> {
    let one_of = |degrees: Vec<u32>| {
        format!("use one of: {}", degrees.iter().map(u32::to_string).collect::<Vec<_>>().join(", "))
    };
    if !possible_tp(model).any(|tp| tp == layout.tp) {
        let message =
            format!("{} attention heads and their KV heads cannot be split {} ways", fewest_heads(model), layout.tp);
        return Err(Problem::new("engine.tp", message, one_of(possible_tp(model).collect())));
    }
    let (gpus, ep) = (layout.gpus(), layout.ep);
    match model.experts.map(|experts| experts.count + redundant_experts) {
        None if ep > 1 => {
            Err(Problem::new("engine.ep", "the model has no experts", "remove it; engine.tp spreads a dense model"))
        }
        Some(experts) if ep > experts || !gpus.is_multiple_of(ep) => {
            let possible = (1..=experts).filter(|&ep| gpus.is_multiple_of(ep)).collect();
            let message = format!("{experts} experts cannot be split {ep} ways over tp × dp = {gpus} GPUs");
            Err(Problem::new("engine.ep", message, one_of(possible) + "; or change engine.tp or engine.dp"))
        }
        _ => Ok(()),
    }
}
