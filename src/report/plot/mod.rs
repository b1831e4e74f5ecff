//! The plots of a run: which there are, and what each shows.

mod axis;
mod canvas;
mod figure;
mod scatter;

use axis::{Axis, Unit};
use canvas::{Colour, Spot};
pub use figure::Figure;
use figure::{Bar, Body, COLOURS, Histogram, Marks, Panel};
pub use scatter::Scatter;

use super::labels::{Grid, describe, position, short_key, spread, tail};
use super::tables::{bucket_name, patience, still_waiting};
use crate::metrics::{Bucket, Clock, MeanParts, Part, Summary};
use crate::scenario::plain;
use crate::study::Point;
use crate::units::{percent, readable_ms};

/// More lines than this cannot be told apart.
const MOST_SERIES: usize = 8;
const MOST_BAR_GROUPS: usize = 12;
const HISTOGRAM_BINS: usize = 60;

type Figures<'a> = [(&'a str, fn(&Summary) -> f64)];

/// In the order that the page shows them.
pub fn figures(points: &[Point]) -> Vec<Figure> {
    let grid = Grid::new(points);
    let mut figures = Vec::new();
    if points.iter().any(|point| point.summary.tokens.reasoning > 0) {
        let clocks: &Figures = &[
            ("ttft p50", |s| s.ttft_all_ms.p50),
            ("ttfat p50", |s| s.ttfat_all_ms.p50),
            ("ttft p95", |s| s.ttft_all_ms.p95),
            ("ttfat p95", |s| s.ttfat_all_ms.p95),
        ];
        let title = "The first readable token (ttft) beside the answer's first (ttfat)";
        figures.push(over_sweep(&grid, "ttft_vs_ttfat", title, ("time from sending", Unit::Milliseconds), clocks));
    }
    if let Some(limit) = patience(points) {
        let title = format!("Users who still see nothing after {}", readable_ms(limit));
        figures.push(over_sweep(
            &grid,
            "still_waiting",
            &title,
            ("share of requests", Unit::Share),
            &[("", still_waiting)],
        ));
    }
    let percentiles: &Figures =
        &[("p50", |s| s.ttft_all_ms.p50), ("p95", |s| s.ttft_all_ms.p95), ("p99", |s| s.ttft_all_ms.p99)];
    let ratios: &Figures =
        &[("p95 / p50", |s| ratio(s, s.tail_ratio.p95_p50)), ("p99 / p50", |s| ratio(s, s.tail_ratio.p99_p50))];
    figures.extend([
        with_objectives(
            over_sweep(&grid, "ttft_percentiles", "Time to first token", ("TTFT", Unit::Milliseconds), percentiles),
            points,
        ),
        over_sweep(
            &grid,
            "tail_ratios",
            "How much longer the tail waits than the median",
            ("ratio of TTFTs", Unit::Times),
            ratios,
        ),
    ]);
    let sample = Sample::new(&grid, MOST_SERIES, points.len());
    figures.push(parts(&Sample::new(&grid, MOST_BAR_GROUPS, points.len())));
    figures.extend([cdf(&sample), histogram(&sample), by_prompt(&sample)]);
    figures
}

/// A tail ratio is "never", too, where not even the median request is served.
fn ratio(summary: &Summary, ratio: f64) -> f64 {
    if summary.ttft_all_ms.p50.is_infinite() { f64::INFINITY } else { ratio }
}

/// The points that a plot has room for.
struct Sample<'a> {
    points: Vec<&'a Point>,
    colours: Vec<Colour>,
    of: usize,
}

impl<'a> Sample<'a> {
    /// A point has the colour that its line has in the other plots, unless there is only one line.
    fn new(grid: &Grid<'a>, most: usize, of: usize) -> Self {
        let (lines, points): (Vec<usize>, _) = grid.sample(most).into_iter().unzip();
        let colours =
            lines.iter().enumerate().map(|(at, &line)| COLOURS[if grid.lines.len() == 1 { at } else { line }]);
        Self { points, colours: colours.collect(), of }
    }

    fn note(&self, text: &str) -> String {
        format!("{text} {}", shown(self.points.len(), self.of, "points"))
    }

    fn legend(&self) -> Vec<(String, Colour)> {
        self.points.iter().map(|point| label(point)).zip(self.colours.iter().copied()).collect()
    }

    fn ttft_axis(&self) -> Axis {
        let times = self.points.iter().flat_map(|point| &point.summary.ttft_curve).map(|&ms| f64::from(ms));
        Axis::fitting("TTFT", Unit::Milliseconds, times)
    }
}

