//! A user's benchmarks beside the simulation, before and after the fit.

use super::axis::{Axis, Unit};
use super::canvas::Spot;
use super::figure::{Body, COLOURS, Figure, Marks, Panel};
use ttft_formats::benchmark::Figures;
use ttft_study::calibrate::{CLOCKS, Row};

type Series = (&'static str, fn(&Row) -> Option<&Figures>);
const SERIES: [Series; 4] = [
    ("measured", |row| Some(&row.benchmark.measured_ms)),
    ("before the fit", |row| Some(&row.before)),
    ("after the fit", |row| Some(&row.after).filter(|_| !row.is_held_out)),
    ("left out of the fit", |row| row.left_out.as_ref()),
];

pub fn agreement(rows: &[Row]) -> Vec<Figure> {
    let times = |heading: &str, series| {
        Panel { marks: Marks::Points, ..Panel::lines(heading, series) }.with_own_axis(Unit::Milliseconds)
    };
    let ends = [-0.5, rows.len() as f64 - 0.5];
    let ratios = |heading: &str, series: Vec<Vec<Spot>>| {
        let over_measured = |spots: &Vec<Spot>| {
            let measured = |run: f64| series[0].iter().find(|spot| spot.0 == run).map_or(f64::NAN, |spot| spot.1);
            spots.iter().map(|&(run, ms)| (run, ms / measured(run))).collect()
        };
        let series = [Vec::new()].into_iter().chain(series[1..].iter().map(over_measured)).collect();
        let panel =
            Panel { marks: Marks::Points, guide: Some(ends.map(|end| (end, 1.0))), ..Panel::lines(heading, series) };
        let shown = panel.series.iter().flatten().map(|spot| spot.1).chain([1.0]);
        Panel { y: Some(Axis::fitting("", Unit::Times, shown)), ..panel }
    };
    let mut errors =
        figure(rows, "calibration_errors", ["Simulated over measured", "On the dashed line, the two agree."], &ratios);
    errors.legend[0].0.clear();
    vec![
        figure(rows, "calibration", ["Measured and simulated, run by run", "Each panel has its own scale."], &times),
        errors,
    ]
}

fn figure(
    rows: &[Row],
    name: &'static str,
    [title, note]: [&str; 2],
    panel: &dyn Fn(&str, Vec<Vec<Spot>>) -> Panel,
) -> Figure {
    let spots = |names, (_, figures): Series| {
        let spot = |(at, row): (usize, &Row)| Some((at as f64, figures(row)?[row.benchmark.first_of(names)?.0]));
        rows.iter().enumerate().filter_map(spot).collect::<Vec<Spot>>()
    };
    let clocks = CLOCKS.into_iter().filter(|(_, names)| !spots(names, SERIES[0]).is_empty());
    let label =
        |(label, figures): Series| if rows.iter().any(|row| figures(row).is_some()) { label } else { "" }.to_owned();
    Figure {
        name,
        title: title.to_owned(),
        note: note.to_owned(),
        legend: SERIES.map(label).into_iter().zip([COLOURS[6], COLOURS[1], COLOURS[5], COLOURS[3]]).collect(),
        body: Body::Panels {
            x: Axis {
                is_words: false,
                ..Axis::words("run, as the table numbers them", (1..=rows.len()).map(|run| run.to_string()).collect())
            },
            y: None,
            panels: clocks
                .map(|(clock, names)| panel(clock, SERIES.map(|series| spots(names, series)).to_vec()))
                .collect(),
        },
    }
}
