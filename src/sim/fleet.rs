//! One provider's side of a run: what becomes of an attempt from its arrival to its end.

use slotmap::SecondaryMap;

use super::agenda::{Agenda, Event};
use super::attempt::{Attempt, Clocks, Stage};
use super::books;
use super::limits::Quota;
use super::loading::Uptime;
use super::router::Router;
use super::{Provider, Reading, Setup};
use crate::metrics::{Gaps, Part, Refusal, Usage};
use crate::random::{Dice, Purpose};
use crate::replica::{Key, Replica, Sequence, Shared, Slowdown, Terms};
use crate::time::Nanos;
use crate::workload::{Prefix, Request, scaled};

pub struct Fleet<'a> {
    index: u8,
    pub provider: &'a Provider,
    dice: Dice,
    warmup: Nanos,
    quota: Quota,
    router: Router,
    servers: Vec<Server>,
    pub attempts: SecondaryMap<Key, Attempt>,
    pub shared: Shared<'a>,
    usage: Usage,
}

/// A replica, and what the agenda holds for it.
struct Server {
    replica: Replica,
    uptime: Uptime,
    /// When its front end can start on another request.
    intake_free: Nanos,
    /// The one `Wake` that counts; those that it replaced stay on the agenda.
    alarm: Nanos,
    beginning: bool,
}

impl<'a> Fleet<'a> {
    pub fn new(setup: &'a Setup, index: u8, dice: Dice, gaps: Gaps, stepwise: bool) -> Self {
        let provider = &setup.providers[usize::from(index)];
        let mut shared = Shared::new(&provider.rules, &provider.cost, setup.terms(), gaps, stepwise);
        shared.slowdown = provider.incident.and_then(|incident| {
            Some(Slowdown { from: incident.from, until: incident.until, factor: incident.slowdown? })
        });
        // Prefixes are warm where the traffic has been going, not where it falls back to.
        let warm = setup.workload.contents.warm().into_iter().filter(|_| index == 0);
        let warm: Vec<_> = warm
            .flat_map(|prefix| {
                (0..prefix.groups).map(move |group| {
                    Prefix { tokens: scaled(prefix.tokens, setup.workload.prompt_scale), ..prefix }.piece(group)
                })
            })
            .collect();
        let server = |replica| Server {
            replica: Replica::new(&shared, &warm),
            uptime: Uptime::new(&provider.loading, replica),
            intake_free: Nanos::ZERO,
            alarm: Nanos::NEVER,
            beginning: false,
        };
        Self {
            index,
            provider,
            dice,
            warmup: setup.workload.warmup,
            quota: Quota::new(&provider.limits),
            router: Router::new(provider.routing, provider.replicas, dice),
            servers: (0..provider.replicas).map(server).collect(),
            attempts: SecondaryMap::new(),
            shared,
            usage: Usage::default(),
        }
    }

    pub fn get(&self, key: Key) -> (&Attempt, &Sequence) {
        (&self.attempts[key], &self.shared.sequences[key])
    }

    pub fn clocks(&self, key: Key, setup: &Setup) -> Clocks {
        self.attempts[key].clocks(&self.shared.sequences[key], self.provider, setup, self.dice)
    }

    /// When the gateway's idle timeout would end an attempt, if no more bytes came.
    pub fn idle_deadline(&mut self, key: Key, clocks: &Clocks, setup: &Setup, now: Nanos) -> Nanos {
        let is_kept_alive = setup.pulse() <= setup.gateway.idle_timeout && self.attempts[key].first_pulse(setup) <= now;
        if setup.gateway.idle_timeout == Nanos::NEVER || is_kept_alive {
            return Nanos::NEVER;
        }
        let (generated, last_token) = match self.attempts[key].stage {
            Stage::Engine | Stage::Cancelling => {
                self.servers[self.attempts[key].replica as usize].replica.progress(key, now, &mut self.shared)
            }
            _ => (self.shared.sequences[key].generated, self.shared.sequences[key].last_token),
        };
        let chunk = self.provider.rules.stream_interval.max(self.shared.terms.buffer);
        let last_chunk = self.shared.sequences[key].last_chunk(generated, last_token, chunk);
        self.attempts[key].last_byte(clocks, last_chunk, setup, now) + setup.gateway.idle_timeout
    }

