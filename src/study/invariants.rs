//! Invariants, on seeded random scenarios with tiny pools and coarse clocks that make ties.

use std::collections::BTreeSet;
use std::fmt::Write;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use ttft_sim::record::Part;
use ttft_sim::workload::Arrivals;

use crate::metrics::Stats;
use crate::scenario::Scenario;
use ttft_sim::cluster::{Gauges, Setup, simulate};
use ttft_sim::record::{Gaps, Outcome, Record, Usage};
use ttft_sim::time::Nanos;

const SCENARIOS: u64 = 5000;
/// These models have sparse, compressed and block-sparse attention, KDA, Mamba-2, and layers of several shapes.
const NEWER_LAYERS: [&str; 6] =
    ["glm-5.2", "deepseek-v4-flash", "minimax-m3", "kimi-k3", "nemotron-3-nano-30b-a3b", "gemma-4-26b-a4b"];

struct Generator {
    random: Xoshiro256PlusPlus,
    text: String,
}

impl Generator {
    /// Writes one of the lines, each as likely as the others. An empty line leaves the default.
    fn one_of(&mut self, lines: &[&str]) {
        let line = lines[self.random.random_range(0..lines.len())];
        writeln!(self.text, "{line}").unwrap();
    }

    fn number(&mut self, key: &str, range: std::ops::Range<u32>) {
        writeln!(self.text, "{key} = {}", self.random.random_range(range)).unwrap();
    }

    /// Writes one of the lines, in one scenario of four.
    fn seldom(&mut self, lines: &[&str]) {
        if self.random.random_range(0..4) == 0 {
            self.one_of(lines);
        }
    }

    /// Adds random settings for the path before and after the engine, and for what goes wrong there.
    fn request_path(&mut self) {
        self.seldom(&["engine.batching = 'static'"]);
        self.seldom(&["engine.abort_on_disconnect = false"]);
        self.seldom(&["network.handshakes = 2\nnetwork.upload = '20kB/s'", "engine.tokenization_per_token = '1ms'"]);
        self.seldom(&["cache.ttl = '40ms'", "cache.ttl = '300ms'\ncache.min_tokens = 40"]);
        self.seldom(&["reasoning.budget = 10", "reasoning.budget = 0"]);
        self.seldom(&[
            "client.orchestration = '10ms'\ngateway.overhead = { min = 0, max = '20ms' }",
            "gateway.overhead = '10ms'",
        ]);
        self.seldom(&["client.patience = '100ms'", "client.patience = { min = 0, max = '900ms' }"]);
        self.seldom(&["client.stream = false", "client.poll = '70ms'", "gateway.buffer_tokens = 9"]);
        self.seldom(&[
            "gateway.idle_timeout = '10ms'",
            "gateway.idle_timeout = '20ms'",
            "gateway.idle_timeout = '250ms'",
        ]);
        self.one_of(&[
            "",
            "client.retries = 2",
            "client.retries = 3\nclient.backoff = '20ms'\nclient.backoff_factor = 2\nclient.jitter = 0.5",
        ]);
        self.seldom(&[
            "limits.queue = 3",
            "limits.requests_per_minute = 40",
            "limits.tokens_per_minute = 3000",
            "limits = { input_tokens_per_minute = 1500, output_tokens_per_minute = 900 }",
        ]);
        self.seldom(&["background = { rate = 8, prompt_tokens = 7, reasoning_tokens = 0, answer_tokens = 5 }"]);
        self.seldom(&[
            "incident = { start = '300ms', duration = '400ms', slowdown = 3 }",
            "incident = { start = '300ms', duration = '200ms', down = true }",
        ]);
        self.seldom(&[
            "fleet.cold = true\nfleet.cold_start = '200ms'",
            "fleet.idle_timeout = '20ms'\nfleet.cold_start = { min = 0, max = '90ms' }",
            "fleet.cold = true\nfleet.idle_timeout = '50ms'\nfleet.cold_start = '100ms'\nfleet.prewarmed = 1",
        ]);
        self.seldom(&[
            "gateway.fallback = ['b']\nproviders.b.engine.max_model_len = 200",
            "gateway.fallback = ['b']\ngateway.fallback_after = '50ms'\nproviders.b.fleet.replicas = 4",
            "gateway.fallback = ['b', 'c']\ngateway.fallback_after = '100ms'\ngateway.breaker = { failures = 2, cooldown = '200ms' }\n\
             providers.b.incident = { duration = '600ms', down = true }\nproviders.c.network.rtt = '40ms'",
        ]);
        if self.text.contains("hardware.gpu") {
            self.one_of(&[
                "",
                "cache.cpu = { size = '10MB', bandwidth = '1GB/s' }",
                "cache.cpu = { size = '5MB', bandwidth = '5GB/s' }\ncache.disk = { size = '1GB', bandwidth = '1GB/s' }",
            ]);
        }
        if self.text.contains("model.preset") {
            self.seldom(&["engine.cpu_offload = '100MB'", "fleet.mmap = true\nfleet.storage = '1000GB/s'"]);
        }
        if !self.text.contains("workload.trace") {
            self.seldom(&[
                "classes.a.priority = 1\nclasses.b = { prompt_tokens = 20, prefix = { tokens = 16, warm = true } }",
            ]);
            self.seldom(&[
                "workload.conversation = { turns = { min = 1, max = 3 }, added_tokens = 5 }",
                "workload.conversation = { turns = 2, added_tokens = 0, pause = '30ms', keep_reasoning = true }",
                "workload.conversation = { turns = 3, added_tokens = 4, subagents = { count = 2, turns = 2, share = 0.4 } }",
                "workload.conversation = { turns = 4, added_tokens = 9, compaction = { at = 70, summary_tokens = 6 }, \
                 subagents = { count = 1, turns = 3, share = 0.3, fork = false } }",
            ]);
        }
    }

