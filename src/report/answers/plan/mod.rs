//! What `ttft plan` says.

mod alternatives;
mod candidates;
mod floor;
mod json;
mod range;
mod schedule;

use std::cmp::Ordering;
use std::path::Path;

pub use alternatives::best_so_far;
use candidates::{table, unfit};
use floor::unreachable;
use json::{candidate_json, fleet_json};
use serde_json::json;
use ttft_sim::workload::Arrivals;

use super::{Block, Document, quoted, small_print, with_interval};
use crate::metrics::{Clock, Code, Verdict};
use crate::report::labels::describe;
use crate::report::tables::or_dash;
use crate::report::{basis, plot};
use crate::study::Trial;
use crate::study::plan::{Answer, Margins, Plan, Sought, may_hold, tightest};
use crate::units::{dollars, grouped, percent, readable_ms, short};

pub fn plan(plan: &Plan, name: &str, out: &Path) -> Document {
    let break_even = alternatives::break_even(plan);
    let (chosen, is_rate) = (plan.chosen(), plan.sought == Sought::Rate);
    let trial = chosen.trial().expect("some candidate fits");
    let mut json = json!({ "format": 1, "name": name, "replicas": null, "prefill_replicas": null, "gpus": null, "rate": null, "cheaper": null, "params": chosen.params });
    let (title, text, details) = match &plan.answer {
        Answer::Fleet(margins) => {
            (headline(plan, trial, margins), fleet(trial, margins, is_rate), fleet_json(trial, margins, is_rate))
        }
        Answer::Floor(floor) => {
            let (verdict, parts) = floor.as_ref();
            let (what, objective) = (if is_rate { "rate" } else { "fleet" }, verdict.objective());
            let title = match may_hold(trial) {
                true => {
                    format!("Undecided: no {what} safely meets {objective}, which lies within its floor's interval.")
                }
                false => format!("Unreachable: no {what} meets {objective}."),
            };
            let json = json!({ "floor": { "objective": verdict, "parts_ms": parts } });
            (title, unreachable(trial, verdict, parts, is_rate), json)
        }
    };
    let candidates = plan.questions.iter().enumerate().flat_map(|(question, rivals)| {
        rivals.iter().map(move |candidate| candidate_json(question, candidate, plan.is_tied(candidate, &rivals[0])))
    });
    let warnings = [plan.warnings.as_slice(), &trial.summary().warnings].concat();
    let is_met = matches!(plan.answer, Answer::Fleet(_));
    let launch = is_met.then(|| trial.scenario.export().ok()).flatten();
    let rest = json!({
        "launch": launch,
        "break_even": break_even.iter().map(|even| even.json()).collect::<Vec<_>>(),
        "search": plan.search.as_ref().map(|its| json!({ "weighed": its.weighed, "simulated": its.simulated, "interrupted": its.is_interrupted })),
        "candidates": candidates.collect::<Vec<_>>(),
        "warnings": warnings,
        "point": trial.point.json(),
    });
    for more in [details, rest] {
        json.as_object_mut().expect("it is an object").extend(more.as_object().cloned().unwrap_or_default());
    }

    let which = (plan.questions.len() > 1).then(|| {
        let hardest = if is_met { "the one that costs most" } else { "one that has no answer" };
        format!(
            "The scenario varies its traffic or objectives, so it needs {} plans. This is {hardest}.",
            plan.questions.len()
        )
    });
    let choice = (!chosen.params.is_empty()).then(|| {
        let has_rivals = plan.questions[plan.hardest].len() > 1;
        format!(
            "{} {}.",
            if has_rivals { "The best candidate is" } else { "This plan is for" },
            describe(&chosen.params)
        )
    });
    let traffic = basis::traffic_offered(&trial.resolved);
    let setting = Vec::from_iter([choice, basis::replica(&trial.resolved), Some(traffic), which].into_iter().flatten());
    let mut blocks = vec![Block::Text([vec![setting.join(" ")], text].concat())];
    blocks.extend(small_print(std::slice::from_ref(&trial.point), &plan.warnings));
    if let Answer::Fleet(margins) = &plan.answer {
        let method = margins.model_range.iter().map(range::in_words).chain([judged_on(trial)]);
        blocks.push(Block::Detail(vec![Block::Text(method.collect())]));
    }
    blocks.extend([Block::Table(table(plan)), Block::Text(unfit(plan))]);
    if let Answer::Fleet(margins) = &plan.answer {
        let search = plan.search.as_ref().map(|progress| alternatives::search(plan, progress));
        let is_as_given =
            plan.search.is_none() && !is_rate && trial.has_hardware() && plan.questions[plan.hardest].len() == 1;
        let cheaper =
            (is_as_given || margins.cheaper.is_some()).then(|| alternatives::cheaper(margins.cheaper.as_ref()));
        blocks.push(Block::Text(
            search.into_iter().chain(cheaper).chain(break_even.iter().map(|even| even.in_words(margins))).collect(),
        ));
    }
    let stretches = if let Answer::Fleet(margins) = &plan.answer { &margins.schedule[..] } else { &[] };
    blocks.extend(schedule::blocks(stretches, trial));
    let again = format!("ttft run {}", quoted(&out.join("plan.toml").display().to_string()));
    blocks.push(Block::Commands(is_met.then_some(again).into_iter().collect()));
    if matches!(&plan.answer, Answer::Fleet(margins) if margins.model_range.is_some()) {
        blocks.push(Block::Detail(range::how_to_narrow(trial, out)));
    }
    let scenario = is_met.then(|| trial.scenario.to_toml(&format!("The plan for {name}\n{title}")));
    let figures = [plot::schedule(stretches), plot::throughput_against_speed(plan), plot::fleets_tried(plan)]
        .into_iter()
        .flatten()
        .collect();
    Document {
        name: "plan",
        title,
        blocks,
        figures,
        json,
        files: [("plan.toml", scenario), ("launch.sh", launch)]
            .into_iter()
            .filter_map(|(name, text)| Some((name, text?.into())))
            .collect(),
    }
}

