//! Other tenants' load on a shared provider. It goes on for as long as ours does, and is not counted.

use rand::RngExt;
use rand_distr::Exp1;

use super::agenda::Event;
use super::attempt::Attempt;
use super::{Network, World};
use crate::error::Problem;
use crate::random::Purpose;
use crate::time::Nanos;
use crate::workload::{MAX_REQUESTS, Ticket};

/// With a backlog that grows for ever, requests of a lower priority would never be served, and the run never end.
const MAX_BACKLOG: usize = 500_000;

impl World<'_> {
    pub(super) fn plan_background(&mut self, provider: u8, now: Nanos) {
        if let Some(background) = &self.setup.providers[usize::from(provider)].background {
            let ticket = Ticket::background(provider, self.background[usize::from(provider)]);
            let gap = self.dice.stream(Purpose::Arrival, ticket.draw()).sample::<f64, _>(Exp1) / background.rate;
            self.agenda.add(now + Nanos::from_secs(gap), Event::Background { provider });
        }
    }

    pub(super) fn send_background(&mut self, provider: u8, now: Nanos) -> Result<(), Problem> {
        let is_ours_over = self.is_ours_over();
        let (fleet, count) = (&mut self.fleets[usize::from(provider)], &mut self.background[usize::from(provider)]);
        let Some(background) = fleet.provider.background.as_ref().filter(|_| !is_ours_over) else { return Ok(()) };
        if fleet.attempts.len() > MAX_BACKLOG || u64::from(*count) == MAX_REQUESTS {
            let table = if provider == 0 { String::new() } else { format!("providers.{}.", fleet.provider.name) };
            let message =
                "other tenants send over 100 million requests, or overload the fleet so that half a million wait";
            return Err(Problem::new(table + "background.rate", message, "lower it, or shorten the run"));
        }
        let ticket = Ticket::background(provider, *count);
        let request = background.class.opening(self.dice, ticket);
        let attempt = Attempt::new(None, now, request.prompt, &Network::default(), false, self.dice, ticket.draw());
        fleet.note_task();
        fleet.expect(attempt, &request, ticket.draw(), &mut self.agenda);
        *count += 1;
        self.plan_background(provider, now);
        Ok(())
    }
}
