//! One run: clients, a gateway and the providers' fleets, joined by a queue of events.
//!
//! A client's *task* is one request or a conversation of several. A request is a `Call` until its
//! client stops waiting. Each of the client's *tries* goes through the gateway, and each sending
//! from there to a provider is an `Attempt`.

mod attempt;
mod background;
mod backlog;
mod billing;
mod breaker;
mod call;
mod client;
mod conversation;
mod error;
mod events;
mod fleet;
mod front_end;
mod gateway;
mod gauges;
mod lead_in;
mod limits;
mod setup;

use billing::Work;
use breaker::Breaker;
use call::{Call, CallKey, State};
pub use error::RunError;
use events::{Event, EventQueue};
use fleet::Fleet;
pub use fleet::{Autoscale, Loading, Routing, Scorers, Signal};
pub use front_end::FrontEnd;
pub use gauges::{Gauges, Reading};
use lead_in::LeadIn;
pub use limits::Limits;
pub use setup::{
    Background, BreakerConfig, Client, Failure, Gateway, Incident, Network, Pool, Prefill, Provider, ReasoningPolicy,
    Setup, Summaries,
};
use slotmap::SlotMap;

use crate::interrupt;
use crate::record::{self, Gaps, Outcome, Record, Usage};
use crate::rng::Seed;
use crate::time::Nanos;

const MAX_TICKS: u32 = 10_000_000;

/// Simulates one repeat, and returns what each provider did. Each request's record goes to `sink`
/// when it ends, and the gaps between tokens to `gaps`.
///
/// A backlog that grows during the lead-in has no steady state. The repeat then starts again, from an empty fleet.
pub fn simulate(
    setup: &Setup,
    repeat: u32,
    stepwise: bool,
    gaps: &mut Gaps,
    gauges: &mut Gauges,
    sink: &mut dyn FnMut(&Record),
) -> Result<Vec<Usage>, RunError> {
    let (seed, providers) = (Seed::new(setup.seed, repeat), setup.providers.len());
    let mut world = World {
        setup,
        seed,
        is_watched: setup.is_watched(),
        lead_in: setup
            .workload
            .leads_in
            .then(|| LeadIn::new(setup.providers.iter().any(|provider| provider.limits.has_rates()))),
        lead_in_arrivals: &mut setup.workload.lead_in_arrivals(seed),
        led_in: None,
        origin: Nanos::NEVER,
        stop: Nanos::NEVER,
        end: Nanos::ZERO,
        events: EventQueue::default(),
        arrivals: &mut setup.workload.open_arrivals(seed),
        planned: 0,
        tasks: 0,
        sent: 0,
        open_tasks: 0,
        extra_tasks: 0,
        instant_failures: (Nanos::ZERO, 0),
        ticks: 0,
        background: vec![0; providers],
        calls: SlotMap::with_key(),
        breakers: vec![Breaker::new(setup.gateway.breaker); providers],
        fleets: (0..providers as u8).map(|index| Fleet::new(setup, index, seed, gaps.empty(), stepwise)).collect(),
        sink,
    };
    world.run(gauges)?;
    let is_steady = setup.workload.has_rate() && (setup.workload.leads_in || !setup.follows_script());
    let grows = |fleet: &Fleet| is_steady && fleet.backlog.grows();
    let backlogs: Vec<bool> = world.fleets.iter().map(grows).collect();
    let mut usages = match world.lead_in {
        Some(_) => simulate(&setup.without_lead_in(), repeat, stepwise, gaps, gauges, world.sink)?,
        None => {
            let finish = |fleet: Fleet| {
                let (usage, own) = fleet.finish(world.end);
                gaps.merge(own);
                Usage { lead_in: world.led_in, ..usage }
            };
            world.fleets.into_iter().map(finish).collect()
        }
    };
    usages.iter_mut().zip(backlogs).for_each(|(usage, grows)| usage.backlog_grows |= grows);
    Ok(usages)
}

struct World<'a> {
    setup: &'a Setup,
    seed: Seed,
    is_watched: bool,
    /// The lead-in while it lasts. `led_in` holds its outcome afterwards.
    lead_in: Option<LeadIn>,
    lead_in_arrivals: &'a mut dyn Iterator<Item = Nanos>,
    led_in: Option<record::LeadIn>,
    /// Where the clock of the scenario and of its results starts: at the lead-in's end.
    origin: Nanos,
    /// `stop` is when the run is cut off. `end` is the latest time so far at which a client stopped waiting.
    stop: Nanos,
    end: Nanos,
    events: EventQueue,
    arrivals: &'a mut dyn Iterator<Item = Nanos>,
    /// The tasks in the event queue, the tasks that have begun, and the requests that have been sent.
    planned: u32,
    tasks: u64,
    sent: u64,
    /// The counted tasks that have not ended. `extra_tasks` is the number of tasks begun only to sustain the load.
    open_tasks: u64,
    extra_tasks: u64,
    /// The latest instant at which requests failed, and how many did.
    instant_failures: (Nanos, u32),
    /// The number of autoscaler ticks so far.
    ticks: u32,
    /// The requests that other tenants have sent to each provider.
    background: Vec<u32>,
    calls: SlotMap<CallKey, Call>,
    breakers: Vec<Breaker>,
    fleets: Vec<Fleet<'a>>,
    sink: &'a mut dyn FnMut(&Record),
}

