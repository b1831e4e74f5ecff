//! `[fleet]`: a pool's replicas, its router and its autoscaler.

use ttft_sim::cluster::{Autoscale, Pool, Routing, Scorers, Signal};
use ttft_sim::engine::{Role, SchedulerConfig, UNLIMITED, UNLIMITED_BLOCKS};
use ttft_sim::time::Nanos;
use ttft_sim::workload::Workload;

use super::{Fault, Files, Notes, engine, loading};
use crate::Subject;
use crate::spec::{self, PoolName, Spec};
use crate::values::{Amount, Interval, Whole};
use ttft_presets::Calibration;
use ttft_text::error::Problem;

pub const MAX_RANKS: u64 = 100_000;
/// The most prefixes that are cached at the start, over all ranks.
const MAX_WARM: u64 = 10_000_000;

/// A whole hit is worth three times the load. Much less than that copies prefixes to many replicas, which fills the KV.
const CACHE_WEIGHT: f64 = 2.0;
/// Kubernetes' sync period, and its window for scaling down.
const INTERVAL: Nanos = Nanos(15_000_000_000);
const COOLDOWN: Nanos = Nanos(300_000_000_000);

pub fn resolve(
    spec: &Spec,
    role: Role,
    workload: &Workload,
    calibration: &Calibration,
    files: &mut Files,
    notes: &mut Notes,
) -> Result<(Pool, Subject), Fault> {
    let engine::Engine { scheduler, cost, front_end, subject } =
        engine::resolve(spec, role, calibration, files, notes)?;
    let given = &spec.fleet;
    let scaling = given.autoscale.as_ref().and_then(|scaling| scaling.0.as_ref());
    let autoscale = scaling.map(|scaling| autoscale(scaling, given, &scheduler, notes)).transpose()?;
    let replicas =
        notes.or("fleet.replicas", given.replicas, Whole(autoscale.map_or(1, |scaling| scaling.min.into()))).u32();
    let most = autoscale.map_or(replicas, |scaling| scaling.max);
    let down = given.down.map_or(0, Whole::u32);
    if down >= replicas {
        return Err(Problem::new(
            "fleet.down",
            "no replica would be left",
            "lower this value, or raise fleet.replicas",
        )
        .into());
    }
    let ranks = u64::from(most) * u64::from(scheduler.ranks);
    if ranks > MAX_RANKS {
        let key = if autoscale.is_some() { "fleet.autoscale.max" } else { "fleet.replicas" };
        return Err(Problem::new(
            key,
            format!("the fleet has {ranks} ranks"),
            format!("keep replicas × dp at or below {MAX_RANKS}"),
        )
        .into());
    }
    if workload.contents.warm().iter().map(|prefix| u64::from(prefix.groups)).sum::<u64>() * ranks > MAX_WARM {
        let remedy = format!("keep groups × replicas × dp at or below {MAX_WARM}");
        return Err(Problem::new(
            "workload.prefix.groups",
            "there are too many prefixes to put in the caches at the start",
            remedy,
        )
        .into());
    }

    // The routers that seek hits choose among a replica's ranks, too.
    let caches = role != Role::Decode && scheduler.prefix_caching;
    let has_hits = caches && workload.contents.has_prefixes();
    let seeks_hits = given.router.is_some_and(Routing::seeks_hits);
    let has_choice = most > 1 || seeks_hits && scheduler.ranks > 1;
    let routing = notes.or_if(has_choice, "fleet.router", "there is one replica", given.router, Routing::LeastLoaded);
    // These two measure the load in their own ways, with hits or without.
    let needs_hits = seeks_hits && !matches!(routing, Routing::LlmD | Routing::Dynamo);
    notes.unused_unless(has_hits || !needs_hits, "fleet.router", "no prefix is cached, so it routes by load alone");
    let [routing, routing_with_prefixes] =
        [has_hits, caches].map(|hits| if needs_hits && !hits { Routing::LeastLoaded } else { routing });
    let (weighs, weight) = (routing == Routing::CacheAware, given.cache_weight.map(|weight| weight.0));
    let cache_weight = notes.or_if(weighs, "fleet.cache_weight", "the router is not cache-aware", weight, CACHE_WEIGHT);
    notes.unused_unless(most > 1 && routing.reads_load(), "fleet.load_refresh", "the router does not read the load");

    let is_of_pool = |failure: &spec::Failure| (failure.pool == Some(PoolName::Prefill)) == (role == Role::Prefill);
    let returns = |failure: &spec::Failure| {
        failure.slowdown.is_none() && failure.duration.is_some_and(|time| time.0 != Nanos::NEVER)
    };
    let failure = spec.failures.iter().find(|(_, failure)| is_of_pool(failure) && returns(failure));
    let started_by =
        autoscale.map(|_| "fleet.autoscale".to_owned()).or(failure.map(|(name, _)| format!("failures.{name}")));
    let pool = Pool {
        gpu_hour_price: spec.hardware.as_ref().and_then(|hardware| hardware.price_per_gpu_hour).map(|price| price.0),
        replicas,
        down,
        autoscale,
        routing,
        router: None,
        routing_with_prefixes,
        cache_weight,
        scorers: scorers(given.scorers.unwrap_or_default(), routing == Routing::LlmD, notes),
        load_refresh: given.load_refresh.unwrap_or_default().0,
        loading: loading::resolve(given, replicas, started_by, cost.deployment(), notes)?,
        front_end: front_end.stated(
            spec.engine.tokenization_per_token.map(|time| time.0),
            spec.engine.serialization.map(|time| time.0),
        ),
        scheduler,
        cost,
    };
    // An autoscaler that is switched off leaves its keys to whoever switches it on again.
    if given.autoscale.is_some() && autoscale.is_none() {
        notes
            .unused
            .retain(|(key, _)| !["fleet.cold_start", "fleet.engine_start", "fleet.storage"].contains(&key.as_str()));
    }
    if autoscale.is_some() && (pool.loading.can_be_cold() || pool.loading.prewarmed > 0) {
        let message = "an autoscaler cannot be combined with fleet.cold, fleet.idle_timeout or fleet.prewarmed, which start replicas on demand";
        return Err(
            Problem::new("fleet.autoscale", message, "remove those keys; autoscale.min keeps replicas warm").into()
        );
    }
    Ok((pool, subject))
}

