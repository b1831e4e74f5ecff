//! A routing policy of one's own, beside the built-in ones: `cargo run --release --example router`.

use ttft::{Arrival, Error, Options, ReplicaView, Router, Scenario};

/// Keeps the first replica for long prompts, so that short ones never wait behind them.
#[derive(Clone, Debug)]
struct LongPromptsApart {
    longest_short_prompt: u32,
}

impl Router for LongPromptsApart {
    fn choose<'a>(&mut self, request: &Arrival, replicas: &'a [ReplicaView]) -> &'a ReplicaView {
        let least_loaded = replicas[1..].iter().min_by_key(|replica| replica.in_flight);
        least_loaded.filter(|_| request.prompt_tokens <= self.longest_short_prompt).unwrap_or(&replicas[0])
    }
}

const SCENARIO: &str = r#"
    model.preset = "llama-3.1-8b"
    hardware.gpu = "h100"
    fleet.replicas = 4
    workload = { rate = 40, requests = 20000 }
    classes.chat = { share = 0.985, prompt_tokens = 500, answer_tokens = 200 }
    classes.documents = { share = 0.015, prompt_tokens = 20000, answer_tokens = 200 }
"#;

fn main() -> Result<(), Error> {
    let scenario = Scenario::from_toml("mixed", SCENARIO)?;
    for name in ["round-robin", "least-loaded", "power-of-two"] {
        show(name, scenario.clone().set(&format!("fleet.router={name}"))?)?;
    }
    show("long prompts apart", scenario.clone().route_with(LongPromptsApart { longest_short_prompt: 4000 }))
}

fn show(name: &str, scenario: &Scenario) -> Result<(), Error> {
    let results = scenario.run(Options::default())?;
    let p95 = |class| results.points()[0].figure(&format!("classes.{class}.ttft_all_ms.p95")).unwrap_or(f64::NAN);
    println!("{name:18}  TTFT p95: chat {:4.0} ms, documents {:5.0} ms", p95("chat"), p95("documents"));
    Ok(())
}
