//! Our own files: the results of `ttft probe`, and the benchmarks that a profile keeps.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::json::{list, needed, number, text};
use super::{Benchmark, Runs};
use ttft_text::units::{Complaint, complaint};

pub fn probe(json: &Value) -> Runs {
    let model = text(json, &["probe/model"]);
    list(&json["points"]).iter().map(|point| Ok(Benchmark { model: model.clone(), ..run(point)? })).collect()
}

fn run(point: &Value) -> Result<Benchmark, Complaint> {
    let completed = needed(point, "probe/timed")?;
    if completed < 1.0 {
        return Ok(Benchmark::default());
    }
    let traffic = Benchmark::deserialize(&point["probe"]["traffic"])
        .map_err(|_| complaint("its tokens were not counted", "use a server that sends usage"))?;
    if point["params"]["probe.prefix"] != "cold" && point["probe"]["cached_share"].is_null() {
        let remedy = "vLLM says so with --enable-prompt-tokens-details, and SGLang with --enable-cache-report";
        return Err(complaint("the server did not say how much of the prefix it had cached", remedy));
    }
    let mut run = Benchmark {
        tool: "ttft probe".to_owned(),
        completed: completed as u64,
        failed: (needed(point, "requests/offered")? - completed) as u64,
        requests_per_s: number(&point["throughput"]["requests_per_s"]).unwrap_or(0.0),
        ..traffic
    };
    for clock in ["ttft", "tpot", "e2e"] {
        for figure in ["mean", "p50", "p99"] {
            run.measure(&format!("{clock}_{figure}"), number(&point[format!("{clock}_ms")][figure]));
        }
    }
    Ok(run)
}

/// The runs that a profile keeps, or `None` if the text is not a profile.
pub fn profile(text: &str) -> Option<Runs> {
    #[derive(Deserialize)]
    struct Kept {
        benchmarks: Vec<Benchmark>,
        #[serde(default)]
        fitted_on: BTreeMap<String, String>,
    }
    let Kept { benchmarks, fitted_on } = toml::from_str(text).ok()?;
    Some(benchmarks.into_iter().map(|run| Ok(Benchmark { fitted_on: fitted_on.clone(), ..run })).collect())
}
