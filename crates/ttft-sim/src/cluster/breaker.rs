//! A circuit breaker: the gateway's memory of how one provider has been doing.

use super::BreakerConfig;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    /// The breaker's config. Without a config, the breaker never opens.
    config: Option<BreakerConfig>,
    failures: u32,
    /// When the breaker opened, and when it next lets an attempt through. `None` while the breaker is closed.
    open: Option<(Nanos, Nanos)>,
}

impl Breaker {
    pub fn new(config: Option<BreakerConfig>) -> Self {
        Self { config, failures: 0, open: None }
    }

    /// An open breaker lets one attempt through after each cooldown, to see whether the provider is back.
    pub fn admits(&mut self, now: Nanos) -> bool {
        let (Some((_, next_probe)), Some(config)) = (&mut self.open, self.config) else { return true };
        let is_probe = now >= *next_probe;
        if is_probe {
            *next_probe = now + config.cooldown;
        }
        is_probe
    }

    /// Notes how an attempt went. An attempt that was `sent` before the breaker opened cannot close the breaker.
    pub fn note(&mut self, is_good: bool, sent: Nanos, now: Nanos) {
        match (self.open, is_good) {
            (Some((opened, _)), true) if sent > opened => *self = Self::new(self.config),
            (Some(_), _) => {}
            (None, true) => self.failures = 0,
            (None, false) => {
                self.failures += 1;
                let tripped = self.config.filter(|config| self.failures >= config.failures);
                self.open = tripped.map(|config| (now, now + config.cooldown));
            }
        }
    }
}
