//! What a plan chooses among, and the questions that it answers.

use toml::Value;
use ttft_sim::cost::Layout;
use ttft_sim::engine::Role;

use super::{Question, Sought};
use crate::error::Error;
use crate::scenario::{Edit, PoolEdit, Scenario, Single};
use crate::units::number;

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

fn edits(Layout { tp, dp, ep, pp }: Layout) -> [Edit; 4] {
    [PoolEdit::Tp(tp), PoolEdit::Dp(dp), PoolEdit::Ep(ep), PoolEdit::Pp(pp)].map(Edit::from)
}

/// One candidate for each layout of the pool that decodes. Every `tp` within a node is tried.
/// A mixture of experts also gets every `dp`, with its experts either whole on each GPU or sliced over all GPUs.
/// Pipelines are tried where tensor parallelism is slow: over PCIe, and beyond a node that the model nearly fills.
fn layouts(single: &Single) -> Result<Vec<Single>, Error> {
    if single.scenario.given("hardware").is_none() {
        return Err(Error::input(
            "--layouts: under [timing] there are no GPUs to lay a model out on",
            "use [model] and [hardware]",
        ));
    }
    // Only the kind of model is wanted here, so the GPU gets enough memory for any model.
    let room = [Edit::GpuMemory(1000), Edit::NoPrefillPool];
    let roomy = single.scenario.with(&room)?.with(&edits(Layout::ONE_GPU))?.sole();
    let Ok(roomy) = roomy else { return Ok(vec![single.clone()]) };
    let Some(deployment) = roomy.setup.primary().pool.cost.deployment() else { return Ok(vec![single.clone()]) };
    let has_experts = deployment.model.experts.is_some();
    let mut layouts = Vec::new();
    for gpus in GPUS {
        for tp in GPUS.into_iter().filter(|&tp| tp <= gpus.min(WIDEST_TP) && (has_experts || tp == gpus)) {
            let splits = [(tp == gpus).then_some(1), (has_experts && gpus > 1).then_some(gpus)];
            layouts.extend(splits.into_iter().flatten().map(|ep| Layout { tp, dp: gpus / tp, ep, pp: 1 }));
        }
    }
    let pipelines = pipelines(&single.scenario, deployment.gpu.scale_up_bandwidth < SLOWEST_NVLINK);
    let is_shown = [true, has_experts, has_experts, !pipelines.is_empty()];
    layouts.extend(pipelines);
    let laid_out = |layout: Layout| {
        let (degrees, mut params) = (edits(layout), single.params.clone());
        params.extend(degrees.iter().zip(is_shown).filter(|(_, is_shown)| *is_shown).map(|(edit, _)| edit.entry()));
        Ok(Single { params, scenario: single.scenario.with(&degrees)? })
    };
    layouts.into_iter().map(laid_out).collect()
}

fn pipelines(scenario: &Scenario, is_over_pcie: bool) -> Vec<Layout> {
    let layout = |tp, pp| Layout { tp, pp, ..Layout::ONE_GPU };
    let fits = |layout| {
        scenario
            .with(&edits(layout))
            .is_ok_and(|laid_out| laid_out.with(&[Edit::NoPrefillPool]).and_then(|one| one.sole()).is_ok())
    };
    let within_node = [(1, 2), (1, 4), (2, 2), (2, 4), (4, 2)].into_iter().filter(|_| is_over_pcie);
    let needs_node = !fits(layout(WIDEST_TP / 2, 1));
    let over_nodes = [(WIDEST_TP, 2), (WIDEST_TP, 4)]
        .into_iter()
        .filter(|&(tp, pp)| needs_node && (pp == 2 || !fits(layout(tp, 1))));
    within_node.chain(over_nodes).map(|(tp, pp)| layout(tp, pp)).collect()
}