    /// Takes note of an attempt that is on its way.
    pub fn expect(&mut self, attempt: Attempt, request: &Request, id: u64, agenda: &mut Agenda) -> Key {
        let terms = Terms { max_tokens: attempt.call.and(self.shared.terms.max_tokens), ..self.shared.terms };
        let key = self.shared.sequences.insert(Sequence::new(id, request, terms, self.shared.rules));
        if request.prefix.last().is_some_and(|piece| piece.end < self.provider.min_cached) {
            self.shared.sequences[key].bypass_cache();
        }
        self.attempts.insert(key, attempt);
        let turn = agenda.turn();
        agenda.add(attempt.arrival(), Event::Arrive { provider: self.index, turn, key });
        key
    }

    /// An attempt that has to wait for its replica to load arrives a second time, when that is done.
    pub fn arrive(&mut self, key: Key, now: Nanos, agenda: &mut Agenda) {
        let (provider, turn) = (self.index, agenda.turn());
        let replica = match self.stage(key) {
            Stage::Travelling => match self.admit(key, now) {
                Ok(replica) => replica,
                Err(refusal) => {
                    self.attempts[key].refusal = Some((refusal, now));
                    return self.shared.ended.push(key);
                }
            },
            Stage::Intake => self.attempts[key].replica,
            // Its cancellation came first.
            _ => return,
        };
        (self.attempts[key].stage, self.attempts[key].replica) = (Stage::Intake, replica);
        let (server, sequence) = (&mut self.servers[replica as usize], &mut self.shared.sequences[key]);
        let (ready, loaded) = (server.uptime.ready.max(now), server.uptime.occupy(now, self.provider.loading.page_in));
        if loaded > now {
            sequence.charge(Part::ColdStart, ready - now);
            sequence.charge(Part::PageIn, loaded - ready);
            return agenda.add(loaded, Event::Arrive { provider, turn, key });
        }
        server.intake_free = server.intake_free.max(now) + self.provider.front_end.intake(sequence.prompt);
        sequence.charge(Part::FrontEnd, server.intake_free - now);
        agenda.add(server.intake_free, Event::Enqueue { provider, turn, key });
    }

    /// The replica that takes an attempt. Rate limits are ours alone, not other tenants'.
    fn admit(&mut self, key: Key, now: Nanos) -> Result<u32, Refusal> {
        let (provider, &Sequence { id, prompt, .. }) = (self.provider, &self.shared.sequences[key]);
        let is_ours = self.attempts[key].call.is_some();
        if provider
            .incident
            .is_some_and(|incident| incident.slowdown.is_none() && (incident.from..incident.until).contains(&now))
        {
            return Err(Refusal::Down);
        }
        if prompt >= provider.rules.context {
            return Err(Refusal::TooLong);
        }
        if is_ours && !self.quota.has_room(prompt, now) {
            return Err(Refusal::RateLimit);
        }
        let chosen = self.router.choose(id);
        let replica =
            if self.servers[chosen as usize].uptime.is_ready(now) { chosen } else { self.divert(chosen, id, now) };
        let waiting = || self.router.load(replica) - self.servers[replica as usize].replica.running();
        if provider.limits.queue.is_some_and(|most| waiting() >= most) {
            return Err(Refusal::QueueFull);
        }
        if is_ours {
            self.quota.charge([1, prompt], now);
        }
        self.router.assign(replica);
        self.usage.longest_prompt = self.usage.longest_prompt.max(prompt);
        Ok(replica)
    }

