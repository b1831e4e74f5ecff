//! What `ttft show` says of a scenario.

use serde_json::{Value, json};
use ttft_sim::cluster::Pool;
use ttft_sim::cost::layers::{Heads, Layer, LayerGroup};
use ttft_sim::cost::{Deployment, Precision};
use ttft_sim::engine::{UNLIMITED, UNLIMITED_BLOCKS};
use ttft_sim::time::Nanos;
use ttft_sim::workload::Distribution;

use super::labels::describe;
use super::{printable, trace};
use ttft_scenario::{KvPool, Resolved, Subject};
use ttft_text::units::{grouped, readable_bytes, readable_ms, short};

/// The first point, in full.
pub fn show(points: &[Resolved], as_json: bool) -> String {
    let (point, provider) = (&points[0], points[0].setup.primary());
    let deployment = provider.pool.cost.deployment();
    let kv_pool = |subject: &Subject| subject.deployed.as_ref().map(|deployed| deployed.pool);
    let kv_pools = [kv_pool(&point.subjects[0]), point.subjects[0].prefill.as_deref().and_then(kv_pool)];
    if as_json {
        let document = json!({
            "points": points.len(),
            "params": point.params(),
            "gpus": provider.pools().map(Pool::gpus).sum::<u64>(),
            "model": deployment.map(model_json),
            "memory": memory_json(&provider.pool, kv_pools[0]),
            "prefill_memory": provider.prefill.as_ref().map(|prefill| memory_json(&prefill.pool, kv_pools[1])),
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
    lines.extend(deployment.into_iter().flat_map(model_facts));
    for (pool, kv_pool) in provider.pools().zip(kv_pools) {
        let heading = provider.prefill.as_ref().map(|_| format!("The {} pool", pool.scheduler.role.name()));
        let indent = if heading.is_some() { "  " } else { "" };
        lines.extend(heading.into_iter().chain(pool_facts(pool, kv_pool).iter().map(|fact| format!("{indent}{fact}"))));
    }
    lines.extend(trace::describe(point).map(|(name, description)| trace::facts(name, &description)));
    lines.extend(point.assumptions.iter().map(|assumption| format!("Assumed: {assumption}")));
    lines.extend(point.warnings.iter().map(|warning| format!("Warning: {}", warning.message)));
    let comments: String = lines.iter().flat_map(|line| line.lines()).map(|line| format!("# {line}\n")).collect();
    printable(format!("{comments}\n{}", point.settings_toml()).trim_start())
}

fn pool_facts(pool: &Pool, kv_pool: Option<KvPool>) -> Vec<String> {
    let Pool { scheduler, loading, .. } = pool;
    let mut lines: Vec<String> = pool
        .cost
        .deployment()
        .zip(kv_pool)
        .into_iter()
        .flat_map(|(deployment, kv_pool)| gpu_facts(deployment, pool, kv_pool))
        .collect();
    if scheduler.kv_blocks != UNLIMITED_BLOCKS {
        let tokens = grouped(scheduler.kv_blocks * u64::from(scheduler.block_size));
        lines.push(format!(
            "KV pool: {tokens} tokens per rank, in {} blocks of {} tokens",
            grouped(scheduler.kv_blocks),
            grouped(scheduler.block_size)
        ));
    }
    if let Some(most) = kv_pool.map(|pool| pool.most_sequences).filter(|&most| most != UNLIMITED) {
        lines.push(format!("Recurrent state pool: {} running requests per rank", grouped(most)));
    }
    if scheduler.max_model_len != UNLIMITED {
        let is_cut = kv_pool.is_some_and(|pool| pool.longest_sequence(UNLIMITED / 2) == scheduler.max_model_len);
        let reason = if is_cut { ", which is all that the KV pool holds" } else { "" };
        lines.push(format!("Context: {} tokens{reason}", grouped(scheduler.max_model_len)));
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
            "Cache tier: {} tokens per rank",
            grouped(tier.blocks.saturating_mul(scheduler.block_size.into()))
        ));
    }
    lines
}

fn model_facts(deployment: &Deployment) -> Vec<String> {
    let (model, weights) = (&deployment.model, &deployment.model.weights);
    let [total, active] = [model.total_params(), model.active_params()].map(|params| short(params / 1e9));
    let mut lines =
        vec![format!("Model: {}; {total}B parameters, {active}B active; hidden size {}", model.source, model.hidden)];
    lines.extend(model.layers.iter().map(|group| layer_facts(group, deployment)));
    lines.extend(model.experts.map(|experts| {
        format!("Experts: {} of {} for each token, in {} layers", experts.active, experts.count, experts.layers)
    }));
    if model.vision_params > 0.0 {
        lines.push(format!("Vision tower: {}B parameters more", short(model.vision_params / 1e9)));
    }
    let experts = model.experts.map_or(String::new(), |_| format!("experts in {}, ", precision(weights.experts)));
    let [attention, mlp, head] = [weights.attention, weights.mlp, weights.head].map(precision);
    lines.push(format!("Weights: {experts}attention in {attention}, dense MLPs in {mlp}, the head in {head}"));
    lines
}

fn layer_facts(group: &LayerGroup, deployment: &Deployment) -> String {
    let kind = group.kind();
    let heads = kind.heads().map(|Heads { query, kv }| match kind.is_latent() {
        true => format!("{query} heads"),
        false => format!("{query} heads and {kv} KV heads"),
    });
    let window = group.window.map(|window| {
        format!("{} {} tokens", if window.chunked { "chunks of" } else { "a window of" }, grouped(window.tokens))
    });
    let ratio = if let Layer::Compressed(layer) = group.layer { layer.ratio } else { 0 };
    let ratio = (ratio > 0).then(|| format!("{ratio} tokens per KV entry"));
    let bytes = |bytes: f64, what: &str| {
        (bytes > 0.0).then(|| format!("{} bytes per {what} per layer", grouped(bytes.ceil() as u64)))
    };
    let held = [bytes(kind.kv_bytes(deployment.kv, 1), "token"), bytes(kind.state_bytes(deployment.kv, 1), "sequence")];
    let facts = Vec::from_iter([heads, window, ratio].into_iter().chain(held).flatten());
    format!("Layers: {} of {}; {}", group.count, kind.name(), facts.join("; "))
}

fn precision(precision: Precision) -> String {
    let bits = precision
        .mean_bytes
        .map(|bytes| format!("{} bits on average, with scales and any unquantized matrices", short(8.0 * bytes)));
    let traits = [(precision.by_block, "scaled by block"), (precision.weight_only, "multiplied in 16 bits")];
    let traits = traits.into_iter().filter(|(holds, _)| *holds).map(|(_, words)| words.to_owned());
    match Vec::from_iter(traits.chain(bits)).join(", ") {
        details if details.is_empty() => precision.format.name().to_owned(),
        details => format!("{} ({details})", precision.format.name()),
    }
}

fn gpu_facts(deployment: &Deployment, pool: &Pool, kv_pool: KvPool) -> [String; 3] {
    let Deployment { gpu, layout, .. } = deployment;
    let used = [deployment.weight_bytes(), kv_pool.reserved_bytes, kv_pool.bytes];
    let [memory, spare] = [gpu.memory, (gpu.memory - used.iter().sum::<f64>()).max(0.0)].map(readable_bytes);
    let [weights, reserved, kv] = used.map(readable_bytes);
    let [in_full, in_windows] = deployment.own_kv_bytes();
    let [whole, own] = [deployment.kv_bytes_per_token(1), in_full + in_windows].map(|bytes| grouped(bytes as u64));
    let beyond = match in_windows > 0.0 {
        true => format!(
            ". A token that has left the sliding window keeps {} bytes per GPU, and the KV pool is counted in such tokens",
            grouped(in_full as u64)
        ),
        false => String::new(),
    };
    [
        format!("GPUs: {} per replica, {} in all; {}", layout.gpus(), pool.gpus(), gpu.source),
        format!(
            "Memory per GPU: {memory}, of which weights {weights}, work space {reserved}, KV {kv} and spare {spare}"
        ),
        format!("KV per token: {whole} bytes, {own} on each GPU{beyond}"),
    ]
}

fn model_json(deployment: &Deployment) -> Value {
    json!({
        "total_params": deployment.model.total_params() as u64,
        "active_params": deployment.model.active_params() as u64,
        "kv_bytes_per_token": deployment.kv_bytes_per_token(1) as u64,
        "state_bytes_per_sequence": deployment.state_bytes(1) as u64,
        "layers": deployment.model.depth(),
        "hidden": deployment.model.hidden,
        "source": deployment.model.source,
    })
}

fn memory_json(pool: &Pool, kv_pool: Option<KvPool>) -> Value {
    let (deployment, scheduler) = (pool.cost.deployment(), &pool.scheduler);
    let blocks = Some(scheduler.kv_blocks).filter(|&blocks| blocks != UNLIMITED_BLOCKS);
    let bytes = |figure: &dyn Fn(&Deployment) -> f64| deployment.map(|deployment| figure(deployment) as u64);
    json!({
        "bytes_per_gpu": bytes(&|deployment| deployment.gpu.memory),
        "weight_bytes_per_gpu": bytes(&Deployment::weight_bytes),
        "offloaded_bytes_per_gpu": bytes(&|deployment| deployment.offloaded),
        "reserved_bytes_per_gpu": kv_pool.map(|pool| pool.reserved_bytes as u64),
        "kv_bytes": kv_pool.map(|pool| pool.bytes as u64),
        "kv_bytes_per_token_per_gpu": bytes(&|deployment| deployment.own_kv_bytes().iter().sum()),
        "kv_blocks": blocks,
        "block_size": scheduler.block_size,
        "kv_tokens": blocks.map(|blocks| blocks * u64::from(scheduler.block_size)),
        "context_tokens": Some(scheduler.max_model_len).filter(|&tokens| tokens != UNLIMITED),
    })
}
