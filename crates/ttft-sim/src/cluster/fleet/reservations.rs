//! SGLang's order between two pools: the decode pool reserves room for a request before its prompt is computed.
//!
//! The real engine reserves on the replica that will decode. Here the reservations are counted for the whole pool.

use std::collections::VecDeque;

use slotmap::SecondaryMap;

use super::Fleet;
use crate::cluster::events::{Event, EventQueue};
use crate::engine::SequenceKey;
use crate::record::Part;
use crate::time::Nanos;

/// A reservation is for the prompt and so many tokens of output: `num_reserved_decode_tokens`.
const OUTPUT_TOKENS: u64 = 512;
/// A rank that has at most so many slots gives out three reservations for each.
const FEW_SLOTS: u32 = 32;

#[derive(Clone, Default)]
pub struct Reservations {
    /// The tokens of each reservation, and their sum.
    held: SecondaryMap<SequenceKey, u64>,
    tokens: u64,
    /// The attempts that wait for a reservation, each with the time since when. Some may have ended meanwhile.
    queue: VecDeque<(SequenceKey, Nanos)>,
    waiting: SecondaryMap<SequenceKey, ()>,
}

impl Reservations {
    pub fn waiting(&self) -> u32 {
        self.waiting.len() as u32
    }
}

impl Fleet<'_> {
    /// Whether an attempt may go on to its replica. If not, it arrives again once it has its reservation.
    pub(super) fn has_decode_room(&mut self, key: SequenceKey, now: Nanos) -> bool {
        let is_needed = self.provider.prefill.is_some() && self.provider.pool.scheduler.policy.reserves_decode;
        if !is_needed
            || self.reservations.held.contains_key(key)
            || self.reservations.waiting() == 0 && self.reserve(key)
        {
            return true;
        }
        self.reservations.queue.push_back((key, now));
        self.reservations.waiting.insert(key, ());
        false
    }

    /// Gives up an attempt's reservation, or its place in the queue for one. Those that wait then take what room there is.
    pub(super) fn unreserve(&mut self, key: SequenceKey, now: Nanos, events: &mut EventQueue) {
        self.reservations.tokens -= self.reservations.held.remove(key).unwrap_or(0);
        self.reservations.waiting.remove(key);
        while let Some(&(next, since)) = self.reservations.queue.front() {
            if self.reservations.waiting.contains_key(next) {
                if !self.reserve(next) {
                    break;
                }
                self.reservations.waiting.remove(next);
                self.shared.sequences[next].charge(Part::DecodeWait, now - since);
                let turn = events.turn();
                events.add(now, Event::Arrive { provider: self.index, turn, key: next });
            }
            self.reservations.queue.pop_front();
        }
    }

    /// Makes a reservation if there is room. A request that is alone always gets one.
    fn reserve(&mut self, key: SequenceKey) -> bool {
        let (scheduler, reservations) = (&self.provider.pool.scheduler, &mut self.reservations);
        let ranks = self.groups[0].router.members().max(1) as u64 * u64::from(scheduler.ranks);
        let slots = u64::from(scheduler.max_num_seqs) * if scheduler.max_num_seqs <= FEW_SLOTS { 3 } else { 1 };
        let memory = scheduler.kv_blocks.saturating_mul(ranks * u64::from(scheduler.block_size));
        let (tokens, count) =
            (u64::from(self.shared.sequences[key].prompt) + OUTPUT_TOKENS, reservations.held.len() as u64);
        let fits = count == 0 || count < slots * ranks && reservations.tokens + tokens <= memory;
        if fits {
            reservations.held.insert(key, tokens);
            reservations.tokens += tokens;
        }
        fits
    }
}
