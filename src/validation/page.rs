//! The tables and the picture of `docs/accuracy.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::measurement::{Figures, GROUPS, METRICS, Measurement, STEPS_GROUP};
use super::score::{beside, percent, quantile, spread};
use super::throughput::Row;
use super::{Predictions, read, write};
use crate::error::Error;
use crate::presets::{Coverage, ENGINES};
use crate::report::Scatter;
use crate::units::grouped;

const PAGE: &str = "docs/accuracy.md";
const WORST: usize = 8;

/// Rewrites the page's tables and pictures, and returns the first table.
pub fn rewrite(
    root: &Path,
    points: &[Measurement],
    predictions: &Predictions,
    coverage: &Coverage,
    rows: &[(f64, Row)],
) -> Result<String, Error> {
    let tables = [
        ("errors", errors(points, predictions)),
        ("peers", peers(points, predictions)),
        ("worst", worst(points, &predictions.fitted)),
        ("throughput", throughput(rows)),
        ("coverage", fields(coverage)),
    ];
    fill(&root.join(PAGE), &tables)?;
    let scatter = scatter(points, &predictions.fitted);
    for (name, figure) in [("docs/accuracy.png", scatter.against()), ("docs/accuracy-ratios.png", scatter.ratios())] {
        write(&root.join(name), figure.to_png().map_err(|cause| Error::io("draw", &root.join(name), cause))?)?;
    }
    Ok(tables[0].1.clone())
}

/// Writes tables into a page.
/// Each table replaces what stands between the comment that names it and the next `<!-- end -->`.
pub fn fill(path: &Path, tables: &[(&str, String)]) -> Result<(), Error> {
    let mut page = read(path)?;
    for (name, table) in tables {
        let marker = format!("<!-- {name} -->\n");
        let parts =
            page.split_once(&marker).and_then(|(before, rest)| Some((before, &rest[rest.find("<!-- end -->")?..])));
        let (before, after) =
            parts.ok_or_else(|| Error::io("update", path, format!("it has no place for `{name}`")))?;
        page = format!("{before}{marker}{table}{after}");
    }
    write(path, page)
}

fn table(header: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: String =
        rows.into_iter().map(|cells| format!("| {} |\n", cells.join(" | ").replace("NaN", "–"))).collect();
    format!("| {header} |\n|{}\n{rows}", "---|".repeat(header.split('|').count()))
}

fn errors(points: &[Measurement], predictions: &Predictions) -> String {
    let Predictions { fitted, without_series, without_model, without_gpu } = predictions;
    let ways =
        [("nothing", fitted), ("its series", without_series), ("its model", without_model), ("its GPU", without_gpu)];
    let rows = GROUPS.iter().chain([&STEPS_GROUP]).flat_map(|group| {
        ways.iter().enumerate().map(move |(at, (way, predicted))| {
            let pairs = points.iter().zip(*predicted).filter(|(point, _)| point.group == *group);
            let name = if at == 0 { format!("`{group}`, {} points", pairs.clone().count()) } else { String::new() };
            [name, (*way).to_owned()]
                .into_iter()
                .chain(spread(pairs).map(|[median, p90]| format!("{median:.1} ({p90:.0})")))
                .collect()
        })
    });
    table("Group | Left out of the fit | TTFT | TTFT p99 | Token time | End to end", rows)
}

fn peers(points: &[Measurement], predictions: &Predictions) -> String {
    let peers: BTreeSet<&String> = points.iter().flat_map(|point| point.peers_ms.keys()).collect();
    let sides = [("R1", true), ("others", false)];
    let rows = peers.into_iter().flat_map(|peer| sides.map(|side| (peer, side))).flat_map(|(peer, (models, is_r1))| {
        ["ttft_mean", "ttft_p99", "tpot_mean", "e2e_mean"].into_iter().filter_map(move |figure| {
            let score = |predicted: &[Figures]| {
                beside(
                    peer,
                    figure,
                    points
                        .iter()
                        .zip(predicted)
                        .filter(|(point, _)| (point.word("model", "preset") == "deepseek-r1") == is_r1),
                )
            };
            let ((count, [ours, theirs]), (_, [unseen, _])) =
                (score(&predictions.fitted), score(&predictions.without_model));
            let errors = [theirs, ours, unseen].map(|error| format!("{error:.1}"));
            (count > 0).then(|| {
                [peer.clone(), models.to_owned(), format!("`{figure}`"), count.to_string()]
                    .into_iter()
                    .chain(errors)
                    .collect()
            })
        })
    });
    table("Peer | Models | Figure | Points | Theirs | Ours | Ours, with the model left out", rows)
}

