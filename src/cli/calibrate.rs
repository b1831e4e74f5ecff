//! `ttft calibrate`.

use std::path::PathBuf;

use clap::Args;

use super::Reply;
use super::answer::answer;
use super::arguments::{Chosen, Output};
use crate::error::Error;
use crate::formats::benchmark::{self, Benchmark};
use crate::metrics::Warning;
use crate::report;
use crate::study;

#[derive(Args)]
pub struct Calibrate {
    /// The deployment that was benchmarked: a TOML file, or the name of a built-in scenario
    scenario: PathBuf,
    /// Results of vllm bench serve, SGLang's bench_serving, GuideLLM, AIPerf or ttft probe
    #[arg(value_name = "RESULT", required = true)]
    results: Vec<PathBuf>,
    /// Predict this result's runs, but do not fit them (repeatable)
    #[arg(long, value_name = "RESULT")]
    hold_out: Vec<PathBuf>,
    /// Take the results whatever model they name
    #[arg(long)]
    any_model: bool,
    /// Take only this one of its [cases]
    #[arg(long, value_name = "NAME")]
    case: Option<String>,
    /// Change a key to what the benchmark had, such as fleet.replicas=1 (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    output: Output,
}

impl Calibrate {
    pub fn run(self, json: bool) -> Result<Reply, Error> {
        let name = self.scenario.display().to_string();
        let scenario = Chosen { scenario: self.scenario, case: self.case, set: self.set, text: None }.load()?;
        let mut warnings = Vec::new();
        let (fitted, held_out) = (read(&self.results, &mut warnings)?, read(&self.hold_out, &mut warnings)?);
        answer(&self.output, &scenario, "calibrate", json, |runner, out| {
            let calibrated = study::calibrate::calibrate(&scenario, fitted, held_out, self.any_model, runner)?;
            Ok(report::calibrate(&calibrated, &name, out, warnings))
        })
    }
}

fn read(paths: &[PathBuf], warnings: &mut Vec<Warning>) -> Result<Vec<Benchmark>, Error> {
    let mut all = Vec::new();
    for path in paths {
        let (runs, left_out) = benchmark::read(path)?;
        all.extend(runs);
        warnings.extend(left_out);
    }
    Ok(all)
}
