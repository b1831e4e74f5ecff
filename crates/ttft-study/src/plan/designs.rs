//! The designs that a search tries: engines, layouts, one pool or two, and then limits and routers.

use toml::{Table, Value};
use ttft_sim::cluster::{Pool, Routing};
use ttft_sim::cost::Layout;
use ttft_sim::engine::Role;

use super::candidates::possible_layouts;
use super::estimate::{Demand, Need};
use ttft_formats::deployment::launch::obstacle;
use ttft_presets::ENGINES;
use ttft_scenario::{Admission, Edit, PoolEdit, RankRouter, Resolved, Single};
use ttft_text::error::Error;

/// The keys of `[engine]` that a search leaves as they are. The last two hold only for the scenario's own engine.
const KEPT: [&str; 10] = [
    "max_model_len",
    "prefix_caching",
    "policy",
    "speculation",
    "stream_interval",
    "abort_on_disconnect",
    "tokenization_per_token",
    "serialization",
    "version",
    "profile",
];
/// Of each engine's layouts, so many of the best for decode are paired with so many of the best for prefill.
const PAIRED: usize = 2;
/// A rack whose GPUs are all linked may serve experts from so many of them.
const RACK_WIDE: u32 = 32;

/// A point that fits its GPUs, with the hopeful estimate for each of its pools.
#[derive(Clone)]
pub struct Design {
    pub single: Single,
    pub point: Resolved,
    pub needs: Vec<Need>,
}

impl Design {
    /// Returns `None` if the model does not fit, or if no fleet of this design can meet the objectives.
    pub fn new(single: Single, demand: &Demand) -> Option<Self> {
        let point = single.scenario.sole().ok()?;
        let needs = point.setup.primary().pools().map(|pool| demand.need(pool)).collect::<Option<_>>()?;
        Some(Self { single, point, needs })
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.point.setup.primary().pools()
    }

    /// The cost of each pool's replica, in dollars an hour or in GPUs.
    pub fn unit_costs(&self, is_priced: bool) -> Vec<f64> {
        let price = |pool: &Pool| pool.gpu_hour_price.filter(|_| is_priced).unwrap_or(1.0);
        self.pools().map(|pool| price(pool) * f64::from(pool.gpus_each())).collect()
    }

    pub fn cost_of(&self, replicas: [u32; 2], is_priced: bool) -> f64 {
        self.unit_costs(is_priced).iter().zip(replicas).map(|(cost, count)| cost * f64::from(count)).sum()
    }

    /// The cost below which no fleet of this design is expected to hold.
    pub fn least_cost(&self, is_priced: bool) -> f64 {
        self.unit_costs(is_priced)
            .iter()
            .zip(&self.needs)
            .map(|(cost, need)| cost * need.replicas.ceil().max(1.0))
            .sum()
    }

    /// The GPUs that a pool would need if a replica could be cut in pieces, and a little for each GPU of a replica.
    fn fluid_gpus(&self, pool: usize) -> f64 {
        (self.needs[pool].replicas + 0.5) * self.pools().nth(pool).map_or(0.0, |pool| pool.gpus_each().into())
    }

    /// The changes of limits and routers that may let fewer replicas do.
    pub fn variations(&self) -> Vec<Edit> {
        let (provider, kind) = (self.point.setup.primary(), self.point.subjects[0].engine.as_str());
        let (entry, decode) = (&provider.entry().scheduler, &provider.pool.scheduler);
        let budgets = [entry.max_num_batched_tokens / 4, entry.max_num_batched_tokens.saturating_mul(2)];
        let budgets = budgets.into_iter().filter(|tokens| (512..=32_768).contains(tokens));
        let mut edits: Vec<Edit> = budgets.map(|tokens| PoolEdit::MaxNumBatchedTokens(tokens).of(entry.role)).collect();
        let batch = self.needs[0].batch.next_multiple_of(8);
        edits.extend((batch < decode.max_num_seqs).then(|| PoolEdit::MaxNumSeqs(batch).into()));
        edits.extend((kind == "trtllm" && entry.ranks > 1).then(|| PoolEdit::BalanceSteps(20).of(entry.role)));
        edits
            .extend((kind == "sglang" && decode.ranks > 1).then(|| PoolEdit::DpRouter(RankRouter::LeastLoaded).into()));
        let routers = [Routing::LeastLoaded, Routing::LlmD, Routing::Dynamo, Routing::Sglang];
        let routers = &routers[..if self.point.setup.workload.contents.has_prefixes() { 4 } else { 1 }];
        edits.extend(
            routers
                .iter()
                .filter(|&&router| router != provider.entry().routing)
                .map(|&router| PoolEdit::Router(router).of(entry.role)),
        );
        edits
    }
}

