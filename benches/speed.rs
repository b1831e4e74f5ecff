//! Speed, memory and scaling of single runs: `cargo bench --bench speed`.

use std::time::Instant;

use ttft::{Error, Options, Scenario};

const CHAT: &str = "model.preset = 'llama-3.1-8b'\nhardware.gpu = 'h100'\n\
    engine = { max_num_seqs = 256, max_num_batched_tokens = 8192 }\n\
    workload = { rate = 10, requests = 1000000, prompt_tokens = 1024, answer_tokens = 256 }";
const LONG: [&str; 2] = ["workload.answer_tokens=4096", "workload.requests=200000"];
const SWEEP: [&str; 3] =
    ["workload.requests=50000", "sweep.workload.rate=[4, 6, 8, 10]", "sweep.seed=[1, 2, 3, 4, 5, 6]"];
const ROUNDS: usize = 7;

fn seconds(changes: &[&str], jobs: usize) -> Result<f64, Error> {
    let mut scenario = Scenario::from_toml("bench", CHAT)?;
    for change in changes {
        scenario.set(change)?;
    }
    let mut options = Options::default();
    options.jobs = Some(jobs);
    let start = Instant::now();
    scenario.run(options)?;
    Ok(start.elapsed().as_secs_f64())
}

fn main() -> Result<(), Error> {
    seconds(&[], 1)?;
    // Linux alone tells a process its peak memory so simply.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        println!("peak memory for a million requests: {}", peak.trim());
    }

    let jobs: [(&[&str], usize); 7] = [
        (&[], 1),
        (&["workload.requests=100000"], 1),
        (&["fleet.replicas=256", "workload.rate=2560"], 1),
        (&[LONG[0], LONG[1], "workload.rate=0.5"], 1),
        (&[LONG[0], LONG[1], "fleet.replicas=256", "workload.rate=128"], 1),
        (&SWEEP, 1),
        (&SWEEP, 2),
    ];
    // The jobs take turns, so that a slow spell of the machine does not fall on one alone.
    let mut best = [f64::INFINITY; 7];
    for _ in 0..ROUNDS {
        for (best, (changes, threads)) in best.iter_mut().zip(jobs) {
            *best = best.min(seconds(changes, threads)?);
        }
    }
    let [chat, short_chat, wide_chat, reasoning, wide_reasoning, one_core, two_cores] = best;
    println!("requests a second on one core: chat {:.0}, reasoning {:.0}", 1e6 / chat, 2e5 / reasoning);
    println!("ten times the requests: {:.1} times the time", chat / short_chat);
    println!(
        "256 replicas beside 1: chat {:.2}, reasoning {:.2} of the speed",
        chat / wide_chat,
        reasoning / wide_reasoning
    );
    println!("a sweep on two cores: {:.2} times as fast", one_core / two_cores);
    Ok(())
}
