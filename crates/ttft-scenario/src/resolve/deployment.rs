//! `[model]`, `[hardware]` and the parallel layout.

use ttft_sim::cost::{Deployment, Layout, Model};

use super::{Fault, Files, Notes, gpu, layout, preset};
use crate::spec::{self, Spec};
use crate::values::{Skew, Whole};
use ttft_presets::{self as presets, MODELS};
use ttft_text::error::Problem;
use ttft_text::units::{Speed, readable_bytes};
use ttft_text::warning::{Code, Warning};

/// Returns the GPU's name, and the deployment. `dp` and `pp` are resolved already, since they hold under `[timing]` too.
pub fn resolve(
    spec: &Spec,
    [dp, pp]: [u32; 2],
    not_on: Option<&str>,
    draft_tokens: u32,
    files: &mut Files,
    notes: &mut Notes,
) -> Result<(String, Deployment), Fault> {
    let missing = |key, line| {
        Problem::new(
            key,
            "this table is missing",
            format!("add {line}, or state step times in [timing]; `ttft list` has the names"),
        )
    };
    let given = spec.model.as_ref().ok_or_else(|| missing("model", "[model] with preset = \"llama-3.1-8b\""))?;
    let hardware = spec.hardware.as_ref().ok_or_else(|| missing("hardware", "[hardware] with gpu = \"h100\""))?;
    let mut model = model(given, files, notes)?;
    model.convert(notes.or("model.weights", given.weights, model.format()));
    let kv = notes.or("model.kv", given.kv, model.kv);
    let tp = notes.or("engine.tp", spec.engine.tp, Whole(1)).u32();
    let ep = notes.or("engine.ep", spec.engine.ep, Whole(1)).u32();
    let layout = Layout { tp, dp, ep, pp };
    layout::check(layout, &model, spec.engine.redundant_experts.map_or(0, Whole::u32)).map_err(Fault::Unfit)?;
    let offloaded = spec.engine.cpu_offload.and_then(|bytes| bytes.0).map_or(0.0, |bytes| bytes.0);
    let (gpu_name, mut gpu) = gpu::resolve(hardware, &model.weights, layout, not_on, notes)?;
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
    let own_layers = deployment.layer_bytes(1.0) * deployment.stage_share();
    if offloaded > own_layers {
        let message = format!("a GPU's layers have only {} of weights", readable_bytes(own_layers));
        return Err(Fault::Unfit(Problem::new(
            "engine.cpu_offload",
            message,
            "offload less; the amount is for each GPU",
        )));
    }
    let Deployment { model, gpu, .. } = &deployment;
    let main = if has_experts { model.weights.experts } else { model.weights.mlp };
    if gpu.peak(main.multiplied()).is_none() {
        notes
            .assumptions
            .push("this GPU unpacks such weights to 16 bits, so they save memory and reading but no arithmetic");
    }
    if model.is_hybrid() {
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
                "the table names no model",
                "add preset (see `ttft list`), or config with the path of a config.json",
            )
        };
        let name = given.preset.as_ref().ok_or_else(missing)?;
        let Some(found) = presets::checkpoint(name) else {
            return Ok(preset("model.preset", name, &MODELS)?.1.clone());
        };
        if found.is_inferred {
            notes
                .assumptions
                .push("the checkpoint is quantized as is usual for its name; model.config reads its real formats");
        }
        return Ok(found.model);
    };
    let config = files.config(path, given.weights)?;
    if let Some(kind) = config.unknown_type {
        let message = format!(
            "The architecture `{kind}` is not known, and was read by the keys that known ones have. Any other kind \
             of layer is missing from the figures: compare the sizes that `ttft show` prints with the model's card."
        );
        notes.warnings.push(Warning::new(Code::UnknownArchitecture, message));
    }
    Ok(config.model)
}
