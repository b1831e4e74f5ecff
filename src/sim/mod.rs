//! One run: clients, network, router and replicas, joined by an agenda of events.

mod agenda;
mod call;
mod front_end;
mod router;
mod setup;
#[cfg(test)]
mod tests;

use agenda::{Agenda, Event};
use call::Call;
pub use front_end::FrontEnd;
use router::Router;
pub use router::Routing;
pub use setup::{ReasoningPolicy, Setup};
use slotmap::SecondaryMap;

use crate::error::Problem;
use crate::metrics::{Gaps, Outcome, Part, Record};
use crate::random::{Dice, Purpose};
use crate::replica::{Key, Replica, Sequence, Shared};
use crate::time::Nanos;
use crate::workload::{Arrivals, MAX_REQUESTS};

/// A closed loop that has this many requests turned away without time passing never ends.
const MAX_INSTANT_REJECTIONS: u32 = 1_000_000;

/// What a run finds out beside its requests' records.
#[derive(Clone, Copy, Debug, Default)]
pub struct Findings {
    /// The largest batch on a rank whose KV memory was full.
    pub kv_full_batch: Option<u32>,
    /// Of those that reached a replica.
    pub longest_prompt: u32,
}

impl Findings {
    pub fn merge(&mut self, other: Self) {
        self.kv_full_batch = self.kv_full_batch.max(other.kv_full_batch);
        self.longest_prompt = self.longest_prompt.max(other.longest_prompt);
    }
}

/// Simulates one repeat. Each request's record goes to `sink` when it ends.
pub fn simulate(
    setup: &Setup,
    repeat: u32,
    stepwise: bool,
    gaps: &mut Gaps,
    sink: impl FnMut(Record),
) -> Result<Findings, Problem> {
    let dice = Dice::new(setup.seed, repeat);
    let warm = setup.workload.contents.warm_prefixes();
    let server = || Server {
        replica: Replica::new(&setup.rules, &warm),
        intake_free: Nanos::ZERO,
        alarm: Nanos::NEVER,
        beginning: false,
    };
    let mut world = World {
        setup,
        dice,
        stop: if setup.workload.drain { Nanos::NEVER } else { setup.workload.duration },
        agenda: Agenda::default(),
        arrivals: setup.workload.open_arrivals(dice),
        sent: 0,
        longest_prompt: 0,
        rejections: (Nanos::ZERO, 0),
        calls: SecondaryMap::new(),
        router: Router::new(setup.routing, setup.replicas, dice),
        servers: (0..setup.replicas).map(|_| server()).collect(),
        shared: Shared::new(&setup.rules, &setup.cost, gaps, stepwise, setup.hides_reasoning()),
        sink,
    };
    world.run()?;
    Ok(Findings { kv_full_batch: world.shared.kv_full_batch, longest_prompt: world.longest_prompt })
}

/// A replica, and what the agenda holds for it.
struct Server {
    replica: Replica,
    /// When its front end can start on another request.
    intake_free: Nanos,
    /// The one `Wake` that counts; those that it replaced stay on the agenda.
    alarm: Nanos,
    beginning: bool,
}

struct World<'a, Times, Sink> {
    setup: &'a Setup,
    dice: Dice,
    stop: Nanos,
    agenda: Agenda,
    arrivals: Times,
    sent: u64,
    longest_prompt: u32,
    /// The latest instant with rejections, and how many it had.
    rejections: (Nanos, u32),
    calls: SecondaryMap<Key, Call>,
    router: Router,
    servers: Vec<Server>,
    shared: Shared<'a>,
    sink: Sink,
}

