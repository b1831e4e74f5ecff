//! From a pool's keys to the command that starts one of its replicas: the reverse of `settings`.

use serde_json::{Map, Value as Json};
use toml::Value;
use ttft_sim::cluster::Pool;
use ttft_sim::cost::Layout;
use ttft_sim::engine::Role;

use super::settings::{Keys, dashed};
use crate::numbers::plain;
use ttft_presets::{FLAGS, Flag, FlagKind, Version};

/// A command, as lines of a script. It takes its model from the variable `MODEL`.
pub struct Launch {
    /// The program, and then one flag on each line.
    pub lines: Vec<String>,
    /// The YAML of the options file that the variable `OPTIONS` is to name.
    pub options: Option<String>,
    /// The nodes of a replica, and how to start it if there are several.
    pub nodes: u32,
    pub on_nodes: &'static str,
    /// The keys for which only a later release has a flag.
    pub too_new: Vec<String>,
}

/// Why an engine cannot be launched in a layout, if it cannot.
pub fn obstacle(kind: &str, Layout { tp, dp, ep, .. }: Layout) -> Option<&'static str> {
    match kind {
        "vllm" if ep != 1 && ep != tp * dp => Some("vLLM splits the experts over all GPUs of a stage, or over none"),
        "trtllm" if tp > 1 && dp > 1 => {
            Some("TensorRT-LLM's attention is tensor-parallel or data-parallel, but not both")
        }
        _ => None,
    }
}

/// The command for a pool. `keys` are those that the scenario gives it.
pub fn launch(kind: &str, version: Version, pool: &Pool, mut keys: Keys) -> Launch {
    let deployment = pool.cost.deployment().expect("a pool that is launched has GPUs");
    restate_layout(kind, version, deployment.layout, &mut keys);
    restate_others(kind, pool, &mut keys);
    let (mut flags, mut options) = (Map::new(), Map::new());
    for flag in FLAGS.engines[kind].flags.iter().filter(|flag| flag.is_written_for(version)) {
        if let Some(value) = keys.get(&flag.key).and_then(|value| written(flag, value)) {
            keys.shift_remove(&flag.key);
            nest(if flag.in_file { &mut options } else { &mut flags }, flag.name(), value);
        }
    }
    let has_flag = |key: &str, is_it: &dyn Fn(&Flag) -> bool| {
        FLAGS.engines[kind].flags.iter().any(|flag| flag.key == key && is_it(flag))
    };
    let is_too_new = |key: &str| {
        has_flag(key, &|flag| flag.comes_after(version)) && !has_flag(key, &|flag| flag.is_written_for(version))
    };
    // A rack of Grace Blackwell has four GPUs in a node.
    let per_node = if deployment.gpu.scale_up_domain > 8 { 4 } else { 8 };
    let nodes = deployment.layout.gpus().div_ceil(per_node);
    let too_new = keys.into_keys().filter(|key| key.contains('.') && is_too_new(key)).collect();
    let program = match kind {
        "vllm" => "vllm serve \"$MODEL\"",
        "sglang" => "python3 -m sglang.launch_server --model-path \"$MODEL\"",
        _ if nodes > 1 => "trtllm-llmapi-launch trtllm-serve \"$MODEL\"",
        _ => "trtllm-serve \"$MODEL\"",
    };
    let (across_nodes, on_nodes) = across_nodes(kind, nodes, deployment.layout, is_too_new("nodes"));
    let mut lines = vec![program.to_owned()];
    lines.extend(flags.iter().filter_map(|(name, value)| line(kind, name, value)));
    let by_priority = kind == "sglang" && pool.scheduler.by_priority;
    lines.extend(by_priority.then(|| "--schedule-low-priority-values-first".to_owned()));
    lines.extend(across_nodes.filter(|_| nodes > 1));
    let options = (!options.is_empty()).then(|| serde_saphyr::to_string(&options).expect("options are plain data"));
    lines.extend(options.iter().map(|_| "--extra_llm_api_options \"$OPTIONS\"".to_owned()));
    Launch { lines, options, nodes, on_nodes, too_new }
}

/// The flags that spread a replica over several nodes, and how to run the script then.
fn across_nodes(kind: &str, nodes: u32, layout: Layout, needs_ray: bool) -> (Option<String>, &'static str) {
    let ranked = format!("--nnodes {nodes} --node-rank \"$NODE_RANK\"");
    match kind {
        "vllm" if needs_ray => (
            Some(format!("--{}-backend ray", if layout.dp > 1 { "data-parallel" } else { "distributed-executor" })),
            "Join the nodes in a Ray cluster, and run the script on one of them.",
        ),
        "vllm" => (
            Some(format!("{ranked} --master-addr \"$HEAD\" ${{HEADLESS:+--headless}}")),
            "Run the script on each, with HEAD set to the first node's address and NODE_RANK to the node's number from 0. Set HEADLESS=1 on all but the first.",
        ),
        "sglang" => (
            Some(format!("{ranked} --dist-init-addr \"$HEAD:5000\"")),
            "Run the script on each, with HEAD set to the first node's address and NODE_RANK to the node's number from 0.",
        ),
        _ => (None, "Run the script under mpirun or srun, with one task for each GPU."),
    }
}

