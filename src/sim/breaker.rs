//! A circuit breaker: the gateway's memory of how one provider has been doing.

use super::Tripping;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    /// Without it, the breaker never opens.
    tripping: Option<Tripping>,
    failures: u32,
    /// While it is open: when it opened, and when it next lets an attempt through.
    open: Option<(Nanos, Nanos)>,
}

impl Breaker {
    pub fn new(tripping: Option<Tripping>) -> Self {
        Self { tripping, failures: 0, open: None }
    }

    /// An open breaker lets one attempt through after each cooldown, to see whether the provider is back.
    pub fn admits(&mut self, now: Nanos) -> bool {
        let (Some((_, next_probe)), Some(tripping)) = (&mut self.open, self.tripping) else { return true };
        let is_probe = now >= *next_probe;
        if is_probe {
            *next_probe = now + tripping.cooldown;
        }
        is_probe
    }

    /// Notes how an attempt went. Those `sent` before the breaker opened cannot close it.
    pub fn note(&mut self, is_good: bool, sent: Nanos, now: Nanos) {
        match (self.open, is_good) {
            (Some((opened, _)), true) if sent > opened => *self = Self::new(self.tripping),
            (Some(_), _) => {}
            (None, true) => self.failures = 0,
            (None, false) => {
                self.failures += 1;
                let tripped = self.tripping.filter(|tripping| self.failures >= tripping.failures);
                self.open = tripped.map(|tripping| (now, now + tripping.cooldown));
            }
        }
    }
}