fn replicas(trial: &Trial) -> String {
    match trial.replicas() {
        [1, 0] => "1 replica".to_owned(),
        [count, 0] => format!("{} replicas", grouped(count)),
        [decode, prefill] => format!("{} prefill and {} decode replicas", grouped(prefill), grouped(decode)),
    }
}

fn gpus(trial: &Trial) -> String {
    format!("{} GPU{}", grouped(trial.summary().gpus), if trial.summary().gpus == 1 { "" } else { "s" })
}

/// A trial's replica counts, for a table's cell.
fn counts(trial: &Trial) -> String {
    match trial.replicas() {
        [count, 0] => grouped(count),
        [decode, prefill] => format!("{prefill}P + {decode}D"),
    }
}

fn rate(trial: &Trial) -> Option<f64> {
    trial.resolved.setup.workload.rate().filter(|rate| rate.is_finite())
}

/// The word for what the workload's rate counts.
fn tasks(trial: &Trial) -> &'static str {
    if trial.resolved.setup.workload.contents.has_conversations() { "conversations" } else { "requests" }
}

fn rate_in_words(trial: &Trial) -> String {
    format!("{} {}/s", or_dash(rate(trial).unwrap_or(f64::NAN), short), tasks(trial))
}

fn headline(plan: &Plan, trial: &Trial, margins: &Margins) -> String {
    let price = trial.usd_per_hour().map_or(String::new(), |usd| format!(", {} an hour", dollars(usd)));
    let gpus = if trial.has_hardware() { format!(" ({}{price})", gpus(trial)) } else { String::new() };
    let down = match trial.resolved.setup.primary().pools().map(|pool| pool.down).collect::<Vec<_>>()[..] {
        [0] | [0, 0] => String::new(),
        [decode, prefill] => format!(", with {prefill} prefill and {decode} decode replicas down"),
        ref one => format!(", of which {} may be down", one[0]),
    };
    let fleet = format!("{}{gpus}{down}", replicas(trial));
    let within = |its| format!("; {}", range::in_brief(its, trial, plan.sought == Sought::Rate));
    let range = margins.model_range.as_ref().map_or(String::new(), within);
    match plan.sought {
        Sought::Replicas => format!("The smallest fleet that meets the objectives: {fleet}{range}."),
        Sought::Rate => format!(
            "The highest rate on {fleet}: {}{}{range}.",
            if margins.is_unbounded { "at least " } else { "" },
            rate_in_words(trial)
        ),
    }
}

