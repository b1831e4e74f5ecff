//! The work that attempts cause: what providers bill for it, and how much of it was lost.

use super::Simulation;
use super::attempt::{Attempt, Stage};
use super::call::State;
use crate::engine::{Sequence, SequenceKey};
use crate::record::Metered;

/// The work that engines did for one or more attempts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub cached: u32,
    pub prefilled: u32,
    pub reasoning: u32,
    pub answer: u32,
    pub preemptions: u32,
}

impl Work {
    pub fn of(sequence: &Sequence) -> Self {
        let (reasoning, answer) = sequence.output.by_kind();
        let prefilled = sequence.computed.max(sequence.lost).min(sequence.prompt).saturating_sub(sequence.cached);
        Self { cached: sequence.cached, prefilled, reasoning, answer, preemptions: sequence.preemptions }
    }

    pub fn add(&mut self, other: Self) {
        self.cached = self.cached.max(other.cached);
        self.prefilled = self.prefilled.saturating_add(other.prefilled);
        self.reasoning = self.reasoning.saturating_add(other.reasoning);
        self.answer = self.answer.saturating_add(other.answer);
        self.preemptions = self.preemptions.saturating_add(other.preemptions);
    }
}

/// What a provider bills: the whole prompt once its prefill has begun, and every token generated.
pub fn metered(sequence: &Sequence, block_size: u32) -> Metered {
    if sequence.turn == 0 {
        return Metered::default();
    }
    let cacheable = sequence.prefix.last().map_or(0, |segment| segment.end - segment.end % block_size);
    let cache_write = cacheable.saturating_sub(sequence.cached);
    let (reasoning, answer) = sequence.output.by_kind();
    Metered {
        input: (sequence.prompt - sequence.cached - cache_write).into(),
        cache_write: cache_write.into(),
        cache_read: sequence.cached.into(),
        reasoning: reasoning.into(),
        answer: answer.into(),
    }
}

impl Simulation<'_> {
    pub(super) fn close_if_done(&mut self, provider: u8, attempt: SequenceKey) {
        if self.fleets[usize::from(provider)].attempts[attempt].stage == Stage::Done {
            self.close_lost(provider, attempt);
        }
    }

    /// Counts the work of an attempt whose response nobody takes.
    pub(super) fn close_lost(&mut self, provider: u8, attempt: SequenceKey) {
        let fleet = &mut self.fleets[usize::from(provider)];
        let (&Attempt { call: key, is_awaited, .. }, sequence) = fleet.get(attempt);
        let Some(key) = key else { return fleet.close(attempt, false, false) };
        let call = &mut self.calls[key];
        call.lost.add(Work::of(sequence));
        call.open -= 1;
        // An attempt that is still awaited was stopped by the run's end, so its work is not wasted.
        fleet.close(attempt, call.counts(self.counted_from), !is_awaited);
        if let (0, State::Ended(record)) = (call.open, &call.state) {
            let record = (**record).clone();
            self.file(key, record);
        }
    }
}
