//! The time and memory of DeepSeek's whole fleet: `cargo bench --bench fleet`.

use std::time::Instant;

use ttft::{Error, Options, Scenario};

fn main() -> Result<(), Error> {
    let mut scenario = Scenario::load("deepseek-production")?;
    scenario.set("workload.duration=1h")?;
    let start = Instant::now();
    let requests = scenario.run(Options::default())?.points()[0].figure("requests.completed").unwrap_or(f64::NAN);
    println!("an hour of DeepSeek's fleet: {requests} counted requests in {:.0} s", start.elapsed().as_secs_f64());
    // Linux alone tells a process its peak memory so simply.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        println!("peak memory: {}", peak.trim());
    }
    Ok(())
}