fn outcome(verdict: &Verdict) -> String {
    let pace = if verdict.clock == Clock::Tpot {
        format!(" ({} tokens/s)", short(1e3 / verdict.limit_ms))
    } else {
        String::new()
    };
    format!(
        "{} is {}{}, against a limit of {}{pace}",
        verdict.figure(),
        with_interval(verdict.value_ms, verdict.interval),
        verdict.when(),
        readable_ms(verdict.limit_ms)
    )
}

enum Binding<'a> {
    Objective(&'a Verdict),
    Capacity,
    Recovery,
    Nothing,
}

/// What fails first on a smaller fleet or at a higher rate.
/// That is an objective, unless the fleet cannot keep up at all or does not recover from a push.
fn binding<'a>(trial: &'a Trial, margins: &'a Margins, is_rate: bool) -> Binding<'a> {
    match margins.one_fewer.iter().flatten().next() {
        Some(fewer) if fewer.summary().is_overloaded() => Binding::Capacity,
        Some(fewer) if fewer.summary().warns_of(&[Code::Cliff]) => Binding::Recovery,
        None if is_rate && margins.is_at_cliff => Binding::Recovery,
        Some(fewer) => Binding::Objective(tightest(fewer)),
        None if !is_rate || margins.is_unbounded => Binding::Nothing,
        None if (0.98..1.0).contains(&trial.summary().utilization) => Binding::Capacity,
        None => Binding::Objective(tightest(trial)),
    }
}

fn fleet(trial: &Trial, margins: &Margins, is_rate: bool) -> Vec<String> {
    let (summary, workload) = (trial.summary(), &trial.resolved.setup.workload);
    let mut text: Vec<String> = summary.slo.iter().map(|verdict| format!("The {}.", outcome(verdict))).collect();
    let nearest = format!("The figure nearest its limit is {}.", tightest(trial).figure());
    text.push(match binding(trial, margins, is_rate) {
        Binding::Objective(verdict) => format!("The objective that sets the limit is {}.", verdict.objective()),
        Binding::Capacity => "Capacity is the limit: a smaller fleet or a higher rate is overloaded.".to_owned(),
        Binding::Recovery => {
            "Recovery is the limit. With more load on each replica, a burst or a cold cache brings a collapse that lasts."
                .to_owned()
        }
        Binding::Nothing if is_rate => format!("The objectives hold at every rate that was tried. {nearest}"),
        Binding::Nothing if !trial.resolved.setup.primary().failures.is_empty() => {
            format!("A smaller fleet would lack a replica that [failures] names, so none was tried. {nearest}")
        }
        Binding::Nothing => format!("The scenario allows no smaller fleet. {nearest}"),
    });
    let pools = margins
        .one_fewer
        .iter()
        .zip(&summary.pools)
        .filter_map(|(fewer, pool)| Some((fewer.as_ref()?, pool.role.as_str())));
    text.extend(pools.map(|(fewer, role)| {
        let one = if summary.pools.len() > 1 {
            format!("With one {role} replica fewer")
        } else {
            "With one replica fewer".to_owned()
        };
        let (verdict, load) = (tightest(fewer), percent(fewer.summary().utilization));
        match fewer.summary().is_overloaded() {
            true => format!("{one}, the load is {load} of its capacity, and the backlog grows without end."),
            false if fewer.summary().warns_of(&[Code::Cliff]) => {
                format!(
                    "{one}, the load is {load} of its capacity, but a burst or a cold cache makes it collapse for good."
                )
            }
            false if fewer.summary().warns_of(&[Code::MissesLater]) => {
                format!("{one}, this run meets the objectives, but the fleet misses one once it has filled.")
            }
            false if verdict.met => {
                format!("{one}, {}. That is too close to call.", outcome(verdict))
            }
            false => format!("{one}, {}.", outcome(verdict)),
        }
    }));
    let more = margins.highest.as_ref().zip(headroom(trial, margins)).map_or(String::new(), |(highest, share)| {
        if share < 0.005 {
            return " It has no room for a higher rate.".to_owned();
        }
        format!(
            " It meets the objectives up to {}{}{}, which is {} more.",
            if margins.is_unbounded { "at least " } else { "" },
            rate_in_words(highest),
            if workload.curve.is_some() { " as workload.rate" } else { "" },
            percent(share)
        )
    });
    text.push(format!(
        "The {}load is {}.{more}",
        if workload.curve.is_some() { "mean " } else { "" },
        match &summary.pools[..] {
            [decode, prefill] => format!(
                "{} of the prefill pool's capacity, and {} of the decode pool's",
                or_dash(prefill.utilization, percent),
                or_dash(decode.utilization, percent)
            ),
            _ => format!("{} of the fleet's capacity", or_dash(summary.utilization, percent)),
        }
    ));
    let elsewhere = summary.providers.values().skip(1).map(|provider| provider.attempts).sum::<u64>();
    let elsewhere = elsewhere as f64 / summary.requests.offered as f64;
    text.extend((elsewhere >= 0.05).then(|| {
        format!("A fallback gets {} of the requests. A larger fleet may cost less in all.", percent(elsewhere.min(1.0)))
    }));
    text.extend(margins.colocated.iter().map(|colocated| beside_colocated(trial, colocated.as_ref())));
    text
}

