//! Incidents, which hit a whole provider, and failures, which hit some of its replicas.

use super::{Fleet, ReplicaState};
use crate::cluster::attempt::Stage;
use crate::cluster::events::{Event, EventQueue};
use crate::engine::SequenceKey;
use crate::record::Refusal;
use crate::time::Nanos;

impl Fleet<'_> {
    /// Adds the scripted incident and failures, and each autoscaler's first tick, to the event queue.
    pub fn plan(&self, events: &mut EventQueue) {
        let provider = self.index;
        self.provider.incident.iter().for_each(|incident| events.add(incident.from, Event::Incident { provider }));
        for (failure, settings) in (0..).zip(&self.provider.failures) {
            events.add(settings.incident.from, Event::Fail { provider, failure });
            if settings.incident.slowdown.is_none() && settings.incident.until != Nanos::NEVER {
                events.add(settings.incident.until, Event::Recover { provider, failure });
            }
        }
        for (pool, group) in (0..).zip(&self.groups) {
            group
                .pool
                .autoscale
                .iter()
                .for_each(|scaling| events.add(scaling.interval, Event::Tick { provider, pool }));
        }
    }

    /// Begins the provider's incident, and returns the attempts that it breaks off.
    pub fn begin_incident(&mut self, now: Nanos, events: &mut EventQueue) -> Vec<SequenceKey> {
        (0..self.servers.len() as u32).for_each(|at| self.interrupt(at, now, events));
        let is_down = self.provider.incident.is_some_and(|incident| incident.is_down_at(now));
        let held = self
            .attempts
            .iter()
            .filter(|(_, attempt)| is_down && matches!(attempt.stage, Stage::Intake | Stage::Engine));
        let broken: Vec<SequenceKey> = held.map(|(key, _)| key).collect();
        broken.iter().for_each(|&key| self.break_off(key, now, events));
        broken
    }

    fn break_off(&mut self, key: SequenceKey, now: Nanos, events: &mut EventQueue) {
        self.attempts[key].refusal.get_or_insert((Refusal::Down, now));
        let turn = events.turn();
        events.add(now, Event::Cancel { provider: self.index, turn, key });
    }

    fn hit_by(&self, failure: u32) -> std::ops::Range<u32> {
        let failure = &self.provider.failures[failure as usize];
        let first = self.groups[failure.pool].servers.start;
        first + failure.replicas.start..first + failure.replicas.end
    }

    /// Begins a failure. Attempts on a replica that dies go to `shared.ended`.
    /// Returns the attempts that are on another replica, but lose the KV that the dead replica kept for them.
    pub fn fail(&mut self, failure: u32, now: Nanos, events: &mut EventQueue) -> Vec<SequenceKey> {
        let hit = self.hit_by(failure);
        if self.provider.failures[failure as usize].incident.slowdown.is_some() {
            hit.for_each(|at| self.interrupt(at, now, events));
            return Vec::new();
        }
        hit.clone().for_each(|at| self.servers[at as usize].replica.halt(now, &mut self.shared));
        let mut broken = Vec::new();
        for key in self.attempts.keys().collect::<Vec<_>>() {
            let attempt = &mut self.attempts[key];
            let is_on_it = hit.contains(&attempt.server) && !matches!(attempt.stage, Stage::Travelling | Stage::Done);
            let is_cancelled = attempt.stage == Stage::Cancelling;
            if is_on_it {
                if !is_cancelled {
                    attempt.refusal.get_or_insert((Refusal::Down, now));
                }
                self.shared.ended.push(key);
            }
            if self.handoffs.get(key).is_some_and(|handoff| hit.contains(&handoff.source)) {
                self.let_go(key, now, events);
                if !is_on_it && !is_cancelled {
                    self.break_off(key, now, events);
                    broken.push(key);
                }
            }
        }
        for at in hit {
            self.servers[at as usize].outages += 1;
            self.enrol(at);
            self.wipe(at, now);
        }
        broken
    }

    /// Dead replicas come back, and load their model anew.
    pub fn recover(&mut self, failure: u32, now: Nanos, events: &mut EventQueue) {
        for at in self.hit_by(failure) {
            let server = &mut self.servers[at as usize];
            server.outages -= 1;
            match server.state {
                _ if server.outages > 0 => {}
                ReplicaState::Off | ReplicaState::Draining => {}
                // The replica has been scaled to zero meanwhile, and waits for a request.
                _ if server.uptime.is_cold(now) => self.set_state(at, ReplicaState::Serving),
                _ => self.start(at, now, events),
            }
        }
    }
}