    /// Adds random pools, speculation, routers, autoscalers, failures, and traffic that varies.
    fn fleet(&mut self) {
        let (has_gpus, is_cold) = (self.text.contains("hardware.gpu"), self.text.contains("fleet.cold_start"));
        if self.text.contains("engine.ep") {
            self.one_of(&[
                "",
                "engine.two_batch_overlap = true",
                "engine.redundant_experts = 8\nengine.all_to_all = 'normal'",
            ]);
        }
        self.seldom(&[
            "engine.speculation = { draft_tokens = 1, acceptance_length = 1.8 }",
            "engine.speculation = { draft_tokens = 5, acceptance_length = 3 }",
        ]);
        self.seldom(&["fleet.load_refresh = '100ms'"]);
        self.one_of(&[
            "",
            "",
            "prefill = {}",
            "prefill.replicas = 2",
            "prefill = { replicas = 2, block_size = 4, kv_blocks = 40, max_num_batched_tokens = 50 }",
            "prefill.autoscale = { utilization = 0.3, max = 3, interval = '50ms', cooldown = '100ms' }",
        ]);
        if has_gpus && self.text.contains("prefill.") {
            self.one_of(&["", "prefill.link = '100MB/s'", "prefill.pp = 2"]);
        }
        if !is_cold {
            self.one_of(&[
                "fleet.cold_start = 0",
                "fleet.cold_start = '100ms'",
                "fleet.cold_start = { min = 0, max = '200ms' }",
            ]);
            self.seldom(&[
                "fleet.autoscale = { queue = 1, max = 5, interval = '30ms', delay = '50ms', cooldown = '60ms' }",
            ]);
        }
        if !is_cold && self.text.contains("max_num_seqs") && !self.text.contains("fleet.autoscale") {
            self.seldom(&["fleet.autoscale = { utilization = 0.8, max = 4, interval = '40ms', cooldown = 0 }"]);
        }
        self.seldom(&[
            "failures.a = { start = '300ms', duration = '100ms' }",
            "failures.a = { start = '200ms', duration = '200ms' }\nfailures.b = { start = '300ms', duration = '300ms' }",
            "failures.a = { start = '500ms' }",
        ]);
        self.seldom(&[
            "failures.c = { start = '250ms', duration = '100ms', pool = 'prefill' }",
            "failures.c = { start = '100ms', duration = '500ms', slowdown = 4 }",
        ]);
        if !self.text.contains("fleet.replicas = 1") {
            self.seldom(&["fleet.down = 1"]);
        }
        if self.text.contains("workload.duration") {
            self.one_of(&[
                "",
                "workload.burstiness = 0.2",
                "workload.curve = { 0s = 0, 500ms = 2 }\nworkload.spike = { start = '600ms', duration = '100ms', factor = 3 }",
                "workload.daily = { swing = 1, period = '700ms' }",
            ]);
        }
    }

