//! From an engine's flags to a scenario's keys, with each engine's own meaning.

use indexmap::IndexMap;
use serde_json::Value as Json;
use toml::Value;

use super::Worker;
use ttft_presets::{ENGINES, Flag, FlagKind, Version};
use ttft_text::units::{Complaint, complaint, significant};

const GIB: f64 = (1_u64 << 30) as f64;
/// The most requests that SGLang and TensorRT-LLM run by default, and the largest batch for which the latter has a graph.
const USUAL_BATCH: i64 = 2048;
const TRTLLM_GRAPH_BATCH: i64 = 128;

/// Values by a scenario's dotted key, or by one of the words without a dot in `flags.toml`.
pub type Keys = IndexMap<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub keys: Keys,
    /// The flags and variables that may change speed or memory, and that no key stands for.
    pub not_modelled: Vec<String>,
    /// The flags whose value the files do not give, and the variables that may hold more flags.
    pub unknown: Vec<String>,
}

impl Worker {
    pub fn settings(&self) -> Result<Settings, Complaint> {
        let (dialect, mut settings) = (self.dialect(), Settings::default());
        for (name, value) in &self.flags {
            // Only a flag's name is ever shown, since its value may be a secret.
            let shown = format!("--{}", if self.kind == "trtllm" { name.clone() } else { dashed(name) });
            match dialect.flag(name) {
                None if name == "kv_tokens" || name == "kv_gib" => {
                    settings.keys.extend(number(value).map(|size| (name.clone(), size)))
                }
                None if dialect.is_harmless(name.strip_prefix("no_").unwrap_or(name)) => {}
                None => settings.not_modelled.push(shown),
                Some(flag) if value.to_string().contains('$') => settings.unknown.extend(
                    (!["model", "served_name", "node_rank", "nodes"].contains(&flag.key.as_str())).then_some(shown),
                ),
                // Engines take -1 for "no limit", and no number below it.
                Some(flag) => match meaning(flag, value).filter(|value| value.as_integer().is_none_or(|it| it >= -1)) {
                    Some(value) if value.as_str() == Some("") => {}
                    Some(value) => drop(settings.keys.insert(flag.key.clone(), value)),
                    None if flag.words.is_some() => settings.not_modelled.push(shown),
                    None => return Err(complaint(format!("{shown} has no value that its engine takes"), "correct it")),
                },
            }
        }
        settings.not_modelled.extend(self.variables.iter().filter(|name| !dialect.is_harmless(name)).cloned());
        settings.unknown.extend(self.unset.iter().map(|name| format!("${name}")));
        settings.keys.insert("engine.kind".to_owned(), self.kind.into());
        let version = self.version.as_deref().and_then(Version::parse);
        settings.keys.extend(version.map(|version| ("engine.version".to_owned(), version.to_string().into())));
        settings.lay_out(self.kind, self.is_reported)?;
        settings.speculate(self.kind);
        settings.settle(self.kind, self.is_reported);
        Ok(settings)
    }
}

/// A flag's name with dashes, which only the part before any dot has.
pub(super) fn dashed(name: &str) -> String {
    let (own, nested) = name.split_at(name.find('.').unwrap_or(name.len()));
    own.replace('_', "-") + nested
}

/// The key's value for a flag's, which is "" if the flag leaves the default.
fn meaning(flag: &Flag, value: &Json) -> Option<Value> {
    let word = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let truth = word.to_lowercase().parse::<bool>().ok();
    match (flag.kind, value) {
        _ if flag.words.is_some() => flag.meaning(&word).cloned().or((word == "null").then(|| "".into())),
        (FlagKind::Switch, _) => truth.map(Value::from),
        (FlagKind::OffSwitch, _) => truth.map(|is_on| match (is_on, flag.key == "engine.prefix_caching") {
            // Other features can still be switched off by the engine itself, so their defaults stay.
            (false, false) => "".into(),
            _ => (!is_on).into(),
        }),
        (FlagKind::Text, Json::Array(list)) => list.first()?.as_str().map(Value::from),
        (FlagKind::Text, _) => Some(value.as_str().unwrap_or_default().into()),
        (_, Json::Array(list)) => list.iter().map(number).collect::<Option<Vec<_>>>().map(Value::from),
        _ if flag.key == "engine.graph_batch_sizes" => number(value).map(|size| vec![size].into()),
        _ if ["auto", "none"].contains(&word.to_lowercase().as_str()) => Some("".into()),
        _ => number(value),
    }
}

/// A number, which vLLM also takes as `32k` for 32,000 or `32K` for 32,768.
fn number(value: &Json) -> Option<Value> {
    const FACTORS: [(char, f64); 6] =
        [('k', 1e3), ('m', 1e6), ('g', 1e9), ('K', 1024.0), ('M', 1_048_576.0), ('G', GIB)];
    let word = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let (digits, factor) =
        FACTORS.iter().find_map(|&(mark, factor)| Some((word.strip_suffix(mark)?, factor))).unwrap_or((&word, 1.0));
    let number = digits.trim().parse::<f64>().ok().filter(|number| number.abs() < 1e15)? * factor;
    Some(if number.fract() == 0.0 { (number as i64).into() } else { significant(number, 6).into() })
}