fn label(point: &Point) -> String {
    tail(&describe(&point.params), 56)
}

fn shown(some: usize, all: usize, things: &str) -> String {
    if some < all { format!("Shown are {some} of the {all} {things}.") } else { String::new() }
}

/// A panel for each of the `figures`, against the swept key.
fn over_sweep(
    grid: &Grid,
    name: &'static str,
    title: &str,
    (quantity, unit): (&str, Unit),
    figures: &Figures,
) -> Figure {
    let positions: Option<Vec<f64>> = grid.values.iter().map(position).collect();
    let positions = positions.filter(|positions| positions.len() > 1 && grid.key != "case");
    let key = if grid.key == "workload.rate" { "rate (requests/s)" } else { short_key(&grid.key) };
    let x = match &positions {
        Some(positions) => Axis::swept(
            key,
            if grid.values.iter().any(|value| value.is_str()) { Unit::Milliseconds } else { Unit::Plain },
            positions,
        ),
        None if grid.values.is_empty() => Axis::words("", vec![String::new()]),
        None => Axis::words(key, grid.values.iter().map(|value| tail(&plain(value), 24)).collect()),
    };
    let lines = spread(&grid.lines, MOST_SERIES);
    let panel = |&(heading, figure): &(&str, fn(&Summary) -> f64)| {
        let spot = |&(place, point): &(usize, &Point)| {
            (positions.as_ref().map_or(place as f64, |all| all[place]), figure(&point.summary))
        };
        let series = lines.iter().map(|line| {
            let mut spots: Vec<Spot> = line.points.iter().map(spot).collect();
            spots.sort_by(|a, b| a.0.total_cmp(&b.0));
            spots
        });
        Panel {
            heading: heading.to_owned(),
            series: series.collect(),
            marks: if positions.is_some() { Marks::Lines } else { Marks::Points },
            guide: None,
        }
    };
    let panels: Vec<Panel> = figures.iter().map(panel).collect();
    Figure {
        name,
        title: title.to_owned(),
        note: format!(
            "A request that never gets there counts as infinitely late. {}",
            shown(lines.len(), grid.lines.len(), "lines")
        ),
        legend: lines.iter().map(|line| tail(&line.label, 56)).zip(COLOURS).collect(),
        body: Body::Panels { x, y: y_axis(quantity, unit, &panels), panels },
    }
}

/// Draws each objective on `ttft` that all points share in the panel of its percentile.
fn with_objectives(mut figure: Figure, points: &[Point]) -> Figure {
    let Body::Panels { x, y, panels } = &mut figure.body else { return figure };
    for panel in panels {
        let limit = |point: &Point| {
            let mut verdicts = point.summary.slo.iter().filter(|verdict| verdict.clock == Clock::Ttft);
            verdicts.find(|verdict| format!("p{}", verdict.percentile) == panel.heading).map(|verdict| verdict.limit_ms)
        };
        let shared = limit(&points[0]).filter(|&first| points.iter().all(|point| limit(point) == Some(first)));
        if let Some(limit) = shared.filter(|limit| (y.value(0.0)..=y.value(1.0)).contains(limit)) {
            panel.guide = Some([(x.value(0.0), limit), (x.value(1.0), limit)]);
            figure.note += " The dashed line is the objective.";
        }
    }
    figure
}

fn y_axis(title: &str, unit: Unit, panels: &[Panel]) -> Axis {
    let values = panels.iter().flat_map(|panel| panel.series.iter().flatten()).map(|spot| spot.1);
    if unit == Unit::Share {
        Axis::linear(title, unit, values.fold(0.0, f64::max))
    } else {
        Axis::fitting(title, unit, values)
    }
}

fn cdf(sample: &Sample) -> Figure {
    let curve = |point: &&Point| {
        let times = &point.summary.ttft_curve;
        let share = |requests: usize| requests as f64 / times.len() as f64;
        let served = times.iter().take_while(|ms| ms.is_finite()).map(|&ms| f64::from(ms)).enumerate();
        // A staircase while its steps can be seen, and a thinner line of their corners otherwise.
        match times.len() {
            ..100 => served.flat_map(|(at, ms)| [(ms, share(at)), (ms, share(at + 1))]).collect(),
            _ => spread(&served.map(|(at, ms)| (ms, share(at + 1))).collect::<Vec<_>>(), 250),
        }
    };
    let panel = Panel {
        heading: String::new(),
        series: sample.points.iter().map(curve).collect(),
        marks: Marks::Lines,
        guide: None,
    };
    Figure {
        name: "ttft_cdf",
        title: "Share of requests that have their first token by a given time".to_owned(),
        note: sample.note("A curve that ends below 100% ends at the share that was served."),
        legend: sample.legend(),
        body: Body::Panels {
            x: sample.ttft_axis(),
            y: Axis::linear("share of requests", Unit::Share, 1.0),
            panels: vec![panel],
        },
    }
}