    fn trace(&mut self) -> String {
        let mut trace =
            "arrival_s,prompt_tokens,reasoning_tokens,answer_tokens,priority,prefix_id,prefix_tokens\n".to_owned();
        for _ in 0..60 {
            let [time, prompt, reasoning, answer, priority, group, prefix] =
                [200, 90, 40, 30, 3, 3, 70].map(|most| self.random.random_range(0..most));
            writeln!(
                trace,
                "{},{},{reasoning},{answer},{priority},{group},{prefix}",
                f64::from(time) / 100.0,
                prompt + 1
            )
            .unwrap();
        }
        trace
    }
}

fn random_scenario(seed: u64, folder: &std::path::Path) -> String {
    let mut g = Generator { random: Xoshiro256PlusPlus::seed_from_u64(seed), text: format!("seed = {seed}\n") };
    g.one_of(&[
        "timing.step = '10ms'",
        "timing = { step = '10ms', per_prefill_token = '1ms', per_decode_token = '2ms', per_context_token = '1.5us' }",
        "timing = { step = '10ms', per_prefill_token = '1ms' }\nengine.dp = 3",
        "model.preset = 'llama-3.1-8b'\nhardware.gpu = 'h100'\nengine.tp = 2",
        "model.preset = 'qwen3-30b-a3b'\nhardware.gpu = 'h100'\nengine.dp = 2\nengine.tp = 2\nengine.ep = 4",
        "model.preset = 'qwen3-30b-a3b'\nhardware.gpu = 'h100'\nengine.dp = 2",
        "model.preset = 'llama-3.1-8b'\nhardware.gpu = 'h100'\nengine.dp = 3",
        "model.preset = 'gpt-oss-120b'\nhardware.gpu = 'h200'",
        &format!(
            "model.preset = '{}'\nhardware.gpu = 'b200'\nhardware.memory = '9TB'",
            NEWER_LAYERS[(seed / 7) as usize % 6]
        ),
        &format!(
            "model.config = '{}/tests/data/seeds/config/hybrid.json'\nhardware.gpu = 'h100'",
            env!("CARGO_MANIFEST_DIR")
        ),
        &format!(
            "model.config = '{}/tests/data/seeds/config/latent.json'\nhardware.gpu = 'h100'",
            env!("CARGO_MANIFEST_DIR")
        ),
    ]);
    g.one_of(&[
        "",
        "",
        "engine.kind = 'sglang'",
        "engine.kind = 'sglang'\nengine.scheduler_recv_interval = 4\nengine.max_prefill_tokens = 50",
        "engine.kind = 'trtllm'",
        "engine.kind = 'trtllm'\nengine.dp_balance_steps = 5",
        "engine.kind = 'trtllm'\nengine.dp_balance_steps = 5\nengine.dp_batching_steps = 2\nengine.admission = 'max-utilization'",
    ]);
    g.seldom(&["engine.dp_router = 'round-robin'", "engine.dp_router = 'least-loaded'"]);
    if g.text.contains("hardware.gpu") && !g.text.contains("9TB") {
        g.seldom(&["engine.cuda_graphs = false", "engine.graph_batch_sizes = [2, 4]\nengine.graph_tokens = 30"]);
    }
    // The seed with latent attention has only two layers.
    g.seldom(if g.text.contains("latent.json") { &["engine.pp = 2"] } else { &["engine.pp = 2", "engine.pp = 3"] });
    g.one_of(&["", "", "engine.stream_interval = 6"]);
    g.one_of(&["", "", "client.max_tokens = 35", "client.max_tokens = 'none'", "client.ignore_eos = true"]);
    g.seldom(&["workload.prompt_scale = 0.6", "workload.reasoning_scale = 1.5", "workload.answer_scale = 0.5"]);
    g.one_of(&[
        "engine.block_size = 1\nengine.kv_blocks = 150",
        "engine.block_size = 4\nengine.kv_blocks = 60",
        "engine.block_size = 16\nengine.kv_blocks = 8",
        "engine.block_size = 16\nengine.kv_blocks = 40",
        "",
    ]);
    g.one_of(&["", "engine.max_num_seqs = 1", "engine.max_num_seqs = 5"]);
    g.one_of(&["", "engine.max_num_batched_tokens = 4", "engine.max_num_batched_tokens = 64"]);
    g.one_of(&["", "", "engine.max_model_len = 80"]);
    g.one_of(&["", "", "engine.prefix_caching = false"]);
    g.one_of(&["", "", "engine.chunked_prefill = false"]);
    g.one_of(&["", "", "engine.long_prefill_token_threshold = 12"]);
    g.one_of(&["", "engine.policy = 'priority'"]);
    g.one_of(&["", "engine.reserve_full_prompt = false"]);
    g.one_of(&["", "", "engine.watermark = 0.2"]);
    g.one_of(&["engine.async_scheduling = false", "engine.async_scheduling = true"]);
    g.number("fleet.replicas", 1..4);
    g.one_of(&[
        "",
        "fleet.router = 'round-robin'",
        "fleet.router = 'random'",
        "fleet.router = 'power-of-two'",
        "fleet.router = 'cache-aware'",
        "fleet.router = 'llm-d'",
        "fleet.router = 'sglang'",
        "fleet.router = 'dynamo'",
        "fleet.router = 'session-affinity'",
    ]);
    g.one_of(&["", "network.rtt = '20ms'", "network.rtt = { median = '15ms', p95 = '90ms' }"]);
    g.one_of(&[
        "",
        "reasoning.policy = 'hide'",
        "reasoning.policy = 'hide'",
        "reasoning.policy = 'summary'\nreasoning.summary_every = 8\nreasoning.summary_delay = '30ms'",
        "reasoning.policy = 'heartbeat'\nreasoning.heartbeat = '200ms'",
    ]);
    g.one_of(&["", "", "client.first_byte_timeout = '300ms'", "client.first_byte_timeout = '10ms'"]);
    let trace = folder.join("trace.csv");
    std::fs::write(&trace, g.trace()).unwrap();
    g.one_of(&[
        "workload.rate = 30",
        "workload.rate = 50\nworkload.arrivals = 'constant'",
        "workload.concurrency = 12\nworkload.think_time = { min = 0, max = '50ms' }",
        "workload.concurrency = 12",
        &format!("workload.trace = '{}'", trace.display()),
        &format!("workload.trace = '{}'", trace.display()),
    ]);
    g.one_of(&[
        "workload.requests = 60",
        "workload.requests = 60",
        "workload.duration = '1s'",
        "workload.requests = 30\nworkload.sustain = true",
        "workload.duration = '1s'\nworkload.drain = false",
    ]);
    // A lead-in takes many times as long as these runs do.
    g.one_of(if seed.is_multiple_of(11) { &["", "workload.warmup = 'auto'"] } else { &["workload.warmup = 0"] });
    g.one_of(&["workload.prompt_tokens = { min = 1, max = 100 }", "workload.prompt_tokens = 32"]);
    g.one_of(&["", "workload.reasoning_tokens = { exponential = 25 }"]);
    g.one_of(&["workload.answer_tokens = { min = 1, max = 60 }", "workload.answer_tokens = 17"]);
    g.one_of(&[
        "",
        "workload.prefix = { tokens = 32, groups = 3 }",
        "workload.prefix = { tokens = 50, groups = 2, warm = true }",
    ]);
    // A third of the scenarios test the engine without the request path.
    if !seed.is_multiple_of(3) {
        g.request_path();
    }
    if seed.is_multiple_of(2) {
        g.fleet();
    }
    g.text
}