impl World<'_> {
    fn run(&mut self, gauges: &mut Gauges) -> Result<(), RunError> {
        if self.lead_in.is_none() {
            self.start_clock(Nanos::ZERO);
        }
        self.start_clients();
        for provider in 0..self.fleets.len() as u8 {
            self.plan_background(provider, Nanos::ZERO);
            self.fleets[usize::from(provider)].plan(&mut self.events);
        }
        let mut handled = 0_u64;
        while let Some((now, event)) = self.events.next().filter(|&(time, _)| time <= self.stop) {
            if handled.is_multiple_of(1024) {
                interrupt::check();
            }
            handled += 1;
            if now > Nanos::HORIZON {
                return Err(RunError::PastHorizon);
            }
            self.read(gauges, now);
            self.happen(event, now)?;
        }
        self.read(gauges, self.stop);
        if self.stop != Nanos::NEVER {
            self.halt();
        }
        Ok(())
    }

    /// Starts the scenario's clock. Tasks count from `now` on.
    fn start_clock(&mut self, now: Nanos) {
        let workload = &self.setup.workload;
        (self.origin, self.end) = (now, now);
        self.stop = if workload.drain { Nanos::NEVER } else { now + workload.duration };
        self.fleets.iter_mut().for_each(|fleet| fleet.start_clock(workload, now));
    }

    /// Takes the readings that are due before this time.
    #[inline(always)]
    fn read(&mut self, gauges: &mut Gauges, time: Nanos) {
        while self.origin + gauges.next < time {
            gauges.add(Reading { time: gauges.next, ..self.fleets[0].read(self.origin + gauges.next) });
        }
    }

    #[inline(always)]
    fn happen(&mut self, event: Event, now: Nanos) -> Result<(), RunError> {
        let (fleets, events) = (&mut self.fleets, &mut self.events);
        let (provider, server) = match event {
            Event::Send { client } => return self.begin_task(client, now),
            Event::Background { provider } => return self.send_background(provider, now),
            Event::Due { call, .. } => {
                self.due(call, now);
                return Ok(());
            }
            Event::Incident { provider }
            | Event::Fail { provider, .. }
            | Event::Recover { provider, .. }
            | Event::Resize { provider, .. }
            | Event::Ready { provider, .. }
            | Event::Tick { provider, .. } => {
                self.manage(provider, event, now)?;
                (provider, None)
            }
            Event::Land { provider, key, .. } => (provider, fleets[usize::from(provider)].land(key, now, events)),
            Event::Arrive { provider, key, .. } => {
                fleets[usize::from(provider)].arrive(key, now, events);
                (provider, None)
            }
            Event::Enqueue { provider, key, .. } => (provider, fleets[usize::from(provider)].enqueue(key, now)),
            Event::Cancel { provider, key, .. } => (provider, fleets[usize::from(provider)].cancel(key, now)),
            Event::Wake { provider, server } => {
                (provider, fleets[usize::from(provider)].wake(server, now, events).then_some(server))
            }
            Event::BeginStep { provider, server } => {
                fleets[usize::from(provider)].begin_step(server, now, events);
                (provider, None)
            }
        };
        // A client that sends again at once is in time for the replica's next step.
        self.collect(provider, now);
        if let Some(server) = server {
            self.fleets[usize::from(provider)].attend(server, now, &mut self.events);
            self.collect(provider, now);
        }
        Ok(())
    }

    /// Handles an event that concerns a fleet rather than a request. Such events are ignored once the run has drained.
    #[cold]
    fn manage(&mut self, provider: u8, event: Event, now: Nanos) -> Result<(), RunError> {
        if self.is_ours_over() && self.setup.workload.drain {
            return Ok(());
        }
        let (fleet, events) = (&mut self.fleets[usize::from(provider)], &mut self.events);
        let mut broken = Vec::new();
        match event {
            Event::Incident { .. } => broken = fleet.begin_incident(now, events),
            Event::Fail { failure, .. } => broken = fleet.fail(failure, now, events),
            Event::Recover { failure, .. } => fleet.recover(failure, now, events),
            Event::Resize { pool, replicas, .. } => fleet.resize(pool, replicas, now, events),
            Event::Ready { server, .. } => fleet.ready(server, now),
            Event::Tick { pool, .. } if self.ticks < MAX_TICKS => {
                self.ticks += 1;
                fleet.tick(pool, now, events);
            }
            _ => return Err(RunError::TooManyTicks),
        }
        broken.into_iter().for_each(|key| self.attempt_ended(provider, key, now));
        Ok(())
    }

    fn is_ours_over(&self) -> bool {
        self.calls.is_empty() && self.planned == 0
    }

    /// Passes on the attempts that a fleet has just finished, refused or dropped.
    #[inline(always)]
    fn collect(&mut self, provider: u8, now: Nanos) {
        let index = usize::from(provider);
        for at in 0..self.fleets[index].shared.ended.len() {
            let key = self.fleets[index].shared.ended[at];
            self.fleets[index].release(key, now, &mut self.events);
            self.attempt_ended(provider, key, now);
        }
        self.fleets[index].shared.ended.clear();
    }

    /// Closes what is in flight when the run stops.
    fn halt(&mut self) {
        if !self.setup.workload.drain {
            self.end = self.stop;
        }
        for provider in 0..self.fleets.len() {
            self.fleets[provider].halt(self.stop);
            let keys: Vec<_> = self.fleets[provider].attempts.keys().collect();
            keys.into_iter().for_each(|key| self.close_lost(provider as u8, key));
        }
        self.calls.retain(|_, call| !matches!(call.state, State::Pausing));
        for key in self.calls.keys().collect::<Vec<_>>() {
            self.file(key, self.calls[key].record(Outcome::Unfinished, Work::default()));
        }
    }
}
