//! What `ttft compare` says.

use serde_json::json;

use super::{Block, Document, listed, small_print};
use crate::metrics::{Code, Warning};
use crate::report::labels::describe;
use crate::report::plot;
use crate::report::tables::{Table, met, or_dash, time};
use crate::study::compare::{Difference, Finding, LOST, Pair};
use crate::study::{Point, Trial};
use crate::units::{dollars, percent, short};

/// The document for a comparison. `names` are the names of A and B.
pub fn compare(pairs: &[Pair], names: &[String; 2]) -> Document {
    let same =
        if pairs.iter().all(|pair| pair.other_traffic.is_empty()) { "Both ran on the same requests. " } else { "" };
    let mut blocks = vec![Block::Text(vec![format!(
        "{same}An interval is 95%, for the sampling error of the paired difference. The model's error is not in it, \
         and cancels only as far as A and B have the same model, GPU and engine."
    )])];
    for pair in pairs {
        let heading = (!pair.params.is_empty()).then(|| format!("At {}:", describe(&pair.params)));
        blocks.extend([Block::Text(heading.into_iter().collect()), Block::Table(table(pair))]);
    }
    let labelled = |side: usize, pair: &Pair, trial: &Trial| {
        let label = format!("{}: {}", ["A", "B"][side], names[side]);
        let mut params = toml::Table::from_iter([("case".to_owned(), label.into())]);
        let rename = |(key, value): (&String, &toml::Value)| (key.replace("case", "at"), value.clone());
        params.extend(pair.params.iter().map(rename));
        Point { params, ..trial.point.clone() }
    };
    let points: Vec<Point> =
        pairs.iter().flat_map(|pair| [labelled(0, pair, &pair.a), labelled(1, pair, &pair.b)]).collect();
    let warnings = warnings(pairs);
    blocks.extend(small_print(&points, &warnings));
    let of_pair = |pair: &Pair| json!({ "params": pair.params, "differences": pair.differences, "a": pair.a.point.json(), "b": pair.b.point.json() });
    let json = json!({ "format": 1, "a": names[0], "b": names[1], "pairs": pairs.iter().map(of_pair).collect::<Vec<_>>(), "warnings": warnings });
    let title = format!("A is {}. B is {}.", names[0], names[1]);
    Document { name: "compare", title, blocks, figures: plot::overlay(&points), json, files: Vec::new() }
}

fn table(pair: &Pair) -> Table {
    let row = |difference: &Difference| {
        let show = |value: f64| if difference.figure == LOST.0 { or_dash(value, percent) } else { time(value) };
        let signed = |value: f64| match value {
            _ if !value.is_finite() => "-".to_owned(),
            0.0 => "0".to_owned(),
            _ => format!("{}{}", if value < 0.0 { "-" } else { "+" }, show(value.abs()).replace('%', " points")),
        };
        let ends = [difference.interval.low, difference.interval.high];
        let interval =
            if ends.iter().all(|end| end.is_finite()) { ends.map(signed).join(" to ") } else { "-".to_owned() };
        let verdict = match difference.verdict {
            Finding::Lower => "B is lower",
            Finding::Higher => "B is higher",
            Finding::Unclear if difference.difference.is_nan() => "",
            Finding::Unclear => "no clear difference",
        };
        vec![
            difference.figure.trim_end_matches("_ms").trim_end_matches("_share").replace('_', " "),
            show(difference.a),
            show(difference.b),
            signed(difference.difference),
            interval,
            verdict.to_owned(),
        ]
    };
    let is_telling = |difference: &&Difference| difference.figure != LOST.0 || difference.a + difference.b > 0.0;
    let sides = |name: &str, figure: &dyn Fn(&Trial) -> String| {
        let [a, b] = [&pair.a, &pair.b].map(figure);
        (a != "-" || b != "-").then(|| vec![name.to_owned(), a, b, String::new(), String::new(), String::new()])
    };
    let facts = [
        sides("mean GPUs", &|trial| {
            if trial.has_hardware() { short(trial.summary().mean_gpus()) } else { "-".to_owned() }
        }),
        sides("objectives", &|trial| trial.summary().slo_met.map_or("-", met).to_owned()),
        sides("worst window", &|trial| {
            let windowed = trial.summary().slo.iter().find(|verdict| verdict.window_s.is_some());
            windowed.map_or("-".to_owned(), |verdict| time(verdict.value_ms))
        }),
        sides("utilization", &|trial| or_dash(trial.summary().utilization, percent)),
        sides("a million tokens", &|trial| or_dash(trial.summary().cost.usd_per_million_tokens, dollars)),
    ];
    Table {
        header: ["", "A", "B", "B less A", "interval", ""].map(String::from).to_vec(),
        labels: 1,
        rows: pair.differences.iter().filter(is_telling).map(row).chain(facts.into_iter().flatten()).collect(),
    }
}

fn warnings(pairs: &[Pair]) -> Vec<Warning> {
    let aligned = pairs.iter().find(|pair| !pair.aligned.is_empty()).map(|pair| {
        let keys = listed(pair.aligned.iter().map(|key| (*key).to_owned()).collect());
        Warning::new(Code::SetAside, format!("B took A's {keys}, so that both have the same requests."))
    });
    let other = pairs.iter().find(|pair| !pair.other_traffic.is_empty()).map(|pair| {
        let message =
            format!("A and B differ in {}, so their requests are not the same.", listed(pair.other_traffic.clone()));
        Warning::new(Code::OtherTraffic, message)
    });
    aligned.into_iter().chain(other).collect()
}
