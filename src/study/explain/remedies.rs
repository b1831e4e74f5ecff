//! The changes that are worth trying on a point. None touches `[workload]` or `[timing]`.

use crate::cost::{Format, KvFormat, StepCost};
use crate::metrics::{Part, Summary};
use crate::random::Dice;
use crate::replica::{Role, UNLIMITED, UNLIMITED_BLOCKS};
use crate::sim::{Pool, Routing, Setup, Signal};
use crate::study::Trial;
use crate::time::Nanos;
use crate::units::{grouped, significant};
use crate::workload::{Distribution, Ticket};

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
    for add in [fleet, routing, scaling, reasoning, scheduler, steps, memory, caching, path] {
        add(&mut remedies, setup, summary);
    }
    pools(&mut remedies, trial);
    remedies.0
}

pub fn shorter_prompts(trial: &Trial) -> Remedy {
    let scale = trial.resolved.setup.workload.prompt_scale / 2.0;
    Remedy { name: "prompts half as long".to_owned(), set: vec![format!("workload.prompt_scale={scale}")] }
}

fn fleet(remedies: &mut Remedies, setup: &Setup, summary: &Summary) {
    for (pool, used) in setup.primary().pools().zip(&summary.pools) {
        let (fleet, replicas) = (pool.table("fleet"), pool.most_replicas());
        let eased = (f64::from(replicas) * used.utilization / EASY_LOAD).ceil() as u32;
        let most = if pool.autoscale.is_some() { "up to " } else { "" };
        for more in [(replicas + replicas.div_ceil(4)).max(eased), 2 * replicas] {
            remedies.offer(true, format!("{most}{more} {}replicas", of(pool)), &format!("{}={more}", pool.size_key()));
        }
        let loads = pool.loading.can_be_cold() || pool.loading.page_in > Nanos::ZERO;
        remedies.offer(loads, format!("keep all {}replicas warm", of(pool)), &format!("{fleet}.prewarmed={replicas}"));
        remedies.offer(
            loads && pool.loading.prewarmed == 0,
            format!("keep one {}replica warm", of(pool)),
            &format!("{fleet}.prewarmed=1"),
        );
        if let Some(deployment) = pool.cost.deployment() {
            let (tp, fits_node) =
                (2 * deployment.layout.tp, 2 * deployment.layout.gpus() <= deployment.gpu.scale_up_domain);
            remedies.offer(fits_node, format!("{}tp {tp}", of(pool)), &format!("{}.tp={tp}", pool.table("engine")));
        }
    }
}

/// A pool's name and a space, where there are two.
fn of(pool: &Pool) -> String {
    if pool.rules.role == Role::Colocated { String::new() } else { format!("{} ", pool.rules.role.name()) }
}

fn pools(remedies: &mut Remedies, trial: &Trial) {
    let (provider, summary) = (trial.resolved.setup.primary(), trial.summary());
    let Some(prefill) = &provider.prefill else {
        let count = provider.pool.replicas.div_ceil(4);
        let applies =
            summary.ttft_tail_parts_ms.ms(Part::Interference) > 0.0 && provider.pool.cost.deployment().is_some();
        return remedies.offer(applies, format!("a prefill pool of {count}"), &format!("prefill={{replicas={count}}}"));
    };
    if let Some(link) = prefill.link {
        remedies.offer(true, "a link twice as fast", &format!("prefill.link={}GB/s", 2.0 * link.0 / 1e9));
    }
    let replicas = provider.pools().map(Pool::gpus).sum::<u64>().div_ceil(provider.pool.gpus_each().into());
    remedies.0.push(Remedy { name: format!("one pool of {replicas}"), set: trial.scenario.one_pool(replicas as u32) });
}

fn routing(remedies: &mut Remedies, setup: &Setup, _: &Summary) {
    for pool in setup.primary().pools() {
        let (fleet, has_choice) = (pool.table("fleet"), pool.most_replicas() > 1);
        let has_hits =
            (has_choice || pool.rules.ranks > 1) && pool.rules.prefix_caching && setup.workload.contents.has_prefixes();
        for (applies, routing, name, word) in [
            (has_choice, Routing::LeastLoaded, "by load", "least-loaded"),
            (has_hits, Routing::CacheAware, "by cache", "cache-aware"),
            (
                has_hits && setup.workload.contents.has_conversations(),
                Routing::SessionAffinity,
                "by session",
                "session-affinity",
            ),
            (pool.load_refresh > Nanos::ZERO, Routing::PowerOfTwo, "to the better of two", "power-of-two"),
        ] {
            remedies.offer(
                applies && pool.routing != routing,
                format!("route {}{name}", of(pool)),
                &format!("{fleet}.router={word}"),
            );
        }
        let is_stale = pool.load_refresh > Nanos::ZERO;
        remedies.offer(is_stale, format!("a fresh view of the {}load", of(pool)), &format!("{fleet}.load_refresh=0"));
    }
}

fn scaling(remedies: &mut Remedies, setup: &Setup, _: &Summary) {
    for (pool, scaling) in setup.primary().pools().filter_map(|pool| Some((pool, pool.autoscale?))) {
        let (fleet, max) = (pool.table("fleet"), scaling.max);
        let fixed = [format!("{fleet}.autoscale=none"), format!("{fleet}.replicas={max}")];
        remedies.offer_together(true, format!("{max} {}replicas throughout", of(pool)), &[&fixed[0], &fixed[1]]);
        let sooner = match scaling.signal {
            Signal::Queue(waiting) => format!("queue={}", waiting / 4.0),
            Signal::Utilization(share) => format!("utilization={}", significant(0.75 * share, 2)),
        };
        remedies.offer(true, format!("scale {}up sooner", of(pool)), &format!("{fleet}.autoscale.{sooner}"));
        let at_once = format!("{fleet}.autoscale.delay=0");
        remedies.offer(scaling.delay > Nanos::ZERO, format!("scale {}with no delay", of(pool)), &at_once);
        if let Distribution::Fixed(time @ 1..) = pool.loading.cold_start {
            let half = format!("{fleet}.cold_start={}s", significant(Nanos(time).secs() / 2.0, 3));
            remedies.offer(true, format!("{}cold starts half as long", of(pool)), &half);
        }
    }
}

