//! A rate that varies in the course of a run.
//!
//! Arrivals are drawn at the nominal rate, and the curve then maps their times to the run's clock.
//! So the same requests come in the same order under any curve.

use std::sync::Arc;

/// A factor on the rate. The factor is linear between the knots, and constant after the last knot.
#[derive(Clone, Debug)]
pub struct Curve(Arc<[Knot]>);

/// One point of a curve. Times are in seconds.
#[derive(Clone, Copy, Debug)]
struct Knot {
    time: f64,
    factor: f64,
    /// How long the nominal rate takes to send as many requests as the curve has sent by `time`.
    nominal: f64,
}

impl Curve {
    /// Makes a curve from pairs of time and factor, in order, from 0 to the run's end.
    /// Two points with the same time make a jump.
    pub fn new(points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let knots = points.into_iter().scan(Knot { time: 0.0, factor: 0.0, nominal: 0.0 }, |last, (time, factor)| {
            *last = Knot { time, factor, nominal: last.nominal + (time - last.time) * factor.midpoint(last.factor) };
            Some(*last)
        });
        Self(knots.collect())
    }

    pub fn mean(&self) -> f64 {
        self.0.last().map_or(0.0, |last| last.nominal / last.time)
    }

    pub fn peak(&self) -> f64 {
        self.0.iter().map(|knot| knot.factor).fold(0.0, f64::max)
    }

    /// The highest mean factor over any stretch that sends as many requests as the nominal rate does in `seconds`.
    pub fn highest_over(&self, seconds: f64) -> f64 {
        const PLACES: u32 = 200;
        let spare = self.0.last().map_or(0.0, |last| last.nominal) - seconds;
        let starts = (0..=PLACES).filter(|_| spare > 0.0).map(|place| spare * f64::from(place) / f64::from(PLACES));
        let factors =
            starts.filter_map(|start| Some(seconds / (self.time_of(start + seconds)? - self.time_of(start)?)));
        factors.fold(self.mean(), f64::max)
    }

    /// The arrival time of the request that the nominal rate would send at `nominal`.
    /// Returns `None` if the rate stays at 0 before that request is sent.
    pub fn time_of(&self, nominal: f64) -> Option<f64> {
        let at = self.0.partition_point(|knot| knot.nominal <= nominal) - 1;
        let (from, left) = (self.0[at], nominal - self.0[at].nominal);
        let slope = self.0.get(at + 1).map_or(0.0, |to| (to.factor - from.factor) / (to.time - from.time));
        // Solves factor × t + slope × t² / 2 = left for t, in a form that also holds when the slope is 0.
        let reached = (from.factor.powi(2) + 2.0 * slope * left).max(0.0).sqrt();
        let after = if left == 0.0 && slope > 0.0 { 0.0 } else { left / reached.midpoint(from.factor) };
        after.is_finite().then_some(from.time + after)
    }
}