    /// Nobody waits for a replica to load while another is ready. If that one is busy, a cold one starts to load all the same.
    fn divert(&mut self, chosen: u32, id: u64, now: Nanos) -> u32 {
        let (replicas, uptime) = (0..self.provider.replicas, |replica: &u32| &self.servers[*replica as usize].uptime);
        let ready = replicas
            .clone()
            .filter(|replica| uptime(replica).is_ready(now))
            .min_by_key(|&replica| self.router.load(replica));
        let wanted = match ready {
            None => Some(chosen).filter(|chosen| uptime(chosen).is_cold(now)),
            Some(ready) if self.router.load(ready) > 0 => {
                [chosen].into_iter().chain(replicas).find(|replica| uptime(replica).is_cold(now))
            }
            Some(_) => None,
        };
        if let Some(server) = wanted.map(|replica| &mut self.servers[replica as usize]) {
            if !server.uptime.is_new() {
                server.replica = Replica::new(&self.shared, &[]);
            }
            self.usage.replica_seconds += server.uptime.between(self.warmup, now).secs();
            self.usage.cold_starts += u64::from(now >= self.warmup);
            server.uptime.load(now, Nanos(self.provider.loading.cold_start.draw(self.dice, Purpose::ColdStart, id)));
        }
        ready.unwrap_or(chosen)
    }

    /// Returns the replica that needs attending to.
    pub fn enqueue(&mut self, key: Key, now: Nanos) -> Option<u32> {
        // It is gone if its cancellation overtook it in the front end.
        let attempt = self.attempts.get_mut(key).filter(|attempt| attempt.stage == Stage::Intake)?;
        attempt.stage = Stage::Engine;
        let replica = attempt.replica;
        self.servers[replica as usize].replica.accept(key, now, &mut self.shared);
        Some(replica)
    }

    /// The gateway closes an attempt's connection. A server that does not notice runs on with what it has got.
    pub fn hang_up(&mut self, key: Key, now: Nanos, agenda: &mut Agenda) {
        let news = now + self.attempts[key].outbound;
        if self.provider.aborts || news < self.attempts[key].arrival() {
            let turn = agenda.turn();
            agenda.add(news, Event::Cancel { provider: self.index, turn, key });
        }
    }

    /// Returns the replica that needs attending to.
    pub fn cancel(&mut self, key: Key, now: Nanos) -> Option<u32> {
        match self.stage(key) {
            Stage::Travelling | Stage::Intake => self.shared.ended.push(key),
            Stage::Engine => {
                self.attempts[key].stage = Stage::Cancelling;
                let replica = self.attempts[key].replica;
                self.servers[replica as usize].replica.cancel(key, now, &mut self.shared);
                return Some(replica);
            }
            Stage::Cancelling | Stage::Done => {}
        }
        None
    }

    /// Begins the provider's incident, and returns the attempts that it breaks off.
    pub fn begin_incident(&mut self, now: Nanos, agenda: &mut Agenda) -> Vec<Key> {
        for replica in 0..self.provider.replicas {
            self.servers[replica as usize].replica.interrupt(now, &mut self.shared);
            self.set_alarm(replica, agenda);
        }
        let is_down = self.shared.slowdown.is_none();
        let held = self
            .attempts
            .iter_mut()
            .filter(|(_, attempt)| is_down && matches!(attempt.stage, Stage::Intake | Stage::Engine));
        let break_off = |(key, attempt): (Key, &mut Attempt)| {
            attempt.refusal = Some((Refusal::Down, now));
            let turn = agenda.turn();
            agenda.add(now, Event::Cancel { provider: self.index, turn, key });
            key
        };
        held.map(break_off).collect()
    }

    /// Answers a `Wake`. Returns whether it was the one that counts.
    pub fn wake(&mut self, replica: u32, now: Nanos) -> bool {
        let server = &mut self.servers[replica as usize];
        let counts = server.alarm == now;
        if counts {
            server.alarm = Nanos::NEVER;
            server.replica.wake(now, &mut self.shared);
        }
        counts
    }