fn run(setup: &Setup, text: &str, stepwise: bool, mut gauges: Gauges) -> (Vec<Record>, Vec<Usage>, [String; 2]) {
    let (mut records, mut gaps) = (Vec::new(), Gaps::new(Nanos(100_000_000)));
    let usages =
        simulate(setup, 0, stepwise, &mut gaps, &mut gauges, &mut |record| records.push(record.clone())).expect(text);
    let rest = [format!("{usages:?} {:?}", Stats::of_gaps(gaps)), format!("{:?}", gauges.readings)];
    (records, usages, rest)
}

/// Checks that the clients' counts of attempts and tokens agree with the providers'.
fn check_accounts(records: &[Record], usages: &[Usage], text: &str) {
    let clients = |figure: fn(&Record) -> u32| records.iter().map(figure).map(u64::from).sum::<u64>();
    let providers = |figure: fn(&Usage) -> u64| usages.iter().map(figure).sum::<u64>();
    assert_eq!(clients(|record| record.attempts), providers(|usage| usage.attempts), "{text}");
    if records.iter().all(|record| record.outcome != Outcome::Unfinished) {
        let wasted = providers(|usage| usage.wasted.reasoning + usage.wasted.answer);
        let answered = clients(|record| if record.outcome == Outcome::Completed { record.outputs() } else { 0 });
        assert_eq!(clients(|record| record.wasted), wasted, "{text}");
        assert_eq!(answered + wasted, providers(|usage| usage.tokens.reasoning + usage.tokens.answer), "{text}");
    }
}

