//! The time and memory of a week's trace: `cargo bench --bench week`. It needs 1.2 GB of disk.

use std::io::{BufWriter, Write};
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use ttft::{Options, Scenario};

/// As many as Azure's conversation trace of 2024 has, in its format.
const ROWS: u32 = 27_000_000;
const RATE: f64 = ROWS as f64 / (7.0 * 86_400.0);
const FLEET: &str = "model.preset = 'llama-3.1-8b'\nhardware.gpu = 'h100'\nfleet.replicas = 6\n";
const LENGTHS: &str = "prompt_tokens = { min = 200, max = 3000 }, answer_tokens = { min = 10, max = 200 }";

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn requests_a_second(workload: &str) -> Outcome<f64> {
    let start = Instant::now();
    let results =
        Scenario::from_toml("week", &format!("{FLEET}workload = {{ {workload} }}"))?.run(Options::default())?;
    Ok(results.points()[0].figure("requests.completed").unwrap_or(f64::NAN) / start.elapsed().as_secs_f64())
}

fn main() -> Outcome<()> {
    let file = tempfile::NamedTempFile::new()?;
    let (mut out, mut random) = (BufWriter::new(&file), Xoshiro256PlusPlus::seed_from_u64(1));
    let mut time: Timestamp = "2024-05-12T00:00:00Z".parse()?;
    write!(out, "TIMESTAMP,ContextTokens,GeneratedTokens\r\n")?;
    for _ in 0..ROWS {
        time += SignedDuration::from_secs_f64(random.sample::<f64, _>(Exp1) / RATE);
        let (prompt, output) = (random.random_range(200..=3000), random.random_range(10..=200));
        write!(out, "{}+00:00,{prompt},{output}\r\n", time.strftime("%F %T%.6f"))?;
    }
    out.flush()?;

    let replayed = requests_a_second(&format!("trace = '{}'", file.path().display()))?;
    // Linux alone tells a process its peak memory so simply.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
    let drawn = requests_a_second(&format!("rate = {RATE}, requests = {ROWS}, {LENGTHS}"))?;
    println!("a week replayed, reading included: {replayed:.0} requests a second, in {peak}");
    println!("the same traffic drawn: {drawn:.0}; the trace has {:.2} of that speed", replayed / drawn);
    Ok(())
}
