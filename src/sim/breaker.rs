//! A circuit breaker: the gateway's memory of how one provider has been doing.

use super::Tripping;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    /// Without it, the breaker never opens.
    tripping: Option<Tripping>,
    failures: u32,
    /// While it is open: when it last let an attempt through, or opened.
    open_since: Option<Nanos>,
}

impl Breaker {
    pub fn new(tripping: Option<Tripping>) -> Self {
        Self { tripping, failures: 0, open_since: None }
    }

    /// An open breaker lets one attempt through after each cooldown, to see whether the provider is back.
    pub fn admits(&mut self, now: Nanos) -> bool {
        let (Some(since), Some(tripping)) = (&mut self.open_since, self.tripping) else { return true };
        let is_probe = now >= *since + tripping.cooldown;
        if is_probe {
            *since = now;
        }
        is_probe
    }

    /// Notes how an attempt went. Those `sent` before the breaker opened cannot close it.
    pub fn note(&mut self, is_good: bool, sent: Nanos, now: Nanos) {
        match (self.open_since, is_good) {
            (Some(since), true) if sent >= since => *self = Self::new(self.tripping),
            (Some(_), _) => {}
            (None, true) => self.failures = 0,
            (None, false) => {
                self.failures += 1;
                self.open_since = self.tripping.filter(|tripping| self.failures >= tripping.failures).map(|_| now);
            }
        }
    }
}
