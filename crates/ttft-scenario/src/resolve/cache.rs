//! `[cache]`: what a provider caches, for how long, and where.

use ttft_sim::cost::Deployment;
use ttft_sim::engine::{SchedulerConfig, UNLIMITED};
use ttft_sim::kv::{Retention, TierSize};
use ttft_sim::workload::Workload;

use super::Notes;
use crate::spec::{CacheMode, Forwarding, Spec};
use crate::values::{OrNone, Timeout, Whole};
use ttft_text::error::Problem;

/// Sets the rules' retention, and returns the shortest prefix that is cached.
pub fn resolve(
    spec: &Spec,
    workload: &Workload,
    deployment: Option<&Deployment>,
    scheduler: &mut SchedulerConfig,
    notes: &mut Notes,
) -> Result<u32, Problem> {
    let given = &spec.cache;
    let mut tiers = Vec::new();
    for (key, tier) in [("cache.cpu", &given.cpu), ("cache.disk", &given.disk)] {
        let Some(OrNone(Some(tier))) = tier else { continue };
        let deployment = deployment.ok_or_else(|| {
            Problem::new(key, "under [timing], KV has no size in bytes", "use [model] and [hardware] in its place")
        })?;
        // GPUs that hold copies of a token's KV store it once.
        let block = deployment.kv_bytes_per_token(1) * f64::from(scheduler.block_size);
        tiers.push(TierSize {
            blocks: (tier.size.0 / block / f64::from(scheduler.ranks)) as u64,
            per_block: 1e9 * block / tier.bandwidth.0,
        });
    }
    if !tiers.is_empty() {
        notes
            .assumptions
            .push("a step waits for the KV that it fetches from a cache tier, and storing KV there takes no time");
    }
    let min_hit = given.min_tokens.map_or(0, Whole::u32);
    scheduler.retention = Retention { ttl: Timeout::or_never(given.ttl), min_hit, tiers };

    let caches = scheduler.prefix_caching
        && match given.mode.unwrap_or(CacheMode::Automatic) {
            CacheMode::Automatic => true,
            CacheMode::Explicit => spec.gateway.cache_control != Some(Forwarding::Drop),
            CacheMode::Off => false,
        };
    notes.unused_unless(
        given.mode == Some(CacheMode::Explicit),
        "gateway.cache_control",
        "only cache.mode = \"explicit\" needs the hint",
    );
    notes.unused_unless(scheduler.prefix_caching, "cache", "engine.prefix_caching is off");
    for key in ["cache.ttl", "cache.min_tokens", "cache.mode"].into_iter().filter(|_| scheduler.prefix_caching) {
        notes.unused_unless(workload.contents.has_prefixes(), key, "no requests share a prefix; see workload.prefix");
        notes.unused_unless(
            caches || key == "cache.mode",
            key,
            "cache.mode is off, or the gateway drops the hint that it needs",
        );
    }
    Ok(if caches { min_hit } else { UNLIMITED })
}
