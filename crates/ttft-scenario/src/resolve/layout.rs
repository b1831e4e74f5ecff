//! Which parallel layouts a model allows.

use ttft_sim::cost::layers::Heads;
use ttft_sim::cost::{Layout, Model};

use ttft_text::error::Problem;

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

pub fn check(layout: Layout, model: &Model, redundant_experts: u32) -> Result<(), Problem> {
    let one_of = |degrees: Vec<u32>| {
        format!("use one of: {}", degrees.iter().map(u32::to_string).collect::<Vec<_>>().join(", "))
    };
    if !possible_tp(model).any(|tp| tp == layout.tp) {
        let message =
            format!("{} attention heads and their KV heads cannot be split {} ways", fewest_heads(model), layout.tp);
        return Err(Problem::new("engine.tp", message, one_of(possible_tp(model).collect())));
    }
    if layout.pp > model.depth() {
        let message = format!("the model has only {} layers to share out", model.depth());
        return Err(Problem::new("engine.pp", message, "use fewer stages"));
    }
    let (gpus, ep) = (layout.stage_gpus(), layout.ep);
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