impl Settings {
    pub fn whole(&self, key: &str) -> Option<i64> {
        self.keys.get(key)?.as_integer()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.keys.get(key)?.as_str()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.keys.get(key).and_then(Value::as_bool) == Some(true)
    }

    fn put(&mut self, key: &str, value: impl Into<Value>) {
        self.keys.insert(key.to_owned(), value.into());
    }

    /// Our `tp` and `dp` multiply. In SGLang and TensorRT-LLM, the tensor-parallel size includes the attention ranks.
    fn lay_out(&mut self, kind: &str, are_limits_per_rank: bool) -> Result<(), Complaint> {
        let [tp, dp] = ["engine.tp", "engine.dp"].map(|key| self.whole(key).unwrap_or(1).clamp(1, 1 << 20));
        let (ranks, copies) = match (kind, self.is_on("attention_dp")) {
            ("sglang", true) => (dp, 1),
            ("sglang", false) => (self.whole("attention_ranks").unwrap_or(1).max(1), dp),
            ("trtllm", true) => (tp, 1),
            _ => (1, 1),
        };
        if self.is_on("expert_parallel") {
            self.put("engine.ep", if kind == "vllm" { tp * dp } else { tp });
        }
        if tp % ranks != 0 {
            return Err(complaint(
                format!("{tp} GPUs cannot be split into {ranks} attention ranks"),
                "correct the launch line",
            ));
        }
        if ranks > 1 || copies > 1 {
            self.put("engine.tp", tp / ranks);
            self.put("engine.dp", ranks);
            self.put("copies", copies);
        }
        if kind == "sglang" && self.whole("engine.max_num_batched_tokens").is_some_and(|tokens| tokens <= 0) {
            self.put("engine.chunked_prefill", false);
        }
        self.keys.retain(|_, value| value.as_integer().is_none_or(|number| number >= 0));
        for key in ["engine.max_num_seqs", "engine.max_num_batched_tokens"] {
            if let Some(limit) = self.whole(key).filter(|_| kind == "sglang" && !are_limits_per_rank) {
                self.put(key, (limit / ranks).max(1));
            }
        }
        Ok(())
    }

    /// A chain of drafts has one token for each step. A tree or a block has all that are verified, but for the step's own.
    fn speculate(&mut self, kind: &str) {
        /// SGLang's default for most models.
        const USUAL_STEPS: i64 = 3;
        let method = self.text("draft_method").map(str::to_lowercase);
        let is_chain = self.whole("draft_branches").unwrap_or(1) == 1
            && method.as_deref().is_none_or(|method| !["dflash", "ngram"].contains(&method));
        let verified = self.whole("verified_tokens").map(|tokens| tokens - 1);
        let drafts =
            if is_chain { self.whole("draft_steps").or(verified) } else { verified.or(self.whole("draft_steps")) };
        let drafts = if method.is_some() { drafts.or(Some(USUAL_STEPS)) } else { drafts.filter(|_| kind != "sglang") };
        if let Some(drafts) = drafts.filter(|&drafts| drafts > 0) {
            self.put("engine.speculation.draft_tokens", drafts);
        }
    }

    /// Turns the remaining words into keys.
    fn settle(&mut self, kind: &str, is_reported: bool) {
        let size = |key: &str| self.keys.get(key).and_then(ttft_text::units::number).filter(|&size| size > 0.0);
        let (offload, kv_gib) = (size("offload_gib"), size("kv_gib"));
        self.keys.extend(offload.map(|gib| ("engine.cpu_offload".to_owned(), format!("{gib}GiB").into())));
        self.keys.extend(kv_gib.map(|gib| ("kv_bytes".to_owned(), ((gib * GIB) as i64).into())));
        if self.is_on("eplb") && self.whole("engine.redundant_experts").unwrap_or(0) == 0 {
            self.not_modelled.push("--enable-eplb".to_owned());
        }
        // These are TensorRT-LLM's defaults for `timeout_iters` and `batching_wait_iters`.
        for (key, usual) in [("engine.dp_balance_steps", 50), ("engine.dp_batching_steps", 10)] {
            let given = self.keys.shift_remove(key);
            if self.is_on("balance") {
                self.put(key, given.unwrap_or(usual.into()));
            }
        }
        // In a scenario, graphs reach the largest batch by default. TensorRT-LLM's own default stops short of that.
        let batch = self.whole("engine.max_num_seqs").unwrap_or(USUAL_BATCH);
        let usual = (kind == "trtllm" && !is_reported).then_some(TRTLLM_GRAPH_BATCH);
        let is_settled =
            ["engine.graph_batch_sizes", "engine.cuda_graphs"].iter().any(|key| self.keys.contains_key(*key));
        let largest = self.whole("graph_batch").filter(|&largest| largest > 0).or(usual);
        if let Some(largest) = largest.filter(|&largest| !is_settled && largest < batch) {
            self.put("engine.graph_batch_sizes", ENGINES[kind].graph_sizes(largest.min(1 << 20) as u32));
        }
    }
}
