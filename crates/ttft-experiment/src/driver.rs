//! A simulation, and the clients that are due to give it tasks. An open loop has one such client, which never waits.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::RngExt;
use ttft_sim::cluster::{Setup, Simulation, Task};
use ttft_sim::record::Record;
use ttft_sim::rng::{Purpose, Seed};
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Arrivals, MAX_REQUESTS, RequestKey};

use crate::RunError;

/// A closed loop is taken to be endless once its clients have sent this many further tasks without any time passing.
const MOST_AT_ONCE: u64 = 1_000_000;

/// Receives each record, with whether its task is counted.
pub type Sink<'a> = &'a mut dyn FnMut(&mut Record, bool);

#[derive(Clone)]
pub struct Driver<'a> {
    pub simulation: Simulation<'a>,
    pub setup: &'a Setup,
    pub seed: Seed,
    /// When each client that is not waiting for a response begins its next task.
    due: BinaryHeap<Reverse<(Nanos, u32)>>,
    /// No task begins at or after this time.
    closes: Nanos,
    /// The number of tasks that the warm-up and the tests after it have sent.
    pub uncounted: u32,
    /// Whether an error has stopped the simulation during those tasks.
    pub is_broken: bool,
    /// The latest instant at which tasks began, and how many did.
    at_once: (Nanos, u64),
}

impl<'a> Driver<'a> {
    pub fn new(setup: &'a Setup, repeat: u32, stepwise: bool) -> Self {
        let seed = Seed::new(setup.seed, repeat);
        Self {
            simulation: Simulation::new(setup, seed, stepwise),
            setup,
            seed,
            due: BinaryHeap::new(),
            closes: Nanos::NEVER,
            uncounted: 0,
            is_broken: false,
            at_once: (Nanos::ZERO, 0),
        }
    }

    pub fn now(&self) -> Nanos {
        self.simulation.now()
    }

    /// Whether no task is in flight, and none is planned.
    pub fn is_idle(&self) -> bool {
        self.due.is_empty() && self.simulation.open_requests() == 0
    }

    /// Lets a closed loop's clients begin to think. In the steady state, clients are not in step.
    /// So if they are `staggered`, each is already partway through its thinking.
    pub fn start_clients(&mut self, staggered: bool) {
        let Arrivals::Closed { clients, think_time } = &self.setup.workload.arrivals else { return };
        for client in 0..*clients {
            let mut thinking = think_time.draw(self.seed, Purpose::Think, client.into());
            if staggered {
                thinking = self.seed.stream(Purpose::Stagger, client.into()).random_range(0..=thinking);
            }
            self.plan(client, Nanos(thinking));
        }
    }

    pub fn plan(&mut self, client: u32, time: Nanos) {
        if time < self.closes {
            self.due.push(Reverse((time, client)));
        }
    }

    /// Lets no task begin at or after `time`.
    pub fn close(&mut self, time: Nanos) {
        self.closes = time;
        self.due.retain(|Reverse((due, _))| *due < time);
    }

    /// A copy in which no task is planned and nothing is cut off, to send further tasks to.
    pub fn reopened(&self) -> Self {
        let mut copy = Self { due: BinaryHeap::new(), closes: Nanos::NEVER, ..self.clone() };
        copy.simulation.count(Nanos::NEVER, Nanos::NEVER);
        copy
    }

    /// Steps the simulation until a client is due, and returns that client.
    /// Returns `None` once the events of `until` are over, or if no client is left to wait for.
    pub fn next_client(&mut self, until: Nanos, sink: Sink) -> Result<Option<u32>, RunError> {
        loop {
            self.collect(sink);
            let due = self.due.peek().map_or(Nanos::NEVER, |Reverse((time, _))| *time);
            if self.is_idle() {
                return Ok(None);
            } else if due > until {
                if self.simulation.step_through(until)? {
                    return Ok(None);
                }
            } else if self.simulation.step_until(due)? {
                return Ok(self.due.pop().map(|Reverse((_, client))| client));
            }
        }
    }

    /// Steps the simulation through `time`, without beginning any task.
    pub fn step_through(&mut self, time: Nanos, sink: Sink) -> Result<(), RunError> {
        while !self.simulation.step_through(time)? {
            self.collect(sink);
        }
        Ok(())
    }

    /// Steps the simulation until at most `most` requests are open, without beginning any task.
    pub fn step_down_to(&mut self, most: usize, sink: Sink) -> Result<(), RunError> {
        while self.simulation.open_requests() > most {
            self.simulation.step_until(Nanos::NEVER)?;
            self.collect(sink);
        }
        Ok(())
    }

    pub fn submit(&mut self, key: RequestKey, client: u32, is_counted: bool) -> Result<(), RunError> {
        let mut waits = None;
        if let Arrivals::Closed { clients, .. } = self.setup.workload.arrivals {
            let (time, count) = self.at_once;
            self.at_once = (self.now(), if time == self.now() { count + 1 } else { 1 });
            let is_bounded = is_counted && self.setup.workload.requests.is_some();
            if self.at_once.1 > MOST_AT_ONCE + u64::from(clients) && !is_bounded {
                return Err(RunError::EndlessRefusals);
            }
            waits = Some(client);
        }
        self.simulation.submit(Task { key, client: waits, is_counted });
        Ok(())
    }

    fn collect(&mut self, sink: Sink) {
        self.simulation.take_records(sink);
        while let Some(free) = self.simulation.take_free_client() {
            if let Arrivals::Closed { think_time, .. } = &self.setup.workload.arrivals {
                let thinking = think_time.draw(self.seed, Purpose::Think, MAX_REQUESTS + u64::from(free.task));
                self.plan(free.client, free.at + Nanos(thinking));
            }
        }
    }
}