impl<Times: Iterator<Item = Nanos>, Sink: FnMut(Record)> World<'_, Times, Sink> {
    fn run(&mut self) -> Result<(), Problem> {
        self.plan_open_send();
        if let Arrivals::Closed { clients, .. } = self.setup.workload.arrivals {
            (0..clients).for_each(|client| self.plan_closed_send(client, Nanos::ZERO, client.into()));
        }
        while let Some((now, event)) = self.agenda.next().filter(|&(time, _)| time <= self.stop) {
            if now > Nanos::HORIZON {
                let remedy = "use fewer requests, a higher rate, or shorter steps and outputs";
                return Err(Problem::new("workload", "the run lasts more than 100 simulated years", remedy));
            }
            match event {
                Event::Send { client } => self.send(client, now)?,
                Event::Arrive { key, .. } => self.arrive(key, now),
                Event::Enqueue { key, .. } => self.enqueue(key, now),
                Event::BeginStep { replica } => self.begin_step(replica, now),
                Event::Wake { replica } => self.wake(replica, now),
                Event::Timeout { id, key } => self.time_out(id, key, now),
                Event::Cancel { key, .. } => self.cancel(key, now),
            }
        }
        if !self.calls.is_empty() {
            self.servers.iter_mut().for_each(|server| server.replica.halt(self.stop, &mut self.shared));
            self.calls.keys().collect::<Vec<_>>().into_iter().for_each(|key| self.close(key));
        }
        Ok(())
    }

    fn plan_open_send(&mut self) {
        if let Some(time) = self.arrivals.next() {
            self.plan_send(0, time);
        }
    }

    /// `draw` picks the think time: the client's number at first, and later one for each request.
    fn plan_closed_send(&mut self, client: u32, free: Nanos, draw: u64) {
        if let Arrivals::Closed { think_time, .. } = &self.setup.workload.arrivals {
            self.plan_send(client, free + Nanos(think_time.draw(self.dice, Purpose::Think, draw)));
        }
    }

    fn plan_send(&mut self, client: u32, time: Nanos) {
        if Some(self.sent) != self.setup.workload.requests && time < self.setup.workload.duration {
            self.agenda.add(time, Event::Send { client });
        }
    }

    fn send(&mut self, client: u32, now: Nanos) -> Result<(), Problem> {
        let (setup, id) = (self.setup, self.sent);
        if Some(id) == setup.workload.requests {
            return Ok(());
        }
        if self.rejections.1 >= MAX_INSTANT_REJECTIONS && setup.workload.requests.is_none() {
            let message = "every prompt is too long to be served, so the clients send without end and no time passes";
            return Err(Problem::new(
                "workload.prompt_tokens",
                message,
                "shorten the prompts, or raise engine.max_model_len",
            ));
        }
        if id == MAX_REQUESTS {
            return Err(Problem::new("workload.duration", "more than 100 million requests are sent", "shorten it"));
        }
        self.sent += 1;
        let request = setup.workload.contents.request(self.dice, id);
        let key = self.shared.sequences.insert(Sequence::new(
            id,
            request,
            setup.max_tokens,
            setup.hides_reasoning(),
            &setup.rules,
        ));
        let round_trip = Nanos(setup.round_trip.draw(self.dice, Purpose::RoundTrip, id));
        let outbound = round_trip.share(1, 2);
        let inbound = round_trip - outbound;
        self.calls
            .insert(key, Call { client, sent: now, outbound, inbound, replica: 0, enqueued: false, gave_up: false });
        self.agenda.add(now + outbound, Event::Arrive { id: id as u32, key });
        if setup.first_byte_timeout != Nanos::NEVER {
            self.agenda.add(now + setup.first_byte_timeout, Event::Timeout { id: id as u32, key });
        }
        self.plan_open_send();
        Ok(())
    }

    fn arrive(&mut self, key: Key, now: Nanos) {
        let sequence = &mut self.shared.sequences[key];
        if sequence.prompt >= self.setup.rules.context {
            self.rejections = (now, if self.rejections.0 == now { self.rejections.1 + 1 } else { 1 });
            return self.close(key);
        }
        self.longest_prompt = self.longest_prompt.max(sequence.prompt);
        let replica = self.router.route(sequence.id);
        self.calls[key].replica = replica;
        let server = &mut self.servers[replica as usize];
        server.intake_free = server.intake_free.max(now) + self.setup.front_end.intake(sequence.prompt);
        sequence.charge(Part::FrontEnd, server.intake_free - now);
        self.agenda.add(server.intake_free, Event::Enqueue { id: sequence.id as u32, key });
    }

    fn enqueue(&mut self, key: Key, now: Nanos) {
        // It is gone if its cancellation overtook it in the front end.
        let Some(call) = self.calls.get_mut(key) else { return };
        call.enqueued = true;
        let replica = call.replica;
        self.servers[replica as usize].replica.accept(key, now, &mut self.shared);
        self.attend(replica, now);
    }

    fn time_out(&mut self, id: u32, key: Key, now: Nanos) {
        let Some(call) = self.calls.get_mut(key) else { return };
        if call.times_out(&self.shared.sequences[key], self.setup, self.dice) {
            call.gave_up = true;
            self.agenda.add(now + call.outbound, Event::Cancel { id, key });
            let client = call.client;
            self.plan_closed_send(client, now, MAX_REQUESTS + u64::from(id));
        }
    }

    fn cancel(&mut self, key: Key, now: Nanos) {
        let Some(&Call { replica, enqueued, .. }) = self.calls.get(key) else { return };
        if enqueued {
            self.servers[replica as usize].replica.cancel(key, now, &mut self.shared);
            self.attend(replica, now);
        } else {
            self.router.release(replica);
            self.close(key);
        }
    }

    fn wake(&mut self, replica: u32, now: Nanos) {
        let server = &mut self.servers[replica as usize];
        if server.alarm == now {
            server.alarm = Nanos::NEVER;
            server.replica.wake(now, &mut self.shared);
            self.collect(replica);
            self.attend(replica, now);
        }
    }

    fn begin_step(&mut self, replica: u32, now: Nanos) {
        let server = &mut self.servers[replica as usize];
        server.beginning = false;
        server.replica.begin(now, &mut self.shared);
        self.collect(replica);
        self.set_alarm(replica);
    }

    /// Sees to it that a replica is woken in time, or begins a step after all else that happens `now`.
    fn attend(&mut self, replica: u32, now: Nanos) {
        let server = &mut self.servers[replica as usize];
        if server.replica.alarm().is_some() {
            self.set_alarm(replica);
        } else if self.agenda.is_clear(now) {
            self.begin_step(replica, now);
        } else if !std::mem::replace(&mut server.beginning, true) {
            self.agenda.add(now, Event::BeginStep { replica });
        }
    }

    fn set_alarm(&mut self, replica: u32) {
        let server = &mut self.servers[replica as usize];
        let alarm = server.replica.alarm().map(|alarm| alarm.min(Nanos::HORIZON + Nanos(1)));
        if let Some(alarm) = alarm.filter(|&alarm| alarm < server.alarm) {
            server.alarm = alarm;
            self.agenda.add(alarm, Event::Wake { replica });
        }
    }

    /// Closes the requests that a replica has just finished or dropped.
    fn collect(&mut self, replica: u32) {
        for at in 0..self.shared.ended.len() {
            self.router.release(replica);
            self.close(self.shared.ended[at]);
        }
        self.shared.ended.clear();
    }

    fn close(&mut self, key: Key) {
        let (Some(call), Some(sequence)) = (self.calls.remove(key), self.shared.sequences.remove(key)) else { return };
        let (mut record, done) = call.ended(&sequence, self.setup, self.dice);
        if done > self.stop {
            record = call.record(&sequence, Outcome::Unfinished);
        } else if !call.gave_up {
            self.plan_closed_send(call.client, done, MAX_REQUESTS + sequence.id);
        }
        (self.sink)(record);
    }
}