/// The defaults are those of llm-d's Helm chart.
fn scorers(given: spec::Scorers, applies: bool, notes: &mut Notes) -> Scorers {
    let mut weight = |key, given: Option<Amount>, usual| {
        notes.or_if(applies, key, "the router is not llm-d", given.map(|weight| weight.0), usual)
    };
    Scorers {
        prefix: weight("fleet.scorers.prefix", given.prefix, 3.0),
        kv: weight("fleet.scorers.kv", given.kv, 2.0),
        queue: weight("fleet.scorers.queue", given.queue, 2.0),
    }
}

fn autoscale(
    given: &spec::Autoscale,
    fleet: &spec::Fleet,
    scheduler: &SchedulerConfig,
    notes: &mut Notes,
) -> Result<Autoscale, Problem> {
    let refuse =
        |key: &str, message: &str, remedy: &str| Err(Problem::new(format!("fleet.autoscale{key}"), message, remedy));
    let is_unlimited = scheduler.role != Role::Prefill
        && scheduler.max_num_seqs == UNLIMITED
        && scheduler.kv_blocks == UNLIMITED_BLOCKS;
    let signal = match (given.queue, given.utilization) {
        (Some(waiting), None) => Signal::Queue(waiting.0),
        (None, Some(share)) if share.0 > 1.0 => {
            return refuse(".utilization", "the target is above 1", "use a share, such as 0.7");
        }
        (None, Some(_)) if is_unlimited => {
            return refuse(
                ".utilization",
                "the target is a share of a replica's limit on requests, but there is no such limit",
                "add engine.max_num_seqs",
            );
        }
        (None, Some(share)) => Signal::Utilization(share.0),
        _ => {
            return refuse(
                "",
                "the autoscaler needs exactly one target",
                "give either queue (waiting requests for each replica) or utilization",
            );
        }
    };
    let (min, max) = (notes.or("fleet.autoscale.min", given.min, Whole(1)).u32(), given.max.u32());
    if min > max {
        return refuse(".min", "the minimum is above the maximum", "lower min, or raise max");
    }
    if fleet.replicas.is_some_and(|replicas| !(min..=max).contains(&replicas.u32())) {
        let message = format!("the fleet would start outside the autoscaler's range of {min} to {max} replicas");
        return Err(Problem::new(
            "fleet.replicas",
            message,
            "change this value, or change fleet.autoscale.min and max",
        ));
    }
    Ok(Autoscale {
        signal,
        min,
        max,
        interval: notes.or("fleet.autoscale.interval", given.interval, Interval(INTERVAL)).0,
        delay: notes.time_or("fleet.autoscale.delay", given.delay, Nanos::ZERO),
        cooldown: notes.time_or("fleet.autoscale.cooldown", given.cooldown, COOLDOWN),
    })
}
