//! What a plan chooses among, and the questions that it answers.

use toml::Value;
use ttft_sim::cost::Layout;
use ttft_sim::engine::Role;

use super::{Question, Sought};
use ttft_scenario::{Edit, PoolEdit, Resolved, Scenario, Single};
use ttft_text::error::Error;
use ttft_text::units::number;

/// The keys that define a question. Points that differ in one of these keys are not rivals, and get separate answers.
const QUESTION: [&str; 9] =
    ["workload", "classes", "slo", "background", "incident", "failures", "fleet.down", "prefill.down", "seed"];
/// The GPUs per replica that `--layouts` tries, up to two nodes of eight.
const GPUS: [u32; 5] = [1, 2, 4, 8, 16];
const WIDEST_TP: u32 = 8;
/// Links below this many bytes a second are taken for PCIe.
const SLOWEST_NVLINK: f64 = 100e9;

/// Each question's candidates. A sweep over the figure that is sought is left out.
pub fn by_question(scenario: &Scenario, sought: &[&str], all_layouts: bool) -> Result<Vec<Vec<Single>>, Error> {
    let mut singles = scenario.singles()?;
    if all_layouts {
        singles = singles.iter().map(layouts).collect::<Result<Vec<_>, _>>()?.concat();
    }
    let mut questions: Vec<(Vec<Option<Value>>, Vec<Single>)> = Vec::new();
    for mut single in singles {
        single.params.retain(|key, _| !sought.contains(&key));
        let mut question = QUESTION.map(|key| single.scenario.given(key).cloned()).to_vec();
        if let (Some(Value::Table(workload)), Some(key)) = (&mut question[0], sought[0].strip_prefix("workload.")) {
            workload.remove(key);
        }
        match questions.iter_mut().find(|known| known.0 == question) {
            Some((_, rivals)) if rivals.iter().any(|rival| rival.params == single.params) => {}
            Some((_, rivals)) => rivals.push(single),
            None => questions.push((question, vec![single])),
        }
    }
    Ok(questions.into_iter().map(|(_, rivals)| rivals).collect())
}

/// The role of each of a scenario's pools, and the table that has its replicas.
fn pools(scenario: &Scenario) -> impl Iterator<Item = (Role, &'static str)> {
    let prefill = scenario.given("prefill").is_some_and(Value::is_table).then_some((Role::Prefill, "prefill"));
    [(Role::Decode, "fleet")].into_iter().chain(prefill)
}

/// The changes that switch a scenario's autoscalers off.
pub fn without_autoscaling(scenario: &Scenario) -> Vec<Edit> {
    let scales = |(_, table): &(_, &str)| scenario.given(&format!("{table}.autoscale")).is_some_and(Value::is_table);
    pools(scenario).filter(scales).map(|(role, _)| PoolEdit::NoAutoscale.of(role)).collect()
}

/// A candidate as a fleet of fixed size, with the replicas down that the question asks for.
pub fn fixed(scenario: &Scenario, question: Question) -> Result<Scenario, Error> {
    let mut changes = without_autoscaling(scenario);
    for (role, table) in pools(scenario) {
        let count = |key: &str| scenario.given(&format!("{table}.{key}")).and_then(number).map(|count| count as u32);
        let given = count("autoscale.max").or(count("replicas"));
        let least = question.down.filter(|_| question.sought == Sought::Replicas).map(|down| down + 1);
        changes.extend(given.max(least).map(|replicas| PoolEdit::Replicas(replicas).of(role)));
        changes.extend(question.down.map(|down| PoolEdit::Down(down).of(role)));
    }
    scenario.with(&changes)
}

/// The changes that give the pool that decodes this layout. A stated KV pool is that of another layout, and goes.
pub fn edits(scenario: &Scenario, Layout { tp, dp, ep, pp }: Layout) -> Vec<Edit> {
    let is_stated = scenario.given("engine.kv_blocks").is_some_and(|blocks| !blocks.is_str());
    let degrees = [PoolEdit::Tp(tp), PoolEdit::Dp(dp), PoolEdit::Ep(ep), PoolEdit::Pp(pp)];
    degrees.into_iter().chain(is_stated.then_some(PoolEdit::NoKvBlocks)).map(Edit::from).collect()
}

pub fn check_objectives(scenario: &Scenario, point: &Resolved) -> Result<(), Error> {
    let remedy = "add one under [slo], such as ttft = { p95 = \"2s\" }";
    if point.objectives.is_empty() { Err(scenario.refuse("slo", "a plan needs an objective", remedy)) } else { Ok(()) }
}

