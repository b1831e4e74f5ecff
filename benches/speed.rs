//! The figures of `docs/speed.md`: `cargo bench`. Each is the best of five runs on an idle machine.

use std::time::Instant;

use ttft::{Error, Options, Scenario};

const CHAT: &str = "model.preset = 'llama-3.1-8b'\nhardware.gpu = 'h100'\n\
    engine = { max_num_seqs = 256, max_num_batched_tokens = 8192 }\n\
    workload = { rate = 10, requests = 1000000, prompt_tokens = 1024, answer_tokens = 256 }";
const REASONING: [&str; 2] = ["workload.rate=0.5", "workload.answer_tokens=4096"];

fn seconds(changes: &[&str], jobs: usize) -> Result<f64, Error> {
    let mut scenario = Scenario::from_toml("bench", CHAT)?;
    for change in changes {
        scenario.set(change)?;
    }
    let mut options = Options::default();
    options.jobs = Some(jobs);
    (0..5).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        scenario.run(options)?;
        Ok(best.min(start.elapsed().as_secs_f64()))
    })
}

fn main() -> Result<(), Error> {
    let chat = seconds(&[], 1)?;
    // Linux alone tells a process its peak memory so simply.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        println!("peak memory for a million requests: {}", peak.trim());
    }
    let reasoning = seconds(&REASONING, 1)?;
    println!("requests a second on one core: chat {:.0}, reasoning {:.0}", 1e6 / chat, 1e6 / reasoning);
    println!("ten times the requests: {:.1} times the time", chat / seconds(&["workload.requests=100000"], 1)?);

    let wide_chat = seconds(&["fleet.replicas=256", "workload.rate=2560"], 1)?;
    let wide_reasoning = seconds(&["fleet.replicas=256", "workload.rate=128", REASONING[1]], 1)?;
    println!(
        "256 replicas beside 1: chat {:.2}, reasoning {:.2} of the speed",
        chat / wide_chat,
        reasoning / wide_reasoning
    );

    let sweep = ["workload.requests=100000", "sweep.workload.rate=[4, 6, 8, 10]", "sweep.seed=[1, 2, 3, 4]"];
    println!("a sweep on two cores: {:.2} times as fast", seconds(&sweep, 1)? / seconds(&sweep, 2)?);
    Ok(())
}
