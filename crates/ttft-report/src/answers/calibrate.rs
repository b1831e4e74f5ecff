//! What `ttft calibrate` says.

use std::path::Path;

use indexmap::IndexSet;
use serde_json::json;

use super::{Block, Document, listed, quoted};
use crate::cautions::Caution;
use crate::labels::tail;
use crate::tables::{Table, or_dash, time};
use crate::{basis, plot};
use ttft_formats::benchmark::{Benchmark, Figures};
use ttft_scenario::plain;
use ttft_study::calibrate::{CLOCKS, Calibrated, Fit, PACE, Row, TTFT, error_at};
use ttft_text::units::{grouped, number, percent, short};
use ttft_text::warning::{Code, Warning};

/// A fit is poor above these relative errors in TTFT and in time per token.
/// They are well beyond the scatter of benchmarks.
const POOR: [f64; 2] = [0.25, 0.1];
/// A fitted factor above this, or below its inverse, is suspect: releases and hosts do not differ by so much.
const SUSPECT: f64 = 2.0;

type Stage = (&'static str, fn(&Row) -> Option<&Figures>);
const STAGES: [Stage; 3] = [
    ("before", |row| Some(&row.before)),
    ("after", |row| Some(&row.after).filter(|_| !row.is_held_out)),
    ("left_out", |row| row.left_out.as_ref()),
];

/// The document for a calibration. `scenario` is the scenario's name as a command takes it.
pub fn calibrate(calibrated: &Calibrated, scenario: &str, out: &Path, mut warnings: Vec<Warning>) -> Document {
    let Calibrated { point, fit, rows, profile } = calibrated;
    warnings.extend(doubts(calibrated));
    let notes: IndexSet<&str> = rows.iter().flat_map(|row| &row.benchmark.notes).map(String::as_str).collect();
    let cautions = warnings.iter().map(Caution::from);
    let flag = quoted(&format!("engine.profile={}", out.join("profile.toml").display()));
    let blocks = vec![
        Block::Text(basis::replica(point).into_iter().collect()),
        Block::Table(runs(rows)),
        Block::Table(comparison(rows)),
        Block::Text(vec![how_left_out(rows).to_owned()]),
        Block::Table(constants(fit)),
        Block::Text(kept(fit).into_iter().chain(notes.iter().map(|&note| note.to_owned())).collect()),
        Block::Warnings(cautions.collect()),
        Block::Text(vec!["To use the profile:".to_owned()]),
        Block::Commands(vec![format!("ttft run {} --set {flag}", quoted(scenario))]),
    ];

    let errors = |(stage, figures): Stage| {
        let of_clock =
            |(clock, names): (&str, _)| (clock.to_owned(), json!(100.0 * error_at(0.5, rows, figures, names)));
        (stage.to_owned(), CLOCKS.into_iter().map(of_clock).collect::<serde_json::Value>())
    };
    let of_row = |row: &Row| json!({ "benchmark": row.benchmark, "held_out": row.is_held_out, "before_ms": row.before, "after_ms": row.after, "left_out_ms": row.left_out });
    let constants = fit.unknowns.each.iter().zip(&fit.values).map(|(unknown, value)| {
        (unknown.name, json!({ "value": value.unwrap_or(unknown.given), "fitted": value.is_some() }))
    });
    let json = json!({
        "format": 1,
        "profile": out.join("profile.toml").display().to_string(),
        if fit.unknowns.are_times { "timing_ms" } else { "factors" }: constants.collect::<serde_json::Value>(),
        "error_pct": STAGES.into_iter().map(errors).collect::<serde_json::Value>(),
        "runs": rows.iter().map(of_row).collect::<Vec<_>>(),
        "warnings": warnings,
    });
    let files = vec![("profile.toml", profile.to_toml().into())];
    Document { name: "calibrate", title: headline(calibrated), blocks, figures: plot::agreement(rows), json, files }
}

fn headline(Calibrated { rows, profile, .. }: &Calibrated) -> String {
    let errors = |figures: &dyn Fn(&Row) -> Option<&Figures>| {
        let error = |(names, what)| {
            Some(error_at(0.5, rows, figures, names))
                .filter(|error| !error.is_nan())
                .map(|error| format!("{} in {what}", percent(error)))
        };
        listed([(TTFT, "TTFT"), (PACE, "token time")].into_iter().filter_map(error).collect())
    };
    match profile.benchmarks.len() {
        _ if profile.error_pct.is_none() => {
            format!(
                "The profile is fitted at one load, where the scenario was off by {}.",
                errors(&|row| Some(&row.before))
            )
        }
        count => format!(
            "Fitted to {count} run{}. On left-out runs, the median error is {}. Before the fit, it was {}.",
            if count == 1 { "" } else { "s" },
            errors(&|row| row.left_out.as_ref()),
            errors(&|row| row.left_out.as_ref().map(|_| &row.before)),
        ),
    }
}

fn how_left_out(rows: &[Row]) -> &'static str {
    match rows {
        _ if rows.iter().all(|row| row.left_out.is_none()) => {
            "All runs have one load, so none can be left out to test the fit. Add a run at a very different load."
        }
        _ if rows.iter().any(|row| row.is_held_out) => {
            "A positive error means that the simulation is too slow. The left-out runs are those of --hold-out."
        }
        _ => {
            "A positive error means that the simulation is too slow. A left-out error comes from a fit without that load."
        }
    }
}