fn steps(remedies: &mut Remedies, setup: &Setup, _: &Summary) {
    let provider = setup.primary();
    match provider.pool.rules.speculation {
        Some(_) => remedies.offer(true, "no speculation", "engine.speculation=none"),
        // DeepSeek-V3's report has 85 to 90% of its one draft accepted.
        None => remedies.offer(
            provider.pool.cost.deployment().is_some(),
            "one draft at 85% acceptance",
            "engine.speculation={draft_tokens=1,acceptance_length=1.85}",
        ),
    }
    for pool in provider.pools() {
        let StepCost::Roofline(roofline) = &pool.cost else { continue };
        let (deployment, engine) = (&roofline.deployment, pool.table("engine"));
        let (ep, overlaps) = (deployment.layout.ep, roofline.driving.two_batch_overlap);
        let copies = ep.min(32).next_multiple_of(8);
        let set = format!("{engine}.redundant_experts={copies}");
        remedies.offer(
            ep > 1 && deployment.redundant_experts == 0,
            format!("{copies} redundant {}experts", of(pool)),
            &set,
        );
        let name = format!("{}{}two-batch overlap", if overlaps { "no " } else { "" }, of(pool));
        remedies.offer(deployment.dispatches(), name, &format!("{engine}.two_batch_overlap={}", !overlaps));
        let set = format!("{engine}.all_to_all=auto");
        remedies.offer(roofline.driving.kernel.is_some(), format!("the faster {}all-to-all", of(pool)), &set);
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
    let rules = &setup.primary().pool.rules;
    remedies.offer(rules.static_batching, "continuous batching", "engine.batching=continuous");
    let sequences = rules.max_num_seqs.saturating_mul(2);
    remedies.offer(
        rules.max_num_seqs != UNLIMITED,
        format!("batches of {sequences}"),
        &format!("engine.max_num_seqs={sequences}"),
    );

    let (rules, engine) = (&setup.primary().entry().rules, setup.primary().entry().table("engine"));
    let mut offer = |applies, name: &str, set: &str| remedies.offer(applies, name, &format!("{engine}.{set}"));
    for budget in [rules.token_budget / 4, rules.token_budget.saturating_mul(2)] {
        let applies = rules.token_budget != UNLIMITED && rules.chunked_prefill;
        offer(applies, &format!("steps of {} tokens", grouped(budget)), &format!("max_num_batched_tokens={budget}"));
    }
    offer(!rules.chunked_prefill, "chunked prefill", "chunked_prefill=true");
    let may_cap = rules.chunk_cap == UNLIMITED && !rules.habits.prefill_first;
    offer(may_cap, "chunks of 1,024 tokens", "long_prefill_token_threshold=1024");
    offer(rules.chunk_cap != UNLIMITED, "no cap on chunks", "long_prefill_token_threshold=0");
    offer(rules.recv_interval > 1, "take requests in every step", "scheduler_recv_interval=1");
    offer(rules.balance_steps > 1, "do not balance ranks", "dp_balance_steps=0");
    let has_priorities = setup.workload.contents.has_priorities(setup.primary().background.is_some());
    remedies.offer(has_priorities && !rules.by_priority, "schedule by priority", "engine.policy=priority");
}

fn memory(remedies: &mut Remedies, setup: &Setup, summary: &Summary) {
    let Some(deployment) = setup.primary().pool.cost.deployment() else { return };
    remedies.offer(deployment.kv != KvFormat::Fp8, "FP8 KV", "model.kv=fp8");
    remedies.offer(deployment.model.weights.as_timed() == Format::Bf16, "FP8 weights", "model.weights=fp8");
    remedies.offer(summary.step_shares.offload > 0.0, "no offloaded weights", "engine.cpu_offload=none");
}

fn caching(remedies: &mut Remedies, setup: &Setup, _: &Summary) {
    let provider = setup.primary();
    if !setup.workload.contents.has_prefixes() {
        return;
    }
    let rules = &provider.entry().rules;
    let switch = format!("{}.prefix_caching=true", provider.entry().table("engine"));
    let turn_on = if rules.prefix_caching { "cache.mode=automatic" } else { &switch };
    remedies.offer(!provider.caches(), "cache prefixes", turn_on);
    let retention = &rules.retention;
    remedies.offer(retention.ttl != Nanos::NEVER, "no TTL", "cache.ttl=none");
    let may_spill = provider.caches() && retention.tiers.is_empty() && rules.kv_blocks != UNLIMITED_BLOCKS;
    remedies.offer(may_spill, "512 GB of KV in CPU memory", "cache.cpu={size=\"512GB\",bandwidth=\"50GB/s\"}");
}

fn path(remedies: &mut Remedies, setup: &Setup, summary: &Summary) {
    let (provider, has) = (setup.primary(), |part| summary.ttft_parts_ms.ms(part) > 0.0);
    remedies.offer_together(!setup.client.streams, "stream the response", &["client.poll=none", "client.stream=true"]);
    remedies.offer(setup.gateway.buffer_tokens > 1, "no buffer", "gateway.buffer_tokens=1");
    remedies.offer(
        has(Part::Buffering) && provider.pool.rules.stream_interval > 1,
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