/// Every design for a point's model and GPU that fits and may meet the objectives, and the number that were weighed.
pub fn all(given: &Single, roomy: &Resolved, demand: &Demand) -> Result<(Vec<Design>, usize), Error> {
    let mut layouts = possible_layouts(&given.scenario)?;
    let deployment = roomy.setup.primary().pool.cost.deployment();
    let has_rack = deployment.is_some_and(|own| own.model.experts.is_some() && own.gpu.scale_up_domain >= RACK_WIDE);
    layouts.extend(has_rack.then_some(Layout { dp: RACK_WIDE, ep: RACK_WIDE, ..Layout::ONE_GPU }));
    let (mut designs, mut weighed) = (Vec::new(), 0);
    for kind in ENGINES.keys() {
        let layouts: Vec<Layout> = layouts.iter().copied().filter(|&layout| obstacle(kind, layout).is_none()).collect();
        for base in bases(given, roomy, kind)? {
            let mut design = |decode: Layout, prefill: Option<Layout>| {
                weighed += 1;
                with_room_for_its_batch(Design::new(laid_out(&base, kind, decode, prefill).ok()?, demand)?, demand)
            };
            designs.extend(layouts.iter().filter_map(|&layout| design(layout, None)));
            let mut alike: Vec<(Layout, Design)> =
                layouts.iter().filter_map(|&layout| Some((layout, design(layout, Some(layout))?))).collect();
            let [decodes, prefills] = [0, 1].map(|pool| {
                alike.sort_by(|a, b| a.1.fluid_gpus(pool).total_cmp(&b.1.fluid_gpus(pool)));
                alike.iter().take(PAIRED).map(|(layout, _)| *layout).collect::<Vec<_>>()
            });
            let pairs = decodes.iter().flat_map(|&decode| prefills.iter().map(move |&prefill| (decode, prefill)));
            designs.extend(pairs.filter_map(|(decode, prefill)| design(decode, Some(prefill))));
        }
    }
    Ok((designs, weighed))
}

/// A point with one pool and this engine's defaults: with the scenario's speculation, and without it.
fn bases(given: &Single, roomy: &Resolved, kind: &'static str) -> Result<Vec<Single>, Error> {
    let kept = &KEPT[..KEPT.len() - if roomy.subjects[0].engine == kind { 0 } else { 2 }];
    let mut engine: Table = given.scenario.given("engine").and_then(Value::as_table).cloned().unwrap_or_default();
    engine.retain(|key, _| kept.contains(&key));
    let router = if roomy.setup.workload.contents.has_prefixes() { Routing::LlmD } else { Routing::LeastLoaded };
    let mut edits = given.scenario.one_pool(1);
    edits.retain(|edit| !matches!(edit, Edit::Pool(_, PoolEdit::AllToAll(_) | PoolEdit::Replicas(_))));
    edits.extend([Edit::Copied("engine".to_owned(), engine.into()), PoolEdit::Router(router).into()]);
    edits.extend((!ENGINES[kind].chunked_prefill).then(|| PoolEdit::ChunkedPrefill.into()));
    let base =
        Single { scenario: given.scenario.with(&edits)?, ..given.clone() }.with(&[PoolEdit::Kind(kind).into()])?;
    let plain = roomy.setup.primary().pool.scheduler.speculation.map(|_| base.with(&[PoolEdit::NoSpeculation.into()]));
    Ok([base].into_iter().chain(plain.transpose()?).collect())
}

fn laid_out(base: &Single, kind: &str, decode: Layout, prefill: Option<Layout>) -> Result<Single, Error> {
    let degrees = |Layout { tp, dp, ep, pp }: Layout| {
        [(PoolEdit::Tp(tp), 2), (PoolEdit::Dp(dp), dp), (PoolEdit::Ep(ep), ep), (PoolEdit::Pp(pp), pp)]
    };
    let wide = |layout: Layout, role: Role| {
        degrees(layout).into_iter().filter(|(_, ways)| *ways > 1).map(move |(edit, _)| edit.of(role))
    };
    // Reserving every request's longest output wastes most of the memory on outputs that vary.
    let mut quiet: Vec<Edit> =
        Vec::from_iter((kind == "trtllm").then(|| PoolEdit::Admission(Admission::MaxUtilization).into()));
    let mut shown: Vec<Edit> = wide(decode, Role::Decode).collect();
    if let Some(prefill) = prefill {
        let down = base.scenario.given("fleet.down").cloned().unwrap_or(0.into());
        let replicas = down.as_integer().unwrap_or(0) as u32 + 1;
        quiet.extend([Edit::PrefillPool(replicas), Edit::Copied("prefill.down".to_owned(), down)]);
        quiet.extend(degrees(prefill).map(|(edit, _)| edit.of(Role::Prefill)));
        shown.extend(wide(prefill, Role::Prefill));
    }
    Single { scenario: base.scenario.with(&quiet)?, ..base.clone() }.with(&shown)
}

/// Raises the engine's limit on running requests, if that is below the batch that memory and the objectives allow.
fn with_room_for_its_batch(design: Design, demand: &Demand) -> Option<Design> {
    let (batch, limit) = (design.needs[0].batch, design.point.setup.primary().pool.scheduler.max_num_seqs);
    let raised = || design.single.with(&[PoolEdit::MaxNumSeqs(batch.next_power_of_two().min(2048)).into()]).ok();
    (batch > limit && limit < 2048)
        .then(raised)
        .flatten()
        .and_then(|single| Design::new(single, demand))
        .or(Some(design))
}