fn histogram(sample: &Sample) -> Figure {
    let x = sample.ttft_axis();
    let row = |(point, &colour): (&&Point, &Colour)| {
        let times = &point.summary.ttft_curve;
        let mut shares = vec![0.0; HISTOGRAM_BINS];
        for &ms in times.iter().filter(|ms| ms.is_finite()) {
            shares[((x.place(ms.into()) * HISTOGRAM_BINS as f64) as usize).min(HISTOGRAM_BINS - 1)] +=
                1.0 / times.len() as f64;
        }
        let never = times.iter().filter(|ms| ms.is_infinite()).count() as f64 / times.len() as f64;
        let never = if never > 0.0 { format!(" ({} never see a token)", percent(never)) } else { String::new() };
        Histogram { label: label(point) + &never, colour, shares }
    };
    Figure {
        name: "ttft_histogram",
        title: "Distribution of the time to first token".to_owned(),
        note: sample.note("Each row has its own vertical scale."),
        legend: Vec::new(),
        body: Body::Histograms { rows: sample.points.iter().zip(&sample.colours).map(row).collect(), x },
    }
}

fn parts(sample: &Sample) -> Figure {
    let both = |point: &Point| [point.summary.ttft_median_parts_ms, point.summary.ttft_tail_parts_ms];
    let is_present = |&(part, _): &(Part, Colour)| {
        sample.points.iter().flat_map(|point| both(point)).any(|parts| parts.ms(part) > 0.0)
    };
    // A part keeps its colour from run to run.
    let colours = [7, 9, 1, 3, 0, 2, 4, 5, 8, 6, 10, 11].map(|at| COLOURS[at]);
    let present: Vec<(Part, Colour)> = Part::ALL.into_iter().zip(colours).filter(is_present).collect();
    let bar = |group, label, parts: MeanParts| Bar {
        group,
        label,
        milliseconds: present.iter().map(|(part, _)| parts.ms(*part)).collect(),
    };
    let bars = sample.points.iter().flat_map(|point| {
        let [median, tail] = both(point);
        [bar(Some(label(point)), "median", median), bar(None, "tail", tail)]
    });
    Figure {
        name: "ttft_parts",
        title: "What the wait for the first token is made of".to_owned(),
        note: sample.note("Each bar is a whole wait, whose length stands at its right: the mean from p45 to p55 (median), and from p92.5 to p97.5 (tail)."),
        legend: present.iter().map(|(part, colour)| (part.name().to_owned(), *colour)).collect(),
        body: Body::Bars(bars.collect()),
    }
}

fn by_prompt(sample: &Sample) -> Figure {
    let mut buckets: Vec<&Bucket> = sample.points.iter().flat_map(|point| &point.summary.ttft_by_prompt).collect();
    buckets.sort_by_key(|bucket| bucket.min_tokens);
    buckets.dedup_by_key(|bucket| bucket.min_tokens);
    let panel = |heading: &str, figure: fn(&Bucket) -> f64| {
        let spot = |bucket: &Bucket| {
            (buckets.partition_point(|other| other.min_tokens < bucket.min_tokens) as f64, figure(bucket))
        };
        let series = sample.points.iter().map(|point| point.summary.ttft_by_prompt.iter().map(spot).collect());
        Panel { heading: heading.to_owned(), series: series.collect(), marks: Marks::Lines, guide: None }
    };
    let panels = vec![panel("p50", |bucket| bucket.ttft_all_ms.p50), panel("p95", |bucket| bucket.ttft_all_ms.p95)];
    Figure {
        name: "ttft_by_prompt",
        title: "Time to first token by prompt size".to_owned(),
        note: sample.note("A bucket with few requests has an unsteady p95; the report gives the counts."),
        legend: sample.legend(),
        body: Body::Panels {
            x: Axis::words("prompt tokens", buckets.iter().map(|bucket| bucket_name(bucket)).collect()),
            y: y_axis("TTFT", Unit::Milliseconds, &panels),
            panels,
        },
    }
}
