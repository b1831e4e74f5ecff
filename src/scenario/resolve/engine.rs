//! `[engine]` and `[timing]`: the scheduler's rules, the size of the KV pool, and the cost of a step.

use super::{Notes, deployment};
use crate::cost::{Deployment, Layout, Roofline, StepCost, Timing};
use crate::error::Problem;
use crate::presets::CALIBRATION;
use crate::replica::{Rules, UNLIMITED, UNLIMITED_BLOCKS};
use crate::scenario::schema::{self, EngineKind, Policy, Spec};
use crate::scenario::values::{Fraction, Whole};
use crate::sim::FrontEnd;
use crate::time::Nanos;
use crate::units::readable_bytes;

pub struct Engine {
    pub rules: Rules,
    pub cost: StepCost,
    pub front_end: FrontEnd,
}

/// The settings whose defaults depend on the model and the GPU.
struct Limits {
    max_num_seqs: u32,
    token_budget: u32,
    max_model_len: u32,
    kv_blocks: u64,
}

pub fn resolve(spec: &Spec, notes: &mut Notes) -> Result<Engine, Problem> {
    let given = &spec.engine;
    notes.or("engine.kind", given.kind, EngineKind::Vllm);
    let ranks = notes.or("engine.dp", given.dp, Whole(1)).u32();
    let block_size = notes.or("engine.block_size", given.block_size, Whole(16)).u32();
    let chunked_prefill = notes.or("engine.chunked_prefill", given.chunked_prefill, true);
    let async_scheduling = notes.or("engine.async_scheduling", given.async_scheduling, spec.timing.is_none());

    let (limits, cost, front_end) = if let Some(timing) = &spec.timing {
        (stated_limits(given), StepCost::Timing(stated_timing(timing, notes)?), FrontEnd::default())
    } else {
        let deployment = deployment::resolve(spec, ranks, notes)?;
        let limits = gpu_limits(given, &deployment, block_size, chunked_prefill, notes)?;
        let constants = CALIBRATION.constants(&deployment.tags());
        let roofline = Roofline::new(deployment, constants, async_scheduling);
        (limits, StepCost::Roofline(roofline.into()), FrontEnd::new(&constants))
    };

    let (is_limited, unlimited) =
        (limits.kv_blocks != UNLIMITED_BLOCKS, "KV memory is unlimited without engine.kv_blocks");
    let watermark = notes.or_if(is_limited, "engine.watermark", unlimited, given.watermark, Fraction(0.0)).0;
    let threshold = notes.or("engine.long_prefill_token_threshold", given.long_prefill_token_threshold, Whole(0)).u32();
    let rules = Rules {
        ranks,
        max_num_seqs: limits.max_num_seqs,
        token_budget: limits.token_budget,
        context: limits.kv_blocks.saturating_mul(block_size.into()).min(limits.max_model_len.into()) as u32,
        kv_blocks: limits.kv_blocks,
        block_size,
        prefix_caching: notes.or("engine.prefix_caching", given.prefix_caching, true),
        chunked_prefill,
        chunk_cap: if threshold == 0 { UNLIMITED } else { threshold },
        by_priority: notes.or("engine.policy", given.policy, Policy::Fcfs) == Policy::Priority,
        reserve_full_prompt: notes.or_if(
            is_limited,
            "engine.reserve_full_prompt",
            unlimited,
            given.reserve_full_prompt,
            true,
        ),
        // vLLM counts its null block here.
        watermark_blocks: if is_limited { (watermark * (limits.kv_blocks + 1) as f64) as u64 } else { 0 },
        async_scheduling,
    };
    Ok(Engine { rules, cost, front_end })
}

