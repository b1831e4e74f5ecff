//! A figure's layout: title, panels or bars, and a legend that stands clear of the data.

use std::error::Error;

use plotters::style::RGBColor;

use super::axis::{Axis, Unit};
use super::canvas::{Align, Canvas, Colour, FAINT_INK, Font, INK, RULE, Spot};
use crate::report::labels::tail;

const WIDTH: f64 = 960.0;
const MARGIN: f64 = 20.0;
const PANEL_HEIGHT: f64 = 300.0;
const SHADE: Colour = RGBColor(250, 235, 225);
const TITLE: Font = Font { size: 17.0, colour: INK, bold: true };
const HEADING: Font = Font { size: 13.0, colour: INK, bold: true };
const TEXT: Font = Font { size: 12.5, colour: INK, bold: false };
const SMALL: Font = Font { size: 11.5, colour: FAINT_INK, bold: false };

/// Okabe and Ito's colours for colour-blind readers, and then some of Paul Tol's.
pub const COLOURS: [Colour; 12] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(40, 40, 40),
    RGBColor(153, 153, 153),
    RGBColor(51, 34, 136),
    RGBColor(221, 204, 119),
    RGBColor(136, 34, 85),
    RGBColor(153, 153, 51),
];

pub struct Figure {
    /// Of its files.
    pub name: &'static str,
    pub title: String,
    /// How to read it.
    pub note: String,
    /// A series is known by its place here.
    pub legend: Vec<(String, Colour)>,
    pub body: Body,
}

pub enum Body {
    /// Side by side, over the same `x`. Without `y`, each has its own.
    Panels {
        x: Axis,
        y: Option<Axis>,
        panels: Vec<Panel>,
    },
    /// Histograms one above the other, with a bar's height for each equal stretch of the axis.
    Histograms {
        x: Axis,
        rows: Vec<Histogram>,
    },
    Bars(Vec<Bar>),
}

pub struct Panel {
    pub heading: String,
    /// Each series' points. An infinite one is drawn at "never", above the axis.
    pub series: Vec<Vec<Spot>>,
    pub marks: Marks,
    /// The ends of a dashed line to read the points against.
    pub guide: Option<[Spot; 2]>,
    /// The ends of a shaded stretch of the horizontal axis.
    pub band: Option<[f64; 2]>,
    pub y: Option<Axis>,
}

impl Panel {
    pub fn lines(heading: &str, series: Vec<Vec<Spot>>) -> Self {
        Self { heading: heading.to_owned(), series, marks: Marks::Lines, guide: None, band: None, y: None }
    }

    /// The heading names the quantity.
    pub fn with_own_axis(self, unit: Unit) -> Self {
        Self { y: Some(super::y_axis("", unit, std::slice::from_ref(&self))), ..self }
    }

