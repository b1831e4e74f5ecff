//! The changes that are worth trying on a point. None touches `[workload]` or `[timing]`.

use crate::cost::{Format, KvFormat};
use crate::metrics::{Part, Summary};
use crate::random::Dice;
use crate::replica::{UNLIMITED, UNLIMITED_BLOCKS};
use crate::sim::{Routing, Setup};
use crate::study::Trial;
use crate::time::Nanos;
use crate::units::grouped;
use crate::workload::Ticket;

/// The load that more replicas are to bring an overloaded fleet down to.
const EASY_LOAD: f64 = 0.7;

pub struct Remedy {
    pub name: String,
    /// Each is a `KEY=VALUE`.
    pub set: Vec<String>,
}

#[derive(Default)]
struct Remedies(Vec<Remedy>);

impl Remedies {
    fn offer(&mut self, applies: bool, name: impl Into<String>, set: &str) {
        self.offer_together(applies, name, &[set]);
    }

    fn offer_together(&mut self, applies: bool, name: impl Into<String>, set: &[&str]) {
        let set: Vec<String> = set.iter().copied().map(String::from).collect();
        if applies && self.0.iter().all(|known| known.set != set) {
            self.0.push(Remedy { name: name.into(), set });
        }
    }
}

pub fn for_point(trial: &Trial) -> Vec<Remedy> {
    let (setup, summary, mut remedies) = (&trial.resolved.setup, trial.summary(), Remedies::default());
    for add in [fleet, reasoning, scheduler, memory, caching, path] {
        add(&mut remedies, setup, summary);
    }
    remedies.0
}

pub fn shorter_prompts(trial: &Trial) -> Remedy {
    let scale = trial.resolved.setup.workload.prompt_scale / 2.0;
    Remedy { name: "prompts half as long".to_owned(), set: vec![format!("workload.prompt_scale={scale}")] }
}

fn fleet(remedies: &mut Remedies, setup: &Setup, summary: &Summary) {
    let (provider, replicas) = (setup.primary(), setup.primary().replicas);
    let eased = (f64::from(replicas) * summary.utilization / EASY_LOAD).ceil() as u32;
    for more in [(replicas + replicas.div_ceil(4)).max(eased), 2 * replicas] {
        remedies.offer(true, format!("{more} replicas"), &format!("fleet.replicas={more}"));
    }
    remedies.offer(
        replicas > 1 && provider.routing != Routing::LeastLoaded,
        "route by load",
        "fleet.router=least-loaded",
    );
    let loads = provider.loading.can_be_cold() || provider.loading.page_in > Nanos::ZERO;
    remedies.offer(loads, "keep all replicas warm", &format!("fleet.prewarmed={replicas}"));
    remedies.offer(loads && provider.loading.prewarmed == 0, "keep one replica warm", "fleet.prewarmed=1");
    if let Some(deployment) = provider.cost.deployment() {
        let (tp, fits_node) =
            (2 * deployment.layout.tp, 2 * deployment.layout.gpus() <= deployment.gpu.scale_up_domain);
        remedies.offer(fits_node, format!("tp {tp}"), &format!("engine.tp={tp}"));
    }
}

fn reasoning(remedies: &mut Remedies, setup: &Setup, summary: &Summary) {
    const SAMPLE: usize = 1000;
    if !setup.workload.contents.has_reasoning() {
        return;
    }
    remedies.offer(setup.hides_reasoning(), "stream the reasoning", "reasoning.policy=stream");
    let is_cut_off = summary.requests.timed_out > 0 && setup.pulse() == Nanos::NEVER && setup.hides_reasoning();
    remedies.offer(is_cut_off, "send heartbeats", "reasoning.policy=heartbeat");
    let length = |task| setup.workload.opening(Dice::new(setup.seed, 0), Ticket { task, turn: 0 }).reasoning;
    let mut lengths: Vec<u32> = (0..SAMPLE as u32).map(length).collect();
    lengths.sort_unstable();
    // A power of two near the p75 leaves most requests whole; where all are alike, it halves them.
    let budget = lengths[SAMPLE * 3 / 4].next_power_of_two();
    let budget = if budget < lengths[SAMPLE * 19 / 20] { budget } else { lengths[SAMPLE * 19 / 20] / 2 };
    remedies.offer(
        budget > 0,
        format!("a budget of {} tokens", grouped(budget)),
        &format!("reasoning.budget={budget}"),
    );
}