/// A scenario's point on one GPU with enough memory for any model. `flag` is the option that asks for layouts.
pub fn roomy(scenario: &Scenario, flag: &str) -> Result<Resolved, Error> {
    if scenario.given("hardware").is_none() {
        return Err(Error::input(
            format!("{flag}: under [timing] there are no GPUs to lay a model out on"),
            "use [model] and [hardware]",
        ));
    }
    // vLLM runs on every GPU.
    let is_stuck = scenario.with(&[Edit::GpuMemory(1000)])?.sole().is_err();
    let engine = Vec::from_iter(is_stuck.then(|| PoolEdit::Kind("vllm").into()));
    scenario
        .with(
            &[
                scenario.one_pool(scenario.given("fleet.replicas").and_then(number).unwrap_or(1.0) as u32),
                vec![Edit::GpuMemory(1000)],
                engine,
                edits(scenario, Layout::ONE_GPU),
            ]
            .concat(),
        )?
        .sole()
}

/// One candidate for each layout of the pool that decodes.
fn layouts(single: &Single) -> Result<Vec<Single>, Error> {
    let layouts = possible_layouts(&single.scenario)?;
    let varies = |degree: fn(&Layout) -> u32| layouts.iter().any(|layout| degree(layout) > 1);
    let is_shown = [true, varies(|layout| layout.dp), varies(|layout| layout.ep), varies(|layout| layout.pp)];
    let laid_out = |&layout: &Layout| {
        let (degrees, mut params) = (edits(&single.scenario, layout), single.params.clone());
        params.extend(degrees.iter().zip(is_shown).filter(|(_, is_shown)| *is_shown).map(|(edit, _)| edit.entry()));
        Ok(Single { params, scenario: single.scenario.with(&degrees)? })
    };
    if layouts.is_empty() { Ok(vec![single.clone()]) } else { layouts.iter().map(laid_out).collect() }
}

/// The sensible layouts, whether the model fits them or not. Every `tp` within a node is among them.
/// A mixture of experts also gets every `dp`, with its experts either whole on each GPU or sliced over all GPUs.
/// Pipelines are tried where tensor parallelism is slow: over PCIe, and beyond a node that the model nearly fills.
/// A model that one node cannot hold also gets `tp` over two nodes.
pub fn possible_layouts(scenario: &Scenario) -> Result<Vec<Layout>, Error> {
    let roomy = match roomy(scenario, "--layouts") {
        Err(_) if scenario.given("hardware").is_some() => return Ok(Vec::new()),
        roomy => roomy?,
    };
    let Some(deployment) = roomy.setup.primary().pool.cost.deployment() else { return Ok(Vec::new()) };
    let has_experts = deployment.model.experts.is_some();
    let mut layouts = Vec::new();
    for gpus in GPUS {
        for tp in GPUS.into_iter().filter(|&tp| tp <= gpus.min(WIDEST_TP) && (has_experts || tp == gpus)) {
            let splits = [(tp == gpus).then_some(1), (has_experts && gpus > 1).then_some(gpus)];
            layouts.extend(splits.into_iter().flatten().map(|ep| Layout { tp, dp: gpus / tp, ep, pp: 1 }));
        }
    }
    layouts.extend(over_slow_links(scenario, deployment.gpu.scale_up_bandwidth < SLOWEST_NVLINK));
    Ok(layouts)
}

fn over_slow_links(scenario: &Scenario, is_over_pcie: bool) -> Vec<Layout> {
    let layout = |tp, pp| Layout { tp, pp, ..Layout::ONE_GPU };
    let fits = |layout| {
        scenario
            .with(&edits(scenario, layout))
            .is_ok_and(|laid_out| laid_out.with(&[Edit::NoPrefillPool]).and_then(|one| one.sole()).is_ok())
    };
    let within_node = [(1, 2), (1, 4), (2, 2), (2, 4), (4, 2)].into_iter().filter(|_| is_over_pcie);
    let needs_node = !fits(layout(WIDEST_TP / 2, 1));
    let needs_nodes = needs_node && !fits(layout(WIDEST_TP, 1));
    let over_nodes = [((WIDEST_TP, 2), needs_node), ((WIDEST_TP, 4), needs_nodes), ((2 * WIDEST_TP, 1), needs_nodes)];
    let over_nodes = over_nodes.into_iter().filter_map(|(degrees, is_tried)| is_tried.then_some(degrees));
    within_node.chain(over_nodes).map(|(tp, pp)| layout(tp, pp)).collect()
}