    fn has_never(&self) -> bool {
        self.series.iter().flatten().any(|spot| spot.1 == f64::INFINITY)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Marks {
    Lines,
    /// Not joined: between two words there is nothing.
    Points,
    /// Small, as they are many.
    Cloud,
}

pub struct Histogram {
    pub label: String,
    pub colour: Colour,
    pub shares: Vec<f64>,
}

/// A bar of the full width, divided among the legend's entries.
pub struct Bar {
    /// Only the first bar of a group has one.
    pub group: Option<String>,
    pub label: &'static str,
    pub milliseconds: Vec<f64>,
}

/// A rectangle of the canvas.
#[derive(Clone, Copy)]
struct Frame {
    left: f64,
    right: f64,
    top: f64,
    bottom: f64,
}

impl Frame {
    fn x(self, place: f64) -> f64 {
        self.left + place * (self.right - self.left)
    }

    fn y(self, place: f64) -> f64 {
        self.bottom - place * (self.bottom - self.top)
    }
}

impl Figure {
    pub fn to_svg(&self) -> Result<String, Box<dyn Error>> {
        self.lay_out().to_svg()
    }

    pub fn to_png(&self) -> Result<Vec<u8>, Box<dyn Error>> {
        self.lay_out().to_png()
    }

    /// Each part is drawn below the canvas's height so far, and adds its own.
    fn lay_out(&self) -> Canvas {
        let mut canvas = Canvas::new(WIDTH);
        canvas.text(&tail(&self.title, 90), (MARGIN, 26.0), Align::Left, TITLE);
        canvas.height = 50.0;
        for line in textwrap::wrap(&self.note, 145) {
            canvas.text(&line, (MARGIN, canvas.height), Align::Left, SMALL);
            canvas.height += 16.0;
        }
        match &self.body {
            Body::Panels { x, y, panels } => self.draw_panels(&mut canvas, x, y.as_ref(), panels),
            Body::Histograms { x, rows } => draw_histograms(&mut canvas, x, rows),
            Body::Bars(bars) => self.draw_bars(&mut canvas, bars),
        }
        self.draw_legend(&mut canvas);
        canvas.height = (canvas.height + 8.0).ceil();
        canvas
    }

    fn draw_panels(&self, canvas: &mut Canvas, x: &Axis, shared: Option<&Axis>, panels: &[Panel]) {
        let axes: Vec<&Axis> = panels.iter().filter_map(|panel| shared.or(panel.y.as_ref())).collect();
        let has_never = panels.iter().any(Panel::has_never);
        let heading = canvas.height + 10.0;
        let never = heading + if panels.len() > 1 || shared.is_none() { 22.0 } else { 0.0 };
        let top = never + if has_never { 24.0 } else { 0.0 };
        let widest =
            axes.iter().flat_map(|y| &y.ticks).map(|tick| SMALL.width(&tick.1)).fold(SMALL.width("never"), f64::max);
        let (left, gap) =
            if shared.is_some() { (MARGIN + 28.0 + widest, 26.0) } else { (MARGIN + 7.0 + widest, 26.0 + widest) };
        let pitch = (WIDTH - MARGIN - left + gap) / panels.len() as f64;
        shared.iter().for_each(|y| canvas.sideways_text(&y.title, (MARGIN + 5.0, top + PANEL_HEIGHT / 2.0), TEXT));

        let mut labels = 0.0;
        for (at, (panel, y)) in panels.iter().zip(axes).enumerate() {
            let left = left + pitch * at as f64;
            let frame = Frame { left, right: left + pitch - gap, top, bottom: top + PANEL_HEIGHT };
            let scale = if shared.is_none() && y.is_log { " (log)" } else { "" };
            canvas.text(&format!("{}{scale}", panel.heading), (frame.x(0.5), heading), Align::Centre, HEADING);
            if let Some([from, to]) = panel.band {
                canvas.rectangle((frame.x(x.place(from)), frame.top), (frame.x(x.place(to)), frame.bottom), SHADE);
            }
            let levels = y.ticks.iter().map(|(tick, label)| (frame.y(y.place(*tick)), label.as_str()));
            let shows_never = if shared.is_some() { has_never } else { panel.has_never() };
            for (level, label) in levels.chain(shows_never.then_some((never, "never"))) {
                canvas.line(vec![(frame.left, level), (frame.right, level)], RULE, 1.0);
                if at == 0 || shared.is_none() {
                    canvas.text(label, (left - 7.0, level), Align::Right, SMALL);
                }
            }
            labels = draw_x_axis(canvas, x, frame);
            if let Some(ends) = panel.guide {
                draw_dashes(canvas, ends.map(|(across, up)| (frame.x(x.place(across)), frame.y(y.place(up)))));
            }
            let size = if panel.marks == Marks::Cloud { 0.55 } else { 1.0 };
            for (index, series) in panel.series.iter().enumerate() {
                let spot = |&(across, up): &Spot| {
                    (frame.x(x.place(across)), if up.is_finite() { frame.y(y.place(up)) } else { never })
                };
                let colour = self.legend[index].1;
                for stretch in series
                    .split(|spot| !spot.1.is_finite())
                    .filter(|stretch| panel.marks == Marks::Lines && stretch.len() > 1)
                {
                    canvas.line(stretch.iter().map(spot).collect(), colour, 2.0);
                }
                // A curve of many points gets a few markers, at other places than its neighbours'.
                let every = if panel.marks == Marks::Lines && series.len() > 24 { series.len().div_ceil(8) } else { 1 };
                let marked =
                    series.iter().enumerate().filter(|(at, _)| at % every == index * every / panel.series.len());
                marked
                    .filter(|(_, point)| !point.1.is_nan())
                    .for_each(|(_, point)| draw_marker(canvas, spot(point), index, colour, size));
            }
        }
        canvas.text(&x.title, (left.midpoint(WIDTH - MARGIN), top + PANEL_HEIGHT + labels + 14.0), Align::Centre, TEXT);
        canvas.height = top + PANEL_HEIGHT + labels + 30.0;
    }

    fn draw_bars(&self, canvas: &mut Canvas, bars: &[Bar]) {
        const THICKNESS: f64 = 18.0;
        let label_width =
            bars.iter().filter_map(|bar| bar.group.as_deref()).map(|group| TEXT.width(group)).fold(0.0, f64::max);
        let (left, right) = (MARGIN + label_width + 62.0, WIDTH - MARGIN - 62.0);
        for bar in bars {
            if let Some(group) = &bar.group {
                canvas.height += 10.0;
                canvas.text(group, (MARGIN, canvas.height + THICKNESS), Align::Left, TEXT);
            }
            let (top, middle) = (canvas.height, canvas.height + THICKNESS / 2.0);
            let total: f64 = bar.milliseconds.iter().sum();
            canvas.text(bar.label, (left - 7.0, middle), Align::Right, SMALL);
            canvas.text(
                &Unit::Milliseconds.label(if total.is_nan() { f64::INFINITY } else { total }),
                (right + 7.0, middle),
                Align::Left,
                TEXT,
            );
            let mut from = left;
            for (&ms, (name, colour)) in bar.milliseconds.iter().zip(&self.legend).filter(|(ms, _)| **ms > 0.0) {
                let width = (right - left) * ms / total;
                canvas.rectangle((from, top), (from + width, top + THICKNESS), *colour);
                let is_dark = 3 * u32::from(colour.0) + 6 * u32::from(colour.1) + u32::from(colour.2) < 1350;
                let font = Font { colour: if is_dark { plotters::style::WHITE } else { INK }, size: 10.5, ..SMALL };
                let texts = [format!("{name} {}", Unit::Milliseconds.label(ms)), name.clone()];
                if let Some(text) = texts.iter().find(|text| font.width(text) + 8.0 < width) {
                    canvas.text(text, (from + width / 2.0, middle), Align::Centre, font);
                }
                from += width;
            }
            canvas.height += THICKNESS + 2.0;
        }
        canvas.height += 12.0;
    }

    fn draw_legend(&self, canvas: &mut Canvas) {
        let mut left = f64::INFINITY;
        for (index, (label, colour)) in self.legend.iter().enumerate().filter(|(_, entry)| !entry.0.is_empty()) {
            let width = 34.0 + TEXT.width(label) + 20.0;
            if left + width > WIDTH {
                (left, canvas.height) = (MARGIN, canvas.height + 21.0);
            }
            let middle = canvas.height - 10.0;
            if let Body::Bars(_) = self.body {
                canvas.rectangle((left + 12.0, middle - 7.0), (left + 26.0, middle + 7.0), *colour);
            } else {
                canvas.line(vec![(left, middle), (left + 26.0, middle)], *colour, 2.0);
                draw_marker(canvas, (left + 13.0, middle), index, *colour, 1.0);
            }
            canvas.text(label, (left + 32.0, middle), Align::Left, TEXT);
            left += width;
        }
    }
}

fn draw_histograms(canvas: &mut Canvas, x: &Axis, rows: &[Histogram]) {
    let height = (PANEL_HEIGHT / rows.len() as f64).max(66.0);
    let whole = Frame {
        left: MARGIN + 62.0,
        right: WIDTH - MARGIN - 10.0,
        top: canvas.height,
        bottom: canvas.height + height * rows.len() as f64,
    };
    draw_x_axis(canvas, x, whole);
    for (at, row) in rows.iter().enumerate() {
        let top = whole.top + height * at as f64;
        let frame = Frame { top: top + 24.0, bottom: top + height, ..whole };
        let y = Axis::linear("", Unit::Share, row.shares.iter().copied().fold(0.0, f64::max));
        canvas.text(&row.label, (frame.left, top + 14.0), Align::Left, TEXT);
        canvas.text(&Unit::Share.label(y.value(1.0)), (frame.left - 7.0, frame.top + 4.0), Align::Right, SMALL);
        canvas.text("0", (frame.left - 7.0, frame.bottom - 4.0), Align::Right, SMALL);
        let edge = |bin: usize| frame.x(bin as f64 / row.shares.len() as f64);
        for (bin, &share) in row.shares.iter().enumerate().filter(|(_, share)| **share > 0.0) {
            canvas.rectangle(
                (edge(bin) + 0.7, frame.y(y.place(share))),
                (edge(bin + 1) - 0.7, frame.bottom),
                row.colour,
            );
        }
        canvas.line(
            vec![(frame.left, frame.top), (frame.left, frame.bottom), (frame.right, frame.bottom)],
            FAINT_INK,
            0.7,
        );
    }
    canvas.sideways_text("share of requests", (MARGIN + 5.0, whole.y(0.5)), TEXT);
    canvas.text(&x.title, (whole.x(0.5), whole.bottom + 36.0), Align::Centre, TEXT);
    canvas.height = whole.bottom + 48.0;
}

/// Returns the height of the labels. Words that would touch are turned upright, and a label that
/// would still touch the one before is left out.
fn draw_x_axis(canvas: &mut Canvas, axis: &Axis, frame: Frame) -> f64 {
    let widest = axis.ticks.iter().map(|tick| SMALL.width(&tick.1)).fold(0.0, f64::max);
    let is_turned = axis.is_words && (widest + 8.0) * axis.ticks.len() as f64 > frame.right - frame.left;
    let mut free_from = frame.left - 30.0;
    for (tick, label) in &axis.ticks {
        let (across, length) = (frame.x(axis.place(*tick)), SMALL.width(label));
        let half = if is_turned { 4.0 } else { length / 2.0 };
        if across - half >= free_from && across + half <= canvas.width {
            canvas.line(vec![(across, frame.top), (across, frame.bottom + 3.0)], RULE, 1.0);
            if is_turned {
                canvas.sideways_text(label, (across, frame.bottom + 8.0 + length / 2.0), SMALL);
            } else {
                canvas.text(label, (across, frame.bottom + 14.0), Align::Centre, SMALL);
            }
            free_from = across + half + 7.9;
        }
    }
    canvas.line(vec![(frame.left, frame.bottom), (frame.right, frame.bottom)], FAINT_INK, 1.0);
    if is_turned { widest + 12.0 } else { 22.0 }
}

fn draw_dashes(canvas: &mut Canvas, [from, to]: [Spot; 2]) {
    const DASHES: u32 = 30;
    let along = |dashes: f64| {
        (from.0 + (to.0 - from.0) * dashes / f64::from(DASHES), from.1 + (to.1 - from.1) * dashes / f64::from(DASHES))
    };
    (0..DASHES).map(f64::from).for_each(|dash| canvas.line(vec![along(dash), along(dash + 0.6)], FAINT_INK, 1.0));
}

/// Series differ in shape as well as colour, and an early one is larger, so that it shows under
/// a later one at the same spot.
fn draw_marker(canvas: &mut Canvas, (x, y): Spot, series: usize, colour: Colour, size: f64) {
    let radius = size * [5.6, 4.4, 4.4, 4.4][series % 4];
    let (corners, first) = match series % 4 {
        0 => return canvas.disc((x, y), radius, colour),
        1 => (4, 45.0),
        2 => (3, 90.0),
        _ => (4, 0.0),
    };
    let angles = (0..corners).map(|corner| (first + 360.0 * f64::from(corner) / f64::from(corners)).to_radians());
    canvas.polygon(angles.map(|angle| (x + radius * angle.cos(), y - radius * angle.sin())).collect(), colour);
}