fn scheduler(remedies: &mut Remedies, setup: &Setup, _: &Summary) {
    let rules = &setup.primary().rules;
    remedies.offer(rules.static_batching, "continuous batching", "engine.batching=continuous");
    let sequences = rules.max_num_seqs.saturating_mul(2);
    remedies.offer(
        rules.max_num_seqs != UNLIMITED,
        format!("batches of {sequences}"),
        &format!("engine.max_num_seqs={sequences}"),
    );
    for budget in [rules.token_budget / 4, rules.token_budget.saturating_mul(2)] {
        let applies = rules.token_budget != UNLIMITED && rules.chunked_prefill;
        remedies.offer(
            applies,
            format!("steps of {} tokens", grouped(budget)),
            &format!("engine.max_num_batched_tokens={budget}"),
        );
    }
    remedies.offer(!rules.chunked_prefill, "chunked prefill", "engine.chunked_prefill=true");
    remedies.offer(
        rules.chunk_cap == UNLIMITED && !rules.habits.prefill_first,
        "chunks of 1,024 tokens",
        "engine.long_prefill_token_threshold=1024",
    );
    remedies.offer(rules.chunk_cap != UNLIMITED, "no cap on chunks", "engine.long_prefill_token_threshold=0");
    remedies.offer(rules.recv_interval > 1, "take requests in every step", "engine.scheduler_recv_interval=1");
    remedies.offer(rules.balance_steps > 1, "do not balance ranks", "engine.dp_balance_steps=0");
    let has_priorities = setup.workload.contents.has_priorities(setup.primary().background.is_some());
    remedies.offer(has_priorities && !rules.by_priority, "schedule by priority", "engine.policy=priority");
}

fn memory(remedies: &mut Remedies, setup: &Setup, summary: &Summary) {
    let Some(deployment) = setup.primary().cost.deployment() else { return };
    remedies.offer(deployment.kv != KvFormat::Fp8, "FP8 KV", "model.kv=fp8");
    remedies.offer(deployment.model.weights.as_timed() == Format::Bf16, "FP8 weights", "model.weights=fp8");
    remedies.offer(summary.step_shares.offload > 0.0, "no offloaded weights", "engine.cpu_offload=none");
}

fn caching(remedies: &mut Remedies, setup: &Setup, _: &Summary) {
    let provider = setup.primary();
    if !setup.workload.contents.has_prefixes() {
        return;
    }
    let turn_on = if provider.rules.prefix_caching { "cache.mode=automatic" } else { "engine.prefix_caching=true" };
    remedies.offer(!provider.caches(), "cache prefixes", turn_on);
    let retention = &provider.rules.retention;
    remedies.offer(retention.ttl != Nanos::NEVER, "no TTL", "cache.ttl=none");
    let may_spill = provider.caches() && retention.tiers.is_empty() && provider.rules.kv_blocks != UNLIMITED_BLOCKS;
    remedies.offer(may_spill, "512 GB of KV in CPU memory", "cache.cpu={size=\"512GB\",bandwidth=\"50GB/s\"}");
}

fn path(remedies: &mut Remedies, setup: &Setup, summary: &Summary) {
    let (provider, has) = (setup.primary(), |part| summary.ttft_parts_ms.ms(part) > 0.0);
    remedies.offer_together(!setup.client.streams, "stream the response", &["client.poll=none", "client.stream=true"]);
    remedies.offer(setup.gateway.buffer_tokens > 1, "no buffer", "gateway.buffer_tokens=1");
    remedies.offer(
        has(Part::Buffering) && provider.rules.stream_interval > 1,
        "send every token at once",
        "engine.stream_interval=1",
    );
    remedies.offer(has(Part::Connection), "reuse connections", "network.handshakes=0");
    remedies.offer(!provider.aborts, "cancel what is given up", "engine.abort_on_disconnect=true");
    remedies.offer_together(
        has(Part::Retry) || summary.requests.timed_out > 0,
        "do not give up",
        &["client.first_byte_timeout=none", "gateway.idle_timeout=none"],
    );
    let refused = summary.providers[0].refused;
    remedies.offer_together(
        refused.rate_limit > 0,
        "no rate limits",
        &["limits.requests_per_minute=none", "limits.tokens_per_minute=none"],
    );
    remedies.offer(refused.queue_full > 0, "no limit on the queue", "limits.queue=none");
    remedies.offer_together(
        refused.down > 0 && setup.client.retries == 0,
        "retry",
        &["client.retries=5", "client.backoff=2s", "client.backoff_factor=2"],
    );
    let may_trip = has(Part::Fallback) && setup.gateway.breaker.is_none();
    remedies.offer(may_trip, "a circuit breaker", "gateway.breaker={failures=5,cooldown=\"30s\"}");
    let sooner = setup.gateway.fallback_after.ms() / 2.0;
    remedies.offer(
        has(Part::Fallback) && sooner.is_finite(),
        "fall back sooner",
        &format!("gateway.fallback_after={sooner}ms"),
    );
}
