//! What `ttft show` says of a scenario.

use serde_json::{Value, json};
use ttft_sim::cluster::Pool;
use ttft_sim::cost::layers::{Gqa, Layer, Mla};
use ttft_sim::cost::{Deployment, Model};
use ttft_sim::engine::{UNLIMITED, UNLIMITED_BLOCKS};
use ttft_sim::time::Nanos;
use ttft_sim::workload::Distribution;

use super::labels::describe;
use super::{printable, trace};
use crate::scenario::Resolved;
use crate::units::{grouped, readable_bytes, readable_ms, short};

/// The first point, in full.
pub fn show(points: &[Resolved], as_json: bool) -> String {
    let (point, provider) = (&points[0], points[0].setup.primary());
    let deployment = provider.pool.cost.deployment();
    if as_json {
        let document = json!({
            "points": points.len(),
            "params": point.params(),
            "gpus": provider.pools().map(Pool::gpus).sum::<u64>(),
            "model": deployment.map(model_json),
            "memory": memory_json(&provider.pool),
            "prefill_memory": provider.prefill.as_ref().map(|prefill| memory_json(&prefill.pool)),
            "trace": trace::describe(point).map(|(_, description)| description),
            "scenario": point.settings(),
            "warnings": point.warnings,
        });
        return format!("{document:#}\n");
    }
    let mut lines = Vec::new();
    if points.len() > 1 {
        lines.push(format!("The first of {} points: {}", points.len(), describe(point.params())));
    }
    lines.extend(deployment.into_iter().flat_map(|deployment| model_facts(&deployment.model)));
    for pool in provider.pools() {
        let heading = provider.prefill.as_ref().map(|_| format!("The {} pool", pool.scheduler.role.name()));
        let indent = if heading.is_some() { "  " } else { "" };
        lines.extend(heading.into_iter().chain(pool_facts(pool).iter().map(|fact| format!("{indent}{fact}"))));
    }
    lines.extend(trace::describe(point).map(|(name, description)| trace::facts(name, &description)));
    lines.extend(point.assumptions.iter().map(|assumption| format!("Assumed: {assumption}")));
    lines.extend(point.warnings.iter().map(|warning| format!("Warning: {}", warning.message)));
    let comments: String = lines.iter().flat_map(|line| line.lines()).map(|line| format!("# {line}\n")).collect();
    printable(format!("{comments}\n{}", point.settings_toml()).trim_start())
}

fn pool_facts(pool: &Pool) -> Vec<String> {
    let Pool { scheduler, loading, .. } = pool;
    let mut lines: Vec<String> =
        pool.cost.deployment().into_iter().flat_map(|deployment| gpu_facts(deployment, pool)).collect();
    if scheduler.kv_blocks != UNLIMITED_BLOCKS {
        let tokens = grouped(scheduler.kv_blocks * u64::from(scheduler.block_size));
        lines.push(format!("KV pool: {tokens} tokens a rank, in {} blocks", grouped(scheduler.kv_blocks)));
    }
    if scheduler.max_model_len != UNLIMITED {
        lines.push(format!("Context: {} tokens", grouped(scheduler.max_model_len)));
    }
    if let Distribution::Fixed(start @ 1..) = loading.cold_start {
        lines.push(format!("Cold start: {}", readable_ms(Nanos(start).ms())));
    }
    if loading.page_in > Nanos::ZERO {
        lines.push(format!(
            "Reading mapped weights: {}, in a replica's first request",
            readable_ms(loading.page_in.ms())
        ));
    }
    for tier in &scheduler.retention.tiers {
        lines.push(format!(
            "Cache tier: {} tokens a rank",
            grouped(tier.blocks.saturating_mul(scheduler.block_size.into()))
        ));
    }
    lines
}

