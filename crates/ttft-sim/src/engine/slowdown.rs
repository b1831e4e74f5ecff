//! A stretch of time in which a fleet's steps take longer.

use crate::time::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct Slowdown {
    pub from: Nanos,
    pub until: Nanos,
    pub factor: f64,
}

impl Slowdown {
    /// What it adds to a step of `time` that begins `now`, if that is within it. The part of the
    /// step that is left at its end runs at full speed.
    pub fn delay(self, now: Nanos, time: Nanos) -> Option<Nanos> {
        (self.from..self.until).contains(&now).then(|| {
            let slow = (time.0 as f64 * self.factor).min((self.until - now).0 as f64);
            Nanos::from_f64(slow - slow / self.factor)
        })
    }
}