    pub fn begin_step(&mut self, replica: u32, now: Nanos, agenda: &mut Agenda) {
        let server = &mut self.servers[replica as usize];
        server.beginning = false;
        server.replica.begin(now, &mut self.shared);
        self.set_alarm(replica, agenda);
    }

    /// Sees to it that a replica is woken in time, or begins a step after all else that happens `now`.
    pub fn attend(&mut self, replica: u32, now: Nanos, agenda: &mut Agenda) {
        let server = &mut self.servers[replica as usize];
        if server.replica.alarm().is_some() {
            self.set_alarm(replica, agenda);
        } else if agenda.is_clear(now) {
            self.begin_step(replica, now, agenda);
        } else if !std::mem::replace(&mut server.beginning, true) {
            agenda.add(now, Event::BeginStep { provider: self.index, replica });
        }
    }

    fn set_alarm(&mut self, replica: u32, agenda: &mut Agenda) {
        let server = &mut self.servers[replica as usize];
        let alarm = server.replica.alarm().map(|alarm| alarm.min(Nanos::HORIZON + Nanos(1)));
        if let Some(alarm) = alarm.filter(|&alarm| alarm < server.alarm) {
            server.alarm = alarm;
            agenda.add(alarm, Event::Wake { provider: self.index, replica });
        }
    }

    /// Ends the server's side of an attempt in `shared.ended`.
    pub fn release(&mut self, key: Key, now: Nanos) {
        let attempt = &mut self.attempts[key];
        let replica = attempt.replica;
        if std::mem::replace(&mut attempt.stage, Stage::Done) != Stage::Travelling {
            if self.router.release(replica) == 0 {
                self.servers[replica as usize].uptime.vacate(now);
            }
            if attempt.call.is_some() {
                // Output counts when it is known. That may overdraw the bucket.
                self.quota.charge([0, self.shared.sequences[key].generated], now);
            }
        }
    }

    /// Forgets an attempt, and meters it if it counts.
    pub fn close(&mut self, key: Key, is_counted: bool, is_wasted: bool) {
        if is_counted {
            let (attempt, sequence) = (&self.attempts[key], &self.shared.sequences[key]);
            self.usage.preemptions += u64::from(sequence.preemptions);
            let refusal = attempt.refusal.map(|(refusal, _)| refusal);
            self.usage.add_attempt(books::metered(sequence, self.provider.rules.block_size), refusal, is_wasted);
        }
        self.attempts.remove(key);
        self.shared.sequences.remove(key);
    }

    pub fn read(&mut self, time: Nanos) -> Reading {
        let mut reading = Reading { time, ..Reading::default() };
        for (replica, server) in (0..).zip(&mut self.servers) {
            reading.kv_blocks += server.replica.blocks_held(time, &mut self.shared);
            reading.running += server.replica.running();
            reading.waiting += self.router.load(replica) - server.replica.running();
        }
        reading
    }

    /// Brings every sequence's record up to date, when a run is stopped after the events of `now`.
    pub fn halt(&mut self, now: Nanos) {
        self.servers.iter_mut().for_each(|server| server.replica.halt(now, &mut self.shared));
    }

    /// What it did in a run whose last response came at `end`.
    pub fn finish(self, end: Nanos) -> (Usage, Gaps) {
        let mut usage = Usage { busy: self.shared.busy, kv_full_batch: self.shared.kv_full_batch, ..self.usage };
        usage.replica_seconds +=
            self.servers.iter().map(|server| server.uptime.between(self.warmup, end).secs()).sum::<f64>();
        usage.seconds = (end.max(self.warmup) - self.warmup).secs();
        (usage, self.shared.gaps)
    }

    fn stage(&self, key: Key) -> Stage {
        self.attempts.get(key).map_or(Stage::Done, |attempt| attempt.stage)
    }
}