fn worst(points: &[Measurement], predicted: &[Figures]) -> String {
    let mut series = BTreeMap::<&str, Vec<_>>::new();
    points
        .iter()
        .zip(predicted)
        .filter(|(point, _)| !point.has_prefill_pool() && point.step.is_none())
        .for_each(|(point, ours)| series.entry(&point.series).or_default().push(point.ratios(ours)));
    let bias = |ratios: &[[Option<f64>; 4]]| {
        [0, 2].map(|metric| quantile(ratios.iter().filter_map(|ratios| ratios[metric].map(percent)), 0.5))
    };
    let mut biases: Vec<(&str, [f64; 2])> = series.iter().map(|(name, ratios)| (*name, bias(ratios))).collect();
    // An error in TTFT is about three times as large as one in token time.
    let badness = |[ttft, tpot]: [f64; 2]| ttft.abs().max(0.0) / 3.0 + tpot.abs();
    biases.sort_by(|a, b| badness(b.1).total_cmp(&badness(a.1)));
    let row = |&(name, [ttft, tpot]): &(&str, [f64; 2])| {
        vec![format!("`{name}`"), format!("{ttft:+.0}"), format!("{tpot:+.0}")]
    };
    table("Series | TTFT | Token time", biases.iter().take(WORST).map(row))
}

pub fn throughput(rows: &[(f64, Row)]) -> String {
    let row = |(ours, row): &(f64, Row)| {
        let figure =
            |value: f64| if row.per_gpus.is_some() { grouped(value.round() as u64) } else { format!("×{value:.2}") };
        let unit = row.per_gpus.map_or("", |gpus| if gpus > 1.0 { " a node" } else { " a GPU" });
        let (name, error) = (format!("EP{} {}", row.gpus, row.name), format!("{:+.0}", percent(ours / row.measured)));
        vec![format!("`{}`", row.source), name, figure(row.measured) + unit, figure(*ours), error, row.assumed.clone()]
    };
    let median = |is_rate: bool| {
        let chosen = rows.iter().filter(|(_, row)| row.per_gpus.is_some() == is_rate);
        quantile(chosen.map(|(ours, row)| percent(ours / row.measured).abs()), 0.5)
    };
    table("Source | Set-up | Measured, tokens/s | Ours | Error | Assumed", rows.iter().map(row))
        + &format!(
            "\nThe median error is {:.0}% on the rates, and {:.0}% on the ratios.\n",
            median(true),
            median(false)
        )
}

fn fields(coverage: &Coverage) -> String {
    let rows = coverage.fields.iter().map(|field| {
        let [oldest, newest] = field.versions;
        vec![
            format!("{}{}", field.kind.plural(), if field.has_prefill_pool { ", in two pools" } else { "" }),
            format!("`{}`", field.gpu),
            format!(
                "{} {oldest}{}",
                ENGINES[&field.engine].name,
                if oldest == newest { String::new() } else { format!(" to {newest}") }
            ),
            field.measurements.to_string(),
            if field.has_open_loop { "yes" } else { "no" }.to_owned(),
            format!("{:.1}", field.error_pct.ttft_p50),
            format!("{:.1}", field.error_pct.tpot_p50),
        ]
    });
    table("Kind | GPU | Engine | Points | Open loops | TTFT | Token time", rows)
}

fn scatter(points: &[Measurement], predicted: &[Figures]) -> Scatter<'static> {
    let panel = |heading: &'static str, metric: usize| {
        let of_group = |group: &str| {
            let pairs = points.iter().zip(predicted).filter(|(point, _)| point.group == group);
            let spot = |(point, ours): (&Measurement, &Figures)| {
                METRICS[metric].1.iter().find_map(|&name| Some((*point.measured_ms.get(name)?, ours[name])))
            };
            pairs.filter_map(spot).collect()
        };
        (heading, GROUPS.map(of_group).to_vec())
    };
    Scatter { groups: &GROUPS, panels: vec![panel("TTFT", 0), panel("Token time", 2)] }
}