fn model_facts(model: &Model) -> Vec<String> {
    let experts = model.experts.map(|experts| {
        format!("Experts: {} of {} for each token, in {} layers", experts.active, experts.count, experts.layers)
    });
    let mut lines = vec![
        format!(
            "Model: {}; {}B parameters, {}B active",
            model.source,
            short(model.total_params() / 1e9),
            short(model.active_params() / 1e9)
        ),
        format!("Shape: {} layers of width {}{}", model.depth(), model.hidden, heads(model.layers[0].layer)),
    ];
    for group in &model.layers {
        lines.extend(group.window.map(|window| {
            let reach = if window.chunked { "within chunks of" } else { "to the last" };
            format!("Local attention: {} layers attend {reach} {} tokens", group.count, grouped(window.tokens))
        }));
        let state = (f64::from(group.count) * group.kind().state_bytes()) as u64;
        lines.extend((state > 0).then(|| {
            format!("Linear attention: {} layers keep no KV, but {} bytes a sequence", group.count, grouped(state))
        }));
    }
    lines.extend(experts);
    lines
}

fn heads(layer: Layer) -> String {
    match layer {
        Layer::Gqa(Gqa { heads, kv_heads, head_dim, .. }) => {
            format!("; {heads} heads of {head_dim}, with {kv_heads} KV heads")
        }
        Layer::Mla(Mla { heads, kv_rank, rope_dim, .. }) => {
            format!("; {heads} heads over a latent KV of {kv_rank} + {rope_dim}")
        }
        _ => String::new(),
    }
}

fn gpu_facts(deployment: &Deployment, pool: &Pool) -> [String; 3] {
    let (Deployment { gpu, layout, .. }, scheduler) = (deployment, &pool.scheduler);
    let per_token = deployment.kv_bytes_per_token(layout.tp);
    [
        format!("GPUs: {} a replica, {} in all; {}", layout.gpus(), pool.gpus(), gpu.source),
        format!(
            "Memory of a GPU: {}, of which weights {}, work space {} and KV {}",
            readable_bytes(gpu.memory),
            readable_bytes(deployment.weight_bytes()),
            readable_bytes(deployment.reserved_bytes(scheduler.max_num_batched_tokens)),
            readable_bytes(
                deployment.block_bytes_per_token() * scheduler.kv_blocks as f64 * f64::from(scheduler.block_size)
            ),
        ),
        format!(
            "KV of a token: {} bytes, {} on each GPU",
            grouped(deployment.kv_bytes_per_token(1) as u64),
            grouped(per_token as u64)
        ),
    ]
}

fn model_json(deployment: &Deployment) -> Value {
    json!({
        "total_params": deployment.model.total_params() as u64,
        "active_params": deployment.model.active_params() as u64,
        "kv_bytes_per_token": deployment.kv_bytes_per_token(1) as u64,
        "state_bytes_per_sequence": deployment.model.state_bytes() as u64,
        "layers": deployment.model.depth(),
        "hidden": deployment.model.hidden,
        "source": deployment.model.source,
    })
}

fn memory_json(pool: &Pool) -> Value {
    let (deployment, scheduler) = (pool.cost.deployment(), &pool.scheduler);
    let blocks = Some(scheduler.kv_blocks).filter(|&blocks| blocks != UNLIMITED_BLOCKS);
    let bytes = |figure: &dyn Fn(&Deployment) -> f64| deployment.map(|deployment| figure(deployment) as u64);
    json!({
        "bytes_per_gpu": bytes(&|deployment| deployment.gpu.memory),
        "weight_bytes_per_gpu": bytes(&Deployment::weight_bytes),
        "offloaded_bytes_per_gpu": bytes(&|deployment| deployment.offloaded),
        "reserved_bytes_per_gpu": bytes(&|deployment| deployment.reserved_bytes(scheduler.max_num_batched_tokens)),
        "kv_bytes_per_token_per_gpu": bytes(&|deployment| deployment.kv_bytes_per_token(deployment.layout.tp)),
        "kv_blocks": blocks,
        "kv_tokens": blocks.map(|blocks| blocks * u64::from(scheduler.block_size)),
        "context_tokens": Some(scheduler.max_model_len).filter(|&tokens| tokens != UNLIMITED),
    })
}