fn runs(rows: &[Row]) -> Table {
    let load = |run: &Benchmark| match run.workload.get("rate").and_then(number) {
        Some(rate) => format!("{} req/s", short(rate)),
        None => format!("{} in flight", short(run.concurrency().unwrap_or(0.0))),
    };
    let row = |(number, Row { benchmark: run, .. }): (usize, &Row)| {
        let shared = run.workload.get("prefix").and_then(|prefix| prefix.get("tokens")).map_or("0".to_owned(), plain);
        let tokens = [run.prompt_tokens, run.output_tokens].map(|mean| grouped(mean.round() as u64));
        [
            vec![number.to_string(), tail(&run.source, 48), load(run), grouped(run.completed)],
            tokens.to_vec(),
            vec![shared],
        ]
        .concat()
    };
    let header = ["\nrun", "\nfile", "\nload", "\nrequests", "prompt\ntokens", "output\ntokens", "shared\ntokens"]
        .map(String::from)
        .to_vec();
    let mut table = Table { header, labels: 2, rows: (1..).zip(rows).map(row).collect() };
    if table.rows.iter().all(|row| row[6] == "0") {
        table.rows.iter_mut().chain([&mut table.header]).for_each(|row| row.truncate(6));
    }
    table
}

fn comparison(rows: &[Row]) -> Table {
    let mut table = Table {
        header: vec!["\nrun".to_owned()],
        labels: 1,
        rows: (1..=rows.len()).map(|run| vec![run.to_string()]).collect(),
    };
    table.rows.push(vec!["all".to_owned()]);
    let mut add = |heading: String, cell: &dyn Fn(&Row) -> Option<String>, last: String| {
        if rows.iter().any(|row| cell(row).is_some()) {
            table.header.push(heading);
            let cells = rows.iter().map(|row| cell(row).unwrap_or("-".to_owned())).chain([last]);
            table.rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
        }
    };
    for (clock, names) in CLOCKS {
        let used: IndexSet<&str> = rows.iter().filter_map(|row| Some(row.benchmark.first_of(names)?.0)).collect();
        let heading = if used.len() == 1 { used[0].replace('_', "\n") } else { format!("\n{clock}") };
        add(heading, &|row| Some(time(row.benchmark.first_of(names)?.1)), String::new());
        for (stage, figures) in STAGES {
            let heading = if stage.contains('_') { stage.replace('_', "\n") } else { format!("\n{stage}") };
            let signed =
                |row: &Row| Some(format!("{:+.0}%", 100.0 * row.error(figures(row)?, names)?).replace("-0%", "+0%"));
            add(heading, &signed, or_dash(error_at(0.5, rows, figures, names), percent));
        }
    }
    table
}

fn constants(Fit { unknowns, values, .. }: &Fit) -> Table {
    let show = |value: f64| if unknowns.are_times { time(value) } else { format!("× {value:.2}") };
    let fitted = unknowns.each.iter().zip(values).filter_map(|(unknown, value)| Some((unknown, (*value)?)));
    Table {
        header: ["parameter", "meaning", "fitted"].map(String::from).to_vec(),
        labels: 2,
        rows: fitted
            .map(|(unknown, value)| vec![unknown.name.to_owned(), unknown.meaning.to_owned(), show(value)])
            .collect(),
    }
}

