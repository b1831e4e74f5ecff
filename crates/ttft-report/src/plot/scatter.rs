//! Predictions beside measurements.

use super::axis::{Axis, Unit};
use super::canvas::Spot;
use super::figure::{Body, COLOURS, Figure, Marks, Panel};

pub struct Scatter<'a> {
    pub groups: &'a [&'a str],
    /// Each panel's heading, and for each group its measured and predicted milliseconds.
    pub panels: Vec<(&'a str, Vec<Vec<Spot>>)>,
}

impl Scatter<'_> {
    pub fn against(&self) -> Figure {
        let both = || self.spots().flat_map(|spot| [spot.0, spot.1]);
        let [x, y] = ["measured", "predicted"].map(|title| Axis::fitting(title, Unit::Milliseconds, both()));
        self.figure("Predicted against measured", x, y, |spot| spot)
    }

    /// The figure of predicted over measured. It lays the diagonal of `against` flat, so that small errors show.
    pub fn ratios(&self) -> Figure {
        let x = Axis::fitting("measured", Unit::Milliseconds, self.spots().map(|spot| spot.0));
        let y = Axis::linear(
            "predicted over measured",
            Unit::Times,
            self.spots().map(|spot| spot.1 / spot.0).fold(0.0, f64::max),
        );
        self.figure("Predicted over measured", x, y, |(measured, predicted)| (measured, predicted / measured))
    }

    fn spots(&self) -> impl Iterator<Item = Spot> {
        self.panels.iter().flat_map(|panel| panel.1.iter().flatten().copied())
    }

    fn figure(&self, title: &str, x: Axis, y: Axis, place: fn(Spot) -> Spot) -> Figure {
        let guide = Some([0.0, 1.0].map(|end| place((x.value(end), x.value(end)))));
        let panel = |(heading, groups): &(&str, Vec<Vec<Spot>>)| {
            let series = groups.iter().map(|spots| spots.iter().copied().map(place).collect()).collect();
            Panel { marks: Marks::Cloud, guide, ..Panel::lines(heading, series) }
        };
        Figure {
            name: "accuracy",
            title: title.to_owned(),
            note: "A point is one published benchmark run. On the dashed line, the two agree.".to_owned(),
            legend: self.groups.iter().map(|&group| group.to_owned()).zip(COLOURS).collect(),
            body: Body::Panels { panels: self.panels.iter().map(panel).collect(), x, y: Some(y) },
        }
    }
}