/// In test builds, a stepwise run also checks that blocks are conserved, and `Nanos` checks that time never runs back.
#[test]
fn both_engines_agree_and_every_request_is_accounted_for() {
    let folder = tempfile::tempdir().unwrap();
    let (mut outcomes, mut parts) = (BTreeSet::new(), BTreeSet::new());
    // TTFT_SCENARIOS asks for a longer search.
    for seed in 0..std::env::var("TTFT_SCENARIOS").map_or(SCENARIOS, |count| count.parse().unwrap()) {
        let text = random_scenario(seed, folder.path());
        let setup = match Scenario::from_toml("random", &text).unwrap().points() {
            Err(error) if error.to_string().contains("state alone") => continue, // The tiny pool holds no request.
            points => points.expect(&text).remove(0).setup,
        };
        let may_refuse = ["limits.", "down = true", "conversation", "failures."].iter().any(|word| text.contains(word))
            || setup.primary().longest_prompt() < 100;
        if matches!(setup.workload.arrivals, Arrivals::Closed { .. })
            && may_refuse
            && (setup.workload.requests.is_none() || setup.workload.sustains())
        {
            continue; // Clients that are turned away at once would send without end.
        }
        let piles_up = setup.workload.sustains() && text.contains("abort_on_disconnect = false")
            || text.contains("9TB") && text.contains("'priority'");
        if piles_up && text.contains("background") {
            continue; // Attempts that were given up, or other tenants of a slow model, could queue until the run is refused.
        }
        let scheduler = &setup.primary().pool.scheduler;
        if setup.workload.sustains()
            && scheduler.policy.prefill_first
            && scheduler.max_num_seqs > 100
            && scheduler.kv_blocks > 1000
        {
            continue; // Prompts could stall the decodes until a hundred thousand wait, each visited in every step.
        }
        let [fast, plain] =
            [false, true].map(|stepwise| run(&setup, &text, stepwise, Gauges::new(25, Nanos(1_000_000_000))));
        let unwatched = run(&setup, &text, false, Gauges::none());
        assert!((&unwatched.0, &unwatched.2[0]) == (&fast.0, &fast.2[0]), "looking changed a result\n{text}");
        for (fast, plain) in fast.0.iter().zip(&plain.0) {
            assert_eq!(fast, plain, "{text}");
        }
        assert_eq!((fast.0.len(), &fast.2), (plain.0.len(), &plain.2), "{text}");
        check_accounts(&fast.0, &fast.1, &text);

        let mut ids: Vec<u64> = fast.0.iter().map(|record| record.id).collect();
        ids.sort_unstable();
        assert!(ids.iter().copied().eq(0..ids.len() as u64), "{text}");
        let expected = if let Arrivals::Trace(replay) = &setup.workload.arrivals {
            Some(replay.rows().len() as u64)
        } else {
            setup.workload.requests
        };
        let tasks = fast.0.iter().filter(|record| record.opens_task()).count();
        assert!(expected.is_none_or(|expected| expected == tasks as u64), "{text}");
        assert!(
            !setup.workload.drain || tasks == fast.0.iter().filter(|record| record.task_time.is_some()).count(),
            "{text}"
        );
        for record in &fast.0 {
            outcomes.insert(record.outcome.name());
            assert!(
                record.preemptions == 0 || !text.contains("trtllm") || text.contains("max-utilization"),
                "{record:?}\n{text}"
            );
            assert!(
                record.ttfb <= record.ttft && record.ttft <= record.ttfat && record.ttfat <= record.e2e,
                "{record:?}\n{text}"
            );
            assert_eq!(record.outcome == Outcome::Completed, record.e2e != Nanos::NEVER, "{record:?}\n{text}");
            assert!(
                record.cached < record.prompt && (setup.workload.drain <= (record.outcome != Outcome::Unfinished)),
                "{record:?}\n{text}"
            );
            if record.ttft != Nanos::NEVER {
                let sum = Part::ALL.iter().fold(Nanos::ZERO, |sum, &part| sum + record.parts[part]);
                assert_eq!(sum, record.ttft, "{record:?}\n{text}");
                parts.extend(Part::ALL.into_iter().filter(|&part| record.parts[part] > Nanos::ZERO).map(Part::name));
            }
        }
    }
    assert_eq!(
        (outcomes.len(), parts.len()),
        (6, Part::ALL.len()),
        "the scenarios reach only {outcomes:?} and {parts:?}"
    );
}
