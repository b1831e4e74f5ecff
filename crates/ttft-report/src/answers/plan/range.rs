//! How the model's error moves a plan's answer, and how to narrow that range.

use std::path::Path;

use serde_json::{Value, json};

use super::json::trial_json;
use super::{counts, rate};
use crate::answers::{Block, quoted};
use crate::tables::or_dash;
use ttft_study::Trial;
use ttft_study::plan::ModelRange;
use ttft_text::units::short;

/// The fleets or rates at the hopeful end and at the other. Chance cannot put either beyond the plan's own answer.
fn ends<'a>(range: &'a ModelRange, chosen: &'a Trial) -> (&'a Trial, Option<&'a Trial>) {
    let load = |trial: &Trial| rate(trial).unwrap_or(1.0) / trial.summary().gpus as f64;
    let hopeful = range.faster.as_ref().filter(|faster| load(faster) > load(chosen)).unwrap_or(chosen);
    (hopeful, range.slower.as_ref().map(|slower| if load(slower) < load(chosen) { slower } else { chosen }))
}

/// The range as the end of a sentence, such as "7 to 13 within the model's error".
pub fn in_brief(range: &ModelRange, chosen: &Trial, is_rate: bool) -> String {
    let figure = |trial: &Trial| if is_rate { or_dash(rate(trial).unwrap_or(f64::NAN), short) } else { counts(trial) };
    match ends(range, chosen) {
        (hopeful, None) => {
            format!("within the model's error, {} at best, and at worst the objectives cannot be met", figure(hopeful))
        }
        (hopeful, Some(other)) if figure(hopeful) == figure(other) => {
            "the model's error does not change that".to_owned()
        }
        (hopeful, Some(other)) => {
            let [low, high] = if is_rate { [other, hopeful] } else { [hopeful, other] }.map(figure);
            format!("{low} to {high} within the model's error")
        }
    }
}

pub fn in_words(range: &ModelRange) -> String {
    let [prefill, decode] = [range.pace.prefill, range.pace.decode].map(|factor| format!("{factor:.1}"));
    let floor =
        if range.slower.is_none() { " At the slow end, even a request that is alone misses an objective." } else { "" };
    format!(
        "The range is for prefill that is {prefill} times as slow or as fast, and decode {decode} times. The model is further off than that in one case of ten.{floor}"
    )
}

/// The values of `model_range` and `if_slower` in `plan.json`.
pub fn json(range: &ModelRange, chosen: &Trial) -> [Value; 2] {
    let ((hopeful, other), gpus) = (ends(range, chosen), |trial: &Trial| trial.summary().gpus);
    [
        json!({ "low": gpus(hopeful), "high": other.map(gpus), "pace": range.pace, "faster": trial_json(hopeful), "slower": other.map(trial_json) }),
        json!({ "step_factor": range.pace.decode, "fleet": range.slower.as_ref().map(trial_json) }),
    ]
}

/// Two benchmarks of one replica, at a light load and at the plan's own, and the command that calibrates on them.
pub fn how_to_narrow(chosen: &Trial, out: &Path) -> Vec<Block> {
    let (provider, subject, summary) =
        (chosen.resolved.setup.primary(), &chosen.resolved.subjects[0], chosen.summary());
    let Some(deployment) = provider.pool.cost.deployment().filter(|_| subject.profile.is_none()) else {
        return Vec::new();
    };
    let mean = |tokens: u64| (tokens / summary.requests.completed.max(1)).max(1);
    let (prompt, output) = (mean(summary.tokens.prompt), mean(summary.tokens.reasoning + summary.tokens.answer));
    let in_flight = summary.throughput.requests_per_s * summary.e2e_ms.mean / 1e3 / f64::from(chosen.replicas()[0]);
    let heavy = (in_flight.round() as u64).max(8);
    let benchmark = |(name, clients): (&str, u64)| {
        let (tool, saving) = match subject.engine.as_str() {
            "sglang" => ("python -m sglang.bench_serving --random-range-ratio 1".to_owned(), "--output-file"),
            _ => (
                format!("vllm bench serve --model {} --ignore-eos", quoted(&deployment.model.source)),
                "--save-result --result-filename",
            ),
        };
        format!(
            "{tool} --dataset-name random --random-input-len {prompt} --random-output-len {output} \
             --max-concurrency {clients} --num-prompts {} {saving} {name}.json",
            (5 * clients).max(20)
        )
    };
    let one_prefill = if provider.prefill.is_some() { " --set prefill.replicas=1 --set prefill.down=0" } else { "" };
    let plan = quoted(&out.join("plan.toml").display().to_string());
    let calibrate =
        format!("ttft calibrate {plan} light.json heavy.json --set fleet.replicas=1{one_prefill} --set network.rtt=0");
    let commands = [("light", heavy / 8), ("heavy", heavy)].map(benchmark).into_iter().chain([calibrate]);
    let target = if provider.prefill.is_some() { "one prefill and one decode replica" } else { "one replica" };
    let text =
        format!("To narrow the range, run these against {target}, and plan again with the profile that they give:");
    vec![Block::Text(vec![text]), Block::Commands(commands.collect())]
}