fn restate_layout(kind: &str, version: Version, Layout { tp, dp, ep, pp }: Layout, keys: &mut Keys) {
    keys.retain(|key, _| !["engine.tp", "engine.dp", "engine.ep", "engine.pp"].contains(&key.as_str()));
    let has_ranks_flag =
        FLAGS.engines[kind].flags.iter().any(|flag| flag.key == "attention_ranks" && flag.is_written_for(version));
    let degrees = [
        ("engine.tp", if kind == "vllm" { tp } else { tp * dp }),
        (if has_ranks_flag { "attention_ranks" } else { "engine.dp" }, dp),
        ("engine.ep", ep),
        ("engine.pp", pp),
    ];
    keys.extend(degrees.into_iter().filter(|(_, ways)| *ways > 1).map(|(key, ways)| (key.to_owned(), ways.into())));
    // SGLang sends tokens to their experts only with an all-to-all backend, which takes all GPUs of a stage.
    let switches =
        [("attention_dp", dp > 1), ("expert_parallel", ep > 1 && ep == tp * dp && (kind == "vllm" || dp > 1))];
    keys.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(key, _)| (key.to_owned(), true.into())));
}

fn restate_others(kind: &str, pool: &Pool, keys: &mut Keys) {
    let (config, given) = (&pool.scheduler, keys.clone());
    let whole = |key: &str| given.get(key).and_then(ttft_text::units::number).map(|number| number as i64);
    let mut put = |key: &str, value: Value| drop(keys.insert(key.to_owned(), value));
    if kind == "sglang" {
        for key in ["engine.max_num_seqs", "engine.max_num_batched_tokens"] {
            whole(key).into_iter().for_each(|limit| put(key, (limit * i64::from(config.ranks)).into()));
        }
        if !config.chunked_prefill {
            put("engine.max_num_batched_tokens", (-1).into());
        }
    }
    // TensorRT-LLM captures graphs only for small batches unless it is told more.
    let batch = whole("engine.max_num_seqs").or((kind == "trtllm").then_some(config.max_num_seqs.into()));
    if given.get("engine.cuda_graphs") != Some(&false.into()) {
        put("graph_padding", true.into());
        let largest = batch.filter(|_| !given.contains_key("engine.graph_batch_sizes"));
        largest.into_iter().for_each(|batch| put("graph_batch", batch.into()));
    }
    // vLLM overlaps two batches only with one of DeepEP's kernels.
    let is_open = given.get("engine.all_to_all").is_none_or(|kernel| kernel.as_str() == Some("auto"));
    if kind == "vllm" && is_open && given.get("engine.two_batch_overlap") == Some(&true.into()) {
        put("engine.all_to_all", if config.role == Role::Prefill { "normal" } else { "low-latency" }.into());
    }
    if kind == "trtllm" && config.role == Role::Prefill && !config.async_scheduling {
        put("engine.async_scheduling", false.into());
    }
    whole("engine.kv_blocks")
        .into_iter()
        .for_each(|blocks| put("most_kv_tokens", (blocks * i64::from(config.block_size)).into()));
    let offloaded = pool.cost.deployment().map_or(0.0, |deployment| deployment.offloaded / f64::from(1 << 30));
    if offloaded > 0.0 {
        put("offload_gib", (offloaded.ceil() as i64).into());
    }
    if whole("engine.redundant_experts") > Some(0) {
        put("eplb", true.into());
    }
    if config.balance_steps > 1 {
        put("balance", true.into());
        put("engine.dp_batching_steps", config.batching_steps.into());
    }
    if let Some(speculation) = config.speculation {
        put(
            "draft_method",
            match kind {
                "vllm" => "mtp",
                "sglang" => "EAGLE",
                _ => "MTP",
            }
            .into(),
        );
        put("draft_steps", speculation.draft_tokens.into());
        put("draft_branches", 1.into());
        put("verified_tokens", (speculation.draft_tokens + 1).into());
    }
    if config.role != Role::Colocated {
        put("connector", "nixl".into());
        put("pool", if config.role == Role::Prefill { "prefill" } else { "decode" }.into());
    }
}

/// A flag's value for its key's, or `None` if this flag cannot say that.
fn written(flag: &Flag, value: &Value) -> Option<Json> {
    match (&flag.words, flag.kind) {
        (Some(words), _) => {
            let (word, _) = words.iter().find(|(_, meaning)| *meaning == value)?;
            Some(word.parse::<Json>().unwrap_or_else(|_| word.as_str().into()))
        }
        (_, FlagKind::OffSwitch) => (!value.as_bool()?).then_some(true.into()),
        _ if value.as_str() == Some("none") => None,
        _ => plain(value).parse().ok().or_else(|| serde_json::to_value(value).ok()),
    }
}

fn nest(object: &mut Map<String, Json>, name: &str, value: Json) {
    match name.split_once('.') {
        Some((outer, inner)) => object.entry(outer).or_insert(Json::Null)[inner] = value,
        None => drop(object.insert(name.to_owned(), value)),
    }
}

fn line(kind: &str, name: &str, value: &Json) -> Option<String> {
    let flag = if kind == "trtllm" { name.to_owned() } else { dashed(name) };
    Some(match value {
        Json::Bool(true) => format!("--{flag}"),
        Json::Bool(false) => (kind == "vllm").then(|| format!("--no-{flag}"))?,
        Json::Array(list) => format!("--{flag} {}", list.iter().map(Json::to_string).collect::<Vec<_>>().join(" ")),
        Json::String(word) => format!("--{flag} {word}"),
        Json::Object(_) => format!("--{flag} '{value}'"),
        _ => format!("--{flag} {value}"),
    })
}