fn kept(Fit { unknowns, values, .. }: &Fit) -> Option<String> {
    let names: Vec<String> = unknowns
        .each
        .iter()
        .zip(values)
        .filter(|(_, value)| value.is_none())
        .map(|(unknown, _)| unknown.name.to_owned())
        .collect();
    let whose = if unknowns.are_times { "the scenario's values" } else { "their built-in values" };
    (!names.is_empty())
        .then(|| format!("The runs cannot isolate these parameters, which keep {whose}: {}.", listed(names)))
}

const HOSTED: &str = " On a hosted API, your requests rarely share a replica: add --set fleet.replicas=64.";

fn doubts(Calibrated { point, fit, rows, .. }: &Calibrated) -> Vec<Warning> {
    let mut doubts = Vec::new();
    let is_poor = |row: &Row| {
        [TTFT, PACE]
            .into_iter()
            .zip(POOR)
            .any(|(names, most)| row.error(&row.after, names).is_some_and(|error| error.abs() > most))
    };
    let poor: Vec<String> =
        (1..).zip(rows).filter(|(_, row)| is_poor(row)).map(|(number, _): (usize, _)| number.to_string()).collect();
    if !poor.is_empty() {
        let message = format!(
            "The profile misses run{} {} by over {} in TTFT or {} in token time. No timing explains that: check \
             engine.max_num_seqs, the memory, the prefix cache and the replicas against the server's, and that the \
             benchmark's client kept up. Do not trust the profile at such loads.{}",
            if poor.len() == 1 { "" } else { "s" },
            listed(poor),
            percent(POOR[0]),
            percent(POOR[1]),
            if fit.unknowns.are_times { HOSTED } else { "" }
        );
        doubts.push(Warning::new(Code::PoorFit, message));
    }
    let far = fit
        .unknowns
        .each
        .iter()
        .zip(&fit.values)
        .filter(|(_, value)| value.is_some_and(|factor| factor.ln().abs() > SUSPECT.ln()));
    let far: Vec<String> =
        far.filter(|_| !fit.unknowns.are_times).map(|(unknown, _)| unknown.name.to_owned()).collect();
    if !far.is_empty() {
        let message = format!(
            "The fit more than doubles or halves {}. Check that the scenario has the server's GPU, layout, formats and \
             release, and the benchmark client's network delay.",
            listed(far)
        );
        doubts.push(Warning::new(Code::LargeFactor, message));
    }
    let changed = rows
        .iter()
        .flat_map(|row| &row.benchmark.fitted_on)
        .filter_map(|(key, was)| Some(format!("{key} was {was}, and is {}", point.subjects[0].differs(key, was)?)));
    let changed: Vec<String> = changed.collect::<IndexSet<_>>().into_iter().collect();
    if !changed.is_empty() {
        let message = format!(
            "The profile's runs were last fitted to another deployment: {}. The scenario must match their server.",
            changed.join("; ")
        );
        doubts.push(Warning::new(Code::BenchmarkSetup, message));
    }
    // A replica's metrics have been scaled to the whole fleet already.
    let are_metrics = rows.iter().all(|row| row.benchmark.tool == "metrics");
    let is_felt = |value: &toml::Value, nothing: &[&str]| !nothing.contains(&plain(value).as_str());
    let keys = [
        ("fleet.replicas", &["1"][..]),
        ("network.rtt", &["0", "0s", "0ms"]),
        ("gateway.overhead", &["0", "0s", "0ms"]),
    ];
    let taken = keys.map(|(key, nothing)| {
        point.setting(key).filter(|value| is_felt(value, nothing)).map(|value| (key, value, nothing[0]))
    });
    let (has, flags): (Vec<String>, Vec<String>) = taken
        .into_iter()
        .flatten()
        .filter(|(key, ..)| *key != "fleet.replicas" || !(fit.unknowns.are_times || are_metrics))
        .map(|(key, value, nothing)| (format!("{key} = {value}"), format!("--set {key}={nothing}")))
        .unzip();
    if !has.is_empty() {
        let message = format!(
            "The fit assumes that the benchmarks ran with {}. If they ran directly against one replica, calibrate with {}.",
            listed(has),
            flags.join(" ")
        );
        doubts.push(Warning::new(Code::BenchmarkSetup, message));
    }
    doubts
}
