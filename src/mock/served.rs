//! What the mock serves: a scenario's fleet, network and gateway. Real clients take the place of its `[client]`.

use ttft_scenario::Resolved;
use ttft_sim::cluster::{Client, Provider, Setup};
use ttft_sim::engine::UNLIMITED_BLOCKS;
use ttft_sim::time::Nanos;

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
        // A router that seeks hits is set aside if the scenario's own prompts share no prefix. Real prompts may.
        let key = if setup.primary().prefill.is_some() { "prefill.router" } else { "fleet.router" };
        if let Some(routing) = point.setting(key).and_then(|router| router.try_into().ok())
            && setup.primary().caches()
        {
            setup.providers[0].entry_mut().routing = routing;
        }
        for scheduler in setup.providers.iter_mut().flat_map(Provider::pools_mut).map(|pool| &mut pool.scheduler) {
            if scheduler.kv_blocks == UNLIMITED_BLOCKS && scheduler.retention.ttl == Nanos::NEVER {
                scheduler.retention.ttl = LONGEST_RETENTION;
            }
        }
        let preset = point.subjects[0].deployed.as_ref().and_then(|deployed| deployed.model);
        Self { setup, model: preset.unwrap_or(name).to_owned() }
    }

    /// The most tokens of a prompt and its output together that any provider takes.
    pub fn context(&self) -> u32 {
        self.setup.providers.iter().map(Provider::context).max().unwrap_or(0)
    }

    pub fn block_size(&self) -> u32 {
        self.setup.primary().entry().scheduler.block_size
    }

    /// The blocks that the first provider's prefix caches hold together.
    pub fn cache_blocks(&self) -> u64 {
        let pool = self.setup.primary().entry();
        let tiers = pool.scheduler.retention.tiers.iter();
        let each = tiers.fold(pool.scheduler.kv_blocks, |sum, tier| sum.saturating_add(tier.blocks));
        each.saturating_mul(u64::from(pool.scheduler.ranks) * u64::from(pool.most_replicas()))
    }
}
