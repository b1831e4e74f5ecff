//! What the mock serves: a scenario's fleet, network and gateway. Real clients take the place of its `[client]`.

use ttft_scenario::Resolved;
use ttft_sim::cluster::{Client, Provider, Setup};
use ttft_sim::engine::UNLIMITED_BLOCKS;
use ttft_sim::time::Nanos;

use super::prefixes::MOST_BLOCKS;

const MOST_JOINED: u64 = 64;
/// Unlimited KV memory would never evict a prefix, so it forgets one that has been unused for this long.
const LONGEST_RETENTION: Nanos = Nanos(3_600_000_000_000);

pub struct Served {
    pub setup: Setup,
    /// The name that `/v1/models` and `/metrics` give.
    pub model: String,
}

impl Served {
    /// `name` stands for a model that is no preset.
    pub fn new(point: &Resolved, name: &str) -> Self {
        let mut setup = point.setup.clone();
        setup.client = Client { max_tokens: setup.client.max_tokens, ..Client::default() };
        setup.workload.least_output = 0;
        for pool in setup.providers.iter_mut().flat_map(Provider::pools_mut) {
            // Real prompts may share prefixes, even if the scenario's own do not.
            pool.routing = pool.routing_with_prefixes;
            if pool.scheduler.kv_blocks == UNLIMITED_BLOCKS && pool.scheduler.retention.ttl == Nanos::NEVER {
                pool.scheduler.retention.ttl = LONGEST_RETENTION;
            }
        }
        let preset = point.subjects[0].deployed.as_ref().and_then(|deployed| deployed.model);
        Self { setup, model: preset.unwrap_or(name).to_owned() }
    }

    /// The most tokens of a prompt and its output together that any provider takes.
    pub fn context(&self) -> u32 {
        self.setup.providers.iter().map(Provider::context).max().unwrap_or(0)
    }

    /// The tokens by which prompts are compared. That is one block, or several if the caches hold too many to track.
    pub fn block_size(&self) -> u32 {
        let scheduler = &self.setup.primary().entry().scheduler;
        let blocks =
            if scheduler.kv_blocks == UNLIMITED_BLOCKS { 1 } else { self.cache_blocks().div_ceil(MOST_BLOCKS) };
        scheduler.block_size.saturating_mul(blocks.clamp(1, MOST_JOINED) as u32)
    }

    /// The blocks that the first provider's prefix caches hold together.
    pub fn cache_blocks(&self) -> u64 {
        let pool = self.setup.primary().entry();
        let tiers = pool.scheduler.retention.tiers.iter();
        let each = tiers.fold(pool.scheduler.kv_blocks, |sum, tier| sum.saturating_add(tier.blocks));
        each.saturating_mul(u64::from(pool.scheduler.ranks) * u64::from(pool.most_replicas()))
    }
}
