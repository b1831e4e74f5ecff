//! A replica: one engine, with `dp` attention ranks.
//!
//! Ranks that share experts step together, as one `Core`. A dense model's ranks never meet, so each is a core of its own.

mod cohort;
mod core;
mod gate;
mod handoff;
mod ledger;
mod rank;
mod reserve;
mod rules;
mod scheduler;
mod sequence;
mod shared;
mod slowdown;
mod speculation;
mod stream;
#[cfg(test)]
mod tests;

pub use handoff::Held;
pub use rules::{Habits, Reserve, Role, Rules, UNLIMITED, UNLIMITED_BLOCKS, Window};
pub use sequence::{Key, MaxTokens, Sequence, Terms};
pub use shared::Shared;
pub use slowdown::Slowdown;
pub use speculation::Speculation;

use self::core::Core;
use crate::kv::Piece;
use crate::time::Nanos;

#[derive(Debug)]
pub struct Replica<'a> {
    cores: Vec<Core<'a>>,
    /// Whether something has happened to each core that its scheduler has yet to see.
    stirred: Vec<bool>,
}

impl<'a> Replica<'a> {
    /// A replica whose ranks have `warm` in their caches. `meter` is its pool's place in `Shared::meters`.
    pub fn new(rules: &'a Rules, meter: usize, slowdowns: &[Slowdown], shared: &Shared, warm: &[Piece]) -> Self {
        let cores =
            (0..rules.ranks / rules.ranks_in_step()).map(|_| Core::new(rules, meter, slowdowns.to_vec(), shared, warm));
        Self { stirred: vec![false; cores.len()], cores: cores.collect() }
    }

    /// Forgets its requests and its cache.
    pub fn reset(&mut self, shared: &Shared) {
        self.cores.iter_mut().for_each(|core| core.reset(shared));
    }

    /// When it must next be looked at; `None` if no step is in flight.
    pub fn alarm(&self) -> Option<Nanos> {
        self.cores.iter().filter_map(Core::alarm).min()
    }

    /// Whether some core is between steps, and may have work for another.
    pub fn may_begin(&self) -> bool {
        self.cores.iter().zip(&self.stirred).any(|(core, &is_stirred)| is_stirred && core.alarm().is_none())
    }

    /// The requests in its batches.
    pub fn running(&self) -> u32 {
        self.cores.iter().map(Core::running).sum()
    }

    /// Those, and the ones whose KV is on its way to it.
    pub fn seated(&self) -> u32 {
        self.cores.iter().map(Core::seated).sum()
    }

    /// The KV blocks that are held once the events of `now` are over. Looking changes no result.
    pub fn blocks_held(&mut self, now: Nanos, shared: &mut Shared) -> u64 {
        self.cores.iter_mut().map(|core| core.blocks_held(now, shared)).sum()
    }

    /// How many tokens one of its sequences has by now, and when it got the last. Looking changes no result.
    pub fn progress(&mut self, key: Key, now: Nanos, shared: &mut Shared) -> (u32, Nanos) {
        self.cores[shared.sequences[key].core as usize].progress(key, now, shared)
    }

    /// For each rank, its requests and the tokens that its cache has of a sequence. Looking changes no result.
    pub fn hits(&mut self, key: Key, now: Nanos, shared: &mut Shared) -> impl Iterator<Item = (u32, u32)> {
        self.cores.iter_mut().for_each(|core| core.catch_up(now, shared));
        let sequence = &shared.sequences[key];
        self.cores.iter_mut().flat_map(|core| &mut core.ranks).map(move |rank| {
            rank.pool.advance(now);
            (rank.requests(), rank.pool.lookup(sequence.pieces(), sequence.length()).tokens)
        })
    }

    /// Hands a request to this rank, or else to the one that has the fewest.
    pub fn accept(&mut self, key: Key, rank: Option<u32>, now: Nanos, shared: &mut Shared) {
        let requests = (0..).zip(self.cores.iter().flat_map(|core| &core.requests));
        let rank = rank.or_else(|| Some(requests.min_by_key(|(_, requests)| **requests)?.0)).unwrap_or(0);
        let (sequence, each) = (&mut shared.sequences[key], self.cores[0].ranks.len() as u32);
        (sequence.core, sequence.rank) = (rank / each, rank % each);
        self.stir(rank / each).accept(key, now, shared);
    }

    /// Drops an accepted request before the next step.
    pub fn cancel(&mut self, key: Key, now: Nanos, shared: &mut Shared) {
        self.stir(shared.sequences[key].core).cancel(key, now, shared);
    }

    /// Begins a step on each core that is between steps, and has work.
    pub fn begin(&mut self, now: Nanos, shared: &mut Shared) {
        for (core, is_stirred) in self.cores.iter_mut().zip(&mut self.stirred) {
            if *is_stirred && core.alarm().is_none() {
                core.begin(now, shared);
                *is_stirred = core.alarm().is_some();
            }
        }
    }

    /// Answers the alarm, and ends the steps whose time has come.
    pub fn wake(&mut self, now: Nanos, shared: &mut Shared) {
        self.cores.iter_mut().for_each(|core| core.wake(now, shared));
    }

    /// Brings every sequence's record up to date, when a run is stopped after the events of `now`.
    pub fn halt(&mut self, now: Nanos, shared: &mut Shared) {
        self.cores.iter_mut().for_each(|core| core.halt(now, shared));
    }

    /// Makes the schedulers decide again after the steps that are in flight `now`.
    pub fn interrupt(&mut self, now: Nanos, shared: &mut Shared) {
        self.cores.iter_mut().for_each(|core| core.interrupt(now, shared));
    }

    fn stir(&mut self, core: u32) -> &mut Core<'a> {
        self.stirred[core as usize] = true;
        &mut self.cores[core as usize]
    }
}
