//! Where to look next for the load on a replica at which the objectives give way.

use super::judge::{holds, tightest};
use crate::Trial;

/// The nearest loads that held and that failed, each with the logarithm of its tightest objective's ratio.
#[derive(Default)]
pub struct Bracket {
    good: Option<(f64, f64)>,
    bad: Option<(f64, f64)>,
    /// The number of trials in a row that have fallen on one side. It is positive if they held.
    streak: i32,
}

impl Bracket {
    pub fn note(&mut self, load: f64, trial: &Trial) {
        let (side, sign) = if holds(trial) { (&mut self.good, 1) } else { (&mut self.bad, -1) };
        *side = Some((load, tightest(trial).ratio().ln()));
        self.streak = if self.streak.signum() == sign { self.streak + sign } else { sign };
    }

    /// The next load to try: where the line between the good and the bad load crosses the limit.
    /// If the guesses keep falling on one side, the curve is too bent for a line, and the midpoint is taken.
    pub fn guess(&self) -> f64 {
        match (self.good, self.bad) {
            (Some((good, below)), Some((bad, above))) => {
                let share = below / (below - above);
                let is_sound = 0.0 < share && share < 1.0 && self.streak.abs() < 3;
                good + (bad - good) * if is_sound { share } else { 0.5 }
            }
            (Some((good, _)), None) => 2.0 * good,
            (None, Some((bad, above))) => bad / above.exp().clamp(1.1, 2.0).max(f64::from(-self.streak).min(2.0)),
            (None, None) => 1.0,
        }
    }
}
