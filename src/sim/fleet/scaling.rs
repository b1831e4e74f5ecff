//! Autoscaling, after Kubernetes' horizontal pod autoscaler: up at once, and down to the most that was wished of late.

use std::collections::VecDeque;

use super::{Duty, Fleet};
use crate::random::Purpose;
use crate::replica::Role;
use crate::sim::agenda::{Agenda, Event};
use crate::time::Nanos;

/// Kubernetes leaves the size alone while the signal is within this share of its target.
const TOLERANCE: f64 = 0.1;
/// In one look it grows to twice the size at most, or to this many replicas (`calculateScaleUpLimit`).
const LEAST_GROWTH_LIMIT: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Autoscale {
    pub signal: Signal,
    pub min: u32,
    pub max: u32,
    /// Between two looks at the signal.
    pub interval: Nanos,
    /// From a look until replicas begin to load, or to drain.
    pub delay: Nanos,
    /// How long a wish for replicas holds.
    pub cooldown: Nanos,
}

/// What is measured, with its target.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// Waiting requests for each replica.
    Queue(f64),
    /// The share of slots or of KV memory that requests want; in a prefill pool, the share of time in steps.
    Utilization(f64),
}

#[derive(Debug)]
pub struct Scaler {
    /// The wishes that hold, and that no later one exceeds: so the first is the largest.
    wishes: VecDeque<(Nanos, u32)>,
    ordered: u32,
    /// The pool's time in steps at the last look.
    busy: Nanos,
}

impl Scaler {
    pub fn new(replicas: u32) -> Self {
        Self { wishes: VecDeque::from([(Nanos::ZERO, replicas)]), ordered: replicas, busy: Nanos::ZERO }
    }

    fn decide(&mut self, wish: u32, cooldown: Nanos, now: Nanos) -> u32 {
        while self.wishes.pop_front_if(|(made, _)| *made + cooldown <= now).is_some() {}
        while self.wishes.pop_back_if(|(_, earlier)| *earlier <= wish).is_some() {}
        self.wishes.push_back((now, wish));
        self.wishes[0].1
    }
}

impl Fleet<'_> {
    /// Looks at a pool's signal, and orders another size if that is called for.
    pub fn tick(&mut self, pool: u8, now: Nanos, agenda: &mut Agenda) {
        let (provider, group) = (self.index, usize::from(pool));
        let Some(scaling) = self.groups[group].pool.autoscale else { return };
        let current = self.with_duty(group, &[Duty::Loading, Duty::Serving]).len() as u32;
        let wanted = match scaling.signal {
            Signal::Queue(target) => {
                f64::from(self.groups[group].servers.clone().map(|at| self.waiting(at)).sum::<u32>()) / target
            }
            Signal::Utilization(target) => self.demand(group, scaling.interval, now) / target,
        };
        let wish = match scaling.signal {
            _ if (wanted / f64::from(current) - 1.0).abs() <= TOLERANCE => current,
            // An empty queue does not say how many replicas are idle, so they go one at a time.
            Signal::Queue(_) => (wanted.ceil() as u32).max(current.saturating_sub(1)),
            Signal::Utilization(_) => wanted.ceil() as u32,
        };
        let scaler = &mut self.groups[group].scaler;
        let most = (2 * current).max(LEAST_GROWTH_LIMIT).max(scaler.ordered);
        let replicas = scaler.decide(wish.min(most).clamp(scaling.min, scaling.max), scaling.cooldown, now);
        if std::mem::replace(&mut scaler.ordered, replicas) != replicas || current != replicas {
            agenda.add(now + scaling.delay, Event::Resize { provider, pool, replicas });
        }
        agenda.add(now + scaling.interval, Event::Tick { provider, pool });
    }

    /// How many replicas the pool's requests would fill. Those that wait are taken to be like those that run.
    fn demand(&mut self, group: usize, interval: Nanos, now: Nanos) -> f64 {
        let (rules, servers) = (&self.groups[group].pool.rules, self.groups[group].servers.clone());
        let ranks = f64::from(rules.ranks);
        if rules.role == Role::Prefill {
            let busy = self.shared.meters[group].stepping;
            return (busy - std::mem::replace(&mut self.groups[group].scaler.busy, busy)).secs() / interval.secs();
        }
        let (mut load, mut running, mut blocks) = (0, 0, 0);
        for at in servers {
            load += self.load(at);
            let replica = &mut self.servers[at as usize].replica;
            (running, blocks) = (running + replica.seated(), blocks + replica.blocks_held(now, &mut self.shared));
        }
        let each = (blocks as f64 / f64::from(running.max(1)) / rules.kv_blocks as f64)
            .max(1.0 / f64::from(rules.max_num_seqs));
        f64::from(load) * each / ranks
    }

    /// A pool's living servers that have one of these duties, in the order of the duties.
    fn with_duty(&self, group: usize, duties: &[Duty]) -> Vec<u32> {
        let having = |&duty: &Duty| {
            let servers = self.groups[group].servers.clone();
            servers.filter(move |&at| self.servers[at as usize].duty == duty && self.servers[at as usize].outages == 0)
        };
        duties.iter().flat_map(having).collect()
    }

    /// Those that drain are taken back before others start. Those that load go first, and then the least loaded.
    pub fn resize(&mut self, pool: u8, replicas: u32, now: Nanos, agenda: &mut Agenda) {
        let (group, replicas) = (usize::from(pool), replicas as usize);
        let mut active = self.with_duty(group, &[Duty::Loading, Duty::Serving]);
        for at in
            self.with_duty(group, &[Duty::Draining, Duty::Off]).into_iter().take(replicas.saturating_sub(active.len()))
        {
            match self.servers[at as usize].duty {
                Duty::Draining => self.assign_duty(at, Duty::Serving),
                _ => self.start(at, now, agenda),
            }
        }
        active
            .sort_by_key(|&at| (self.servers[at as usize].duty == Duty::Serving, self.load(at), std::cmp::Reverse(at)));
        for &at in &active[..active.len().saturating_sub(replicas)] {
            if self.load(at) == 0 { self.dismiss(at, now) } else { self.assign_duty(at, Duty::Draining) }
        }
        let up = self.groups[group].servers.clone().filter(|&at| self.servers[at as usize].duty != Duty::Off).count();
        let most = &mut self.usage.pools[group].most_replicas;
        *most = (*most).max(up as u32);
    }

    pub(super) fn start(&mut self, at: u32, now: Nanos, agenda: &mut Agenda) {
        let loading = &self.groups[self.servers[at as usize].group].pool.loading;
        let cold_start = Nanos(loading.cold_start.draw(self.dice.within(now.0), Purpose::Restart, at.into()));
        self.begin_loading(at, cold_start, now);
        self.assign_duty(at, Duty::Loading);
        agenda.add(now + cold_start, Event::Ready { provider: self.index, server: at });
    }

    /// It has loaded, unless it was dismissed or has died since it began to.
    pub fn ready(&mut self, at: u32, now: Nanos) {
        let server = &self.servers[at as usize];
        if server.duty == Duty::Loading && server.outages == 0 && server.uptime.ready == now {
            self.assign_duty(at, Duty::Serving);
        }
    }

    pub(super) fn dismiss(&mut self, at: u32, now: Nanos) {
        self.servers[at as usize].uptime.stop(now);
        self.assign_duty(at, Duty::Off);
    }

    pub(super) fn assign_duty(&mut self, at: u32, duty: Duty) {
        self.servers[at as usize].duty = duty;
        self.enrol(at);
    }
}
