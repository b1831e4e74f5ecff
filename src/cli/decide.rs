//! `ttft plan`, `ttft explain` and `ttft compare`.

use std::path::PathBuf;

use clap::Args;
use ttft_sim::time::Nanos;

use super::Reply;
use super::answer::answer;
use super::arguments::{Chosen, Output, interval};
use crate::error::Error;
use crate::report;
use crate::study;
use crate::study::plan::{Answer, Question, Sought};

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub chosen: Chosen,
    /// Keep the fleet, and find the highest rate that it holds
    #[arg(long)]
    max_rate: bool,
    /// Try every sensible tp, dp and ep, on up to 16 GPUs a replica
    #[arg(long)]
    layouts: bool,
    /// Meet the objectives with N replicas of each pool dead
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..100_000))]
    down: Option<u32>,
    /// Also give a fleet for each hour of traffic that varies, or for stretches such as --hourly=10m
    #[arg(long, value_name = "LENGTH", num_args = 0..=1, require_equals = true, default_missing_value = "1h")]
    #[arg(value_parser = interval, conflicts_with = "max_rate")]
    hourly: Option<Nanos>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub chosen: Chosen,
    /// Tell this request's story, by its id in requests.csv [default: the one at the p95]
    #[arg(long, value_name = "ID")]
    request: Option<u64>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Compare {
    /// A TOML file, or the name of a built-in scenario
    a: PathBuf,
    /// The same [default: A]
    b: Option<PathBuf>,
    /// Take only this case; given twice, one for A and one for B
    #[arg(long, value_name = "NAME")]
    case: Vec<String>,
    /// Change a key for both (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Change a key for B alone (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    set_b: Vec<String>,
    #[command(flatten)]
    output: Output,
}

impl Plan {
    pub fn run(self, json: bool) -> Result<Reply, Error> {
        let (scenario, mut is_met) = (self.chosen.load()?, true);
        let sought = if self.max_rate { Sought::Rate } else { Sought::Replicas };
        let question = Question { sought, all_layouts: self.layouts, down: self.down, every: self.hourly };
        let reply = answer(&self.output, &scenario, "plan", json, |runner, out| {
            let plan = study::plan::plan(&scenario, question, runner)?;
            is_met = matches!(plan.answer, Answer::Fleet(_));
            Ok(report::plan(&plan, scenario.name(), out))
        })?;
        Ok(Reply { status: if is_met { 0 } else { 3 }, ..reply })
    }
}

impl Explain {
    pub fn run(self, json: bool) -> Result<Reply, Error> {
        let scenario = self.chosen.load()?;
        answer(&self.output, &scenario, "explain", json, |runner, _| {
            Ok(report::explain(&study::explain::explain(&scenario, self.request, runner)?, scenario.name()))
        })
    }
}

impl Compare {
    pub fn run(self, json: bool) -> Result<Reply, Error> {
        if self.case.len() > 2 {
            return Err(Error::input(
                "--case is given more than twice",
                "give one for both, or one for A and one for B",
            ));
        }
        if self.b.is_none() && self.case.len() < 2 && self.set_b.is_empty() {
            return Err(Error::input(
                "there is nothing to compare A with",
                "name a second scenario, or give --set-b KEY=VALUE, or --case twice",
            ));
        }
        let a =
            Chosen { scenario: self.a.clone(), case: self.case.first().cloned(), set: self.set.clone(), text: None };
        let b = Chosen {
            scenario: self.b.unwrap_or(self.a),
            case: self.case.last().cloned(),
            set: [self.set, self.set_b.clone()].concat(),
            text: None,
        };
        let name = |chosen: &Chosen, own: &[String]| {
            let details: Vec<&str> = chosen.case.iter().chain(own).map(String::as_str).collect();
            let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) };
            format!("{}{details}", chosen.scenario.display())
        };
        let (names, a, b) = ([name(&a, &[]), name(&b, &self.set_b)], a.load()?, b.load()?);
        answer(&self.output, &a, "compare", json, |runner, _| {
            Ok(report::compare(&study::compare::compare(&a, &b, &self.set_b, runner)?, &names))
        })
    }
}