fn judged_on(trial: &Trial) -> String {
    let (workload, requests) = (&trial.resolved.setup.workload, grouped(trial.summary().requests.offered));
    match workload.arrivals {
        Arrivals::Trace(_) => format!(
            "The fleet is judged on the trace's {requests} requests as they are; another day may be worse. Loads and rates are its means, \
             and the fleet must keep up with those, however short the trace.{}",
            if tightest(trial).window_s.is_none() { " Set slo.window to size for its worst minutes." } else { "" }
        ),
        _ if tightest(trial).interval.high.is_nan() => {
            format!(
                "The fleet is judged on one run of {requests} requests, which gives no interval for sampling error. Set repeats = 5 for one."
            )
        }
        _ => format!(
            "The fleet is judged on the safe side of 95% intervals for sampling error, from {requests} requests{}.",
            if workload.leads_in { " in the steady state" } else { "" }
        ),
    }
}

fn beside_colocated(trial: &Trial, colocated: Option<&Trial>) -> String {
    let Some(colocated) = colocated else {
        return "No colocated fleet meets the objectives, in either pool's layout.".to_owned();
    };
    let prices = trial.gpu_usd_per_hour().zip(colocated.gpu_usd_per_hour());
    let (split, whole) = prices.unwrap_or((trial.summary().gpus as f64, colocated.summary().gpus as f64));
    let gap = match (prices, (split - whole).abs()) {
        (Some(_), usd) => format!("{} an hour", dollars(usd)),
        (None, 1.0) => "1 GPU".to_owned(),
        (None, count) => format!("{} GPUs", grouped(count as u64)),
    };
    let verdict = match split.total_cmp(&whole) {
        Ordering::Less => format!("Two pools save {gap}."),
        Ordering::Equal => "Two pools save nothing.".to_owned(),
        Ordering::Greater => format!("One pool saves {gap}."),
    };
    let layout = basis::replica(&colocated.resolved).map_or(String::new(), |layout| layout + " ");
    format!(
        "A colocated fleet takes {} ({}), and its {}. {layout}{verdict}",
        replicas(colocated),
        gpus(colocated),
        outcome(tightest(colocated))
    )
}

fn headroom(trial: &Trial, margins: &Margins) -> Option<f64> {
    Some((rate(margins.highest.as_ref()?)? / rate(trial)? - 1.0).max(0.0))
}
