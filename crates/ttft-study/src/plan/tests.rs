//! Plans for seeded random scenarios, each then run for much longer on other seeds.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::search::{Edge, Search};
use super::steady::Judge;
use super::{Runner, Scenario, Sought};
use ttft_scenario::Edit;

/// The number of plans to test. `TTFT_PLANS` asks for more. `docs/decisions.md` has the count of misses for 200.
const PLANS: u64 = 6;
const TASKS: u64 = 2000;
const LONGER: u64 = 20;

fn random_scenario(random: &mut Xoshiro256PlusPlus) -> String {
    let mut one_of = |lines: &[&str]| (*lines.choose(random).unwrap()).to_owned();
    let lines = [
        one_of(&[
            "model.preset = 'llama-3.1-8b'\nhardware.gpu = 'h100'",
            "model.preset = 'llama-3.1-8b'\nhardware.gpu = 'l40s'",
            "model.preset = 'qwen3-30b-a3b'\nhardware.gpu = 'h100'",
            "model.preset = 'llama-3.1-70b'\nhardware.gpu = 'h100'\nengine.tp = 4",
        ]),
        one_of(&["", "engine.kind = 'sglang'", "engine.max_num_seqs = 32"]),
        one_of(&["", "", "workload.burstiness = 0.4"]),
        one_of(&[
            "workload.prompt_tokens = { median = 500, p95 = 4000, max = 16000 }",
            "workload.prompt_tokens = { min = 3000, max = 8000 }",
        ]),
        one_of(&["", "", "workload.reasoning_tokens = { median = 300, p95 = 2500, max = 8000 }"]),
        one_of(&[
            "",
            "fleet.router = 'round-robin'",
            "fleet.router = 'cache-aware'\nworkload.prefix = { tokens = 3000, groups = 100 }",
            "fleet.router = 'session-affinity'\nworkload.conversation = { turns = 4, added_tokens = 500, pause = '5s' }",
            "fleet.router = 'cache-aware'\nworkload.conversation = { turns = { min = 1, max = 6 }, added_tokens = 200, pause = '20s' }",
        ]),
        one_of(&["", "", "", "client = { first_byte_timeout = '10s', retries = 2 }"]),
        one_of(&[
            "slo.ttft.p95 = '2s'",
            "slo.ttft.p95 = '8s'",
            "slo.ttft.p99 = '5s'",
            "slo = { ttft.p90 = '2s', tpot.p95 = '50ms' }",
        ]),
    ];
    let (seed, rate) = (random.random_range(1..1000), 0.5 * 20_f64.powf(random.random()));
    let rest = format!(
        "workload.rate = {rate:.2}\nworkload.requests = {TASKS}\nworkload.answer_tokens = {{ min = 20, max = 400 }}"
    );
    format!("seed = {seed}\n{}\n{rest}", lines.join("\n"))
}

/// Whether a plan's fleet misses an objective in a long run. Returns `None` if the scenario has no plan.
fn misses(case: u64) -> Option<bool> {
    let (text, runner) = (random_scenario(&mut Xoshiro256PlusPlus::seed_from_u64(case)), Runner::default());
    let judge = Judge::new(Scenario::from_toml("random", &text).unwrap(), &runner).unwrap();
    let sought = if case.is_multiple_of(2) { Sought::Replicas } else { Sought::Rate };
    let Edge::Holds(planned) = Search::new(judge).edge(sought, [1, 0]).unwrap() else { return None };
    let long = [Edit::Requests(LONGER * TASKS), Edit::Copied("seed".to_owned(), (1000 + case as i64).into())];
    let trial = runner.run(planned.scenario.with(&long).unwrap()).unwrap();
    let missed = trial.summary().slo_met == Some(false);
    if missed {
        println!("case {case} misses on {:?} replicas: {:?}\n{text}", trial.replicas(), trial.summary().slo);
    }
    Some(missed)
}

#[test]
fn a_plan_holds_twenty_times_as_long_on_another_seed() {
    let count = std::env::var("TTFT_PLANS").map_or(PLANS, |count| count.parse().unwrap());
    let plans: Vec<bool> = (0..count).into_par_iter().filter_map(misses).collect();
    let missed = plans.iter().filter(|&&missed| missed).count();
    println!("{missed} of {} plans miss", plans.len());
    assert!(2 * plans.len() as u64 > count && 50 * missed <= plans.len(), "{missed} of {} plans miss", plans.len());
}
