//! Other tenants' load on a shared provider. This load is not counted.

use rand::RngExt;
use rand_distr::Exp1;

use super::attempt::Attempt;
use super::events::Event;
use super::{Network, Overflow, Simulation};
use crate::rng::Purpose;
use crate::time::Nanos;
use crate::workload::{MAX_REQUESTS, RequestKey};

/// The most attempts that a shared provider may hold.
/// If its backlog grew for ever, requests of a lower priority would never be served, and the run would never end.
const MAX_BACKLOG: usize = 500_000;

impl Simulation<'_> {
    pub(super) fn plan_background(&mut self, provider: u8, now: Nanos) {
        if let Some(background) = &self.setup.providers[usize::from(provider)].background {
            let request_key = RequestKey::background(provider, self.background[usize::from(provider)]);
            let gap = self.seed.stream(Purpose::Arrival, request_key.draw()).sample::<f64, _>(Exp1) / background.rate;
            self.events.add(now + Nanos::from_secs(gap), Event::Background { provider });
        }
    }

    pub(super) fn send_background(&mut self, provider: u8, now: Nanos) -> Result<(), Overflow> {
        let (fleet, count) = (&mut self.fleets[usize::from(provider)], &mut self.background[usize::from(provider)]);
        let Some(background) = fleet.provider.background.as_ref() else { return Ok(()) };
        if fleet.attempts.len() > MAX_BACKLOG || u64::from(*count) == MAX_REQUESTS {
            return Err(Overflow::Background { provider: provider.into() });
        }
        let request_key = RequestKey::background(provider, *count);
        let request = background.class.opening(self.seed, request_key);
        let attempt =
            Attempt::new(None, now, request.prompt, &Network::default(), false, self.seed, request_key.draw());
        fleet.expect(attempt, &request, request_key.draw(), &mut self.events);
        *count += 1;
        self.plan_background(provider, now);
        Ok(())
    }
}