fn stated_timing(timing: &schema::Timing, notes: &mut Notes) -> Result<Timing, Problem> {
    let for_gpus = ["model", "hardware", "engine.tp", "engine.ep", "engine.gpu_memory_utilization"];
    if let Some(key) = for_gpus.into_iter().find(|key| notes.has(key)) {
        return Err(Problem::new(key, "[timing] takes the place of the model and its GPUs", "remove one of the two"));
    }
    Ok(Timing {
        step: timing.step.0,
        per_prefill_token: notes.or("timing.per_prefill_token", timing.per_prefill_token, Nanos::ZERO),
        per_decode_token: notes.or("timing.per_decode_token", timing.per_decode_token, Nanos::ZERO),
    })
}

fn stated_limits(given: &schema::Engine) -> Limits {
    Limits {
        max_num_seqs: given.max_num_seqs.map_or(UNLIMITED, Whole::u32),
        token_budget: given.max_num_batched_tokens.map_or(UNLIMITED, Whole::u32),
        max_model_len: given.max_model_len.map_or(UNLIMITED, Whole::u32),
        kv_blocks: given.kv_blocks.map_or(UNLIMITED_BLOCKS, |blocks| blocks.0),
    }
}

fn gpu_limits(
    given: &schema::Engine,
    deployment: &Deployment,
    block_size: u32,
    chunked: bool,
    notes: &mut Notes,
) -> Result<Limits, Problem> {
    // vLLM 0.33's server defaults, from vllm/engine/arg_utils.py.
    let is_a100 = deployment.gpu.tags.iter().any(|tag| tag == "ampere");
    let (budget, sequences) = match deployment.gpu.memory.0 / f64::from(1 << 30) {
        160.0.. => (16_384, 1024),
        70.0.. if !is_a100 => (8192, 1024),
        _ => (2048, 256),
    };
    let max_model_len =
        notes.or("engine.max_model_len", given.max_model_len, Whole(deployment.model.context.into())).u32();
    let budget = Whole(if chunked { budget } else { budget.max(max_model_len.into()) });
    let token_budget = notes.or("engine.max_num_batched_tokens", given.max_num_batched_tokens, budget).u32();
    let (key, why_not) = ("engine.gpu_memory_utilization", "engine.kv_blocks gives the pool's size");
    let fraction = notes.or_if(given.kv_blocks.is_none(), key, why_not, given.gpu_memory_utilization, Fraction(0.92)).0;

    let usable = deployment.gpu.memory.0 * if given.kv_blocks.is_some() { 1.0 } else { fraction };
    let blocks_left = |deployment: &Deployment| {
        let left = usable - deployment.weight_bytes() - deployment.reserved_bytes(token_budget);
        (left / deployment.kv_bytes_per_token(deployment.layout.tp) / f64::from(block_size)) as u64
    };
    if blocks_left(deployment) == 0 {
        return Err(does_not_fit(deployment, usable, token_budget, |wider| blocks_left(wider) > 0));
    }
    Ok(Limits {
        max_num_seqs: notes.or("engine.max_num_seqs", given.max_num_seqs, Whole(sequences)).u32(),
        token_budget,
        max_model_len,
        kv_blocks: given.kv_blocks.map_or(blocks_left(deployment), |blocks| blocks.0),
    })
}

fn does_not_fit(
    deployment: &Deployment,
    usable: f64,
    token_budget: u32,
    fits: impl Fn(&Deployment) -> bool,
) -> Problem {
    let message = format!(
        "the model does not fit in GPU memory: each GPU needs {} for weights and {} to work in, and may use {}",
        readable_bytes(deployment.weight_bytes()),
        readable_bytes(deployment.reserved_bytes(token_budget)),
        readable_bytes(usable),
    );
    let with_tp = |tp| Deployment { layout: Layout { tp, ..deployment.layout }, ..deployment.clone() };
    let wider = deployment::possible_tp(&deployment.model).find(|&tp| tp > deployment.layout.tp && fits(&with_tp(tp)));
    let wider = wider.map_or(String::new(), |tp| format!("set engine.tp = {tp}, or "));
    Problem::new(
        "model.preset",
        message,
        format!("{wider}use a larger GPU, smaller model.weights or a higher engine.gpu_memory_utilization"),
    )
}
