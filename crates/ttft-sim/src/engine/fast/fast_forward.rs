//! Steps that only repeat the one before them.
//!
//! While a batch just decodes, the core falls behind the clock. It walks through the steps that it has missed when it is
//! next looked at, without asking the scheduler.

use crate::engine::attribution::Ledger;
use crate::engine::batch::DecodeGroup;
use crate::engine::core::EngineCore;
use crate::engine::rank::Rank;
use crate::engine::{Reserve, SequenceKey, SharedState, Stop};
use crate::time::Nanos;

impl EngineCore<'_> {
    /// How many steps after the one just planned would be planned alike, if no request comes or goes.
    pub fn repeats(&self, shared: &SharedState) -> u64 {
        if self.time.is_single_use {
            return 0;
        }
        self.ranks
            .iter()
            .try_fold(u64::MAX, |most, rank| Some(rank.repeats(shared).min(most)).filter(|&most| most > 0))
            .unwrap_or(0)
    }

    /// When the core must next be woken, or `None` between steps. Repeated steps only get longer as their context grows,
    /// so the alarm is never later than the end of the last of them.
    pub fn alarm(&self) -> Option<Nanos> {
        self.step
            .map(|step| step.end + (step.end - step.start) * step.repeats)
            .into_iter()
            .chain(self.pipeline.next_end())
            .min()
    }

    /// Makes the schedulers decide again after the step that is in flight `now`.
    pub fn interrupt(&mut self, now: Nanos, shared: &mut SharedState) {
        self.catch_up(now, shared);
        if let Some(step) = &mut self.step {
            step.repeats = 0;
        }
    }

    /// Brings every sequence's record up to date, when a run is stopped after the events of `now`.
    pub fn halt(&mut self, now: Nanos, shared: &mut SharedState) {
        self.catch_up(now + Nanos(1), shared);
        self.ranks.iter_mut().for_each(|rank| rank.dissolve_cohort(&mut shared.sequences));
    }

    /// How many tokens a sequence has by now, and when it got the last. Looking changes no result.
    pub fn progress(&mut self, key: SequenceKey, now: Nanos, shared: &mut SharedState) -> (u32, Nanos) {
        self.catch_up(now, shared);
        let (output, home) = (&shared.sequences[key].output, shared.sequences[key].home);
        let ends_now = self.step.is_some_and(|step| step.end == now);
        let Some(joined) = home.in_cohort_since else {
            let sequence = &shared.sequences[key];
            let verifying =
                sequence.yield_place.zip(shared.yields.as_ref()).filter(|_| ends_now && sequence.scheduled > 0);
            return verifying.map_or((output.generated, output.last_token), |(place, yields)| {
                (output.generated + yields.tokens(place, 1), now)
            });
        };
        let cohort = &self.ranks[home.rank as usize].cohort;
        let generated = output.generated + (cohort.steps() - joined) as u32;
        if ends_now { (generated + 1, now) } else { (generated, cohort.last_token) }
    }

    /// Walks through the repeated steps that ended before `now`.
    pub fn catch_up(&mut self, now: Nanos, shared: &mut SharedState) {
        let Some(step) = self.step.as_mut().filter(|step| step.end < now) else { return };
        if self.config.speculation.is_some() {
            return self.catch_up_with_drafts(now, shared);
        }
        let decodes = self.shapes.iter().map(|shape| shape.decodes).sum();
        let (from, mut steps, mut slowest_total) = (step.start, 0, Nanos::ZERO);
        let mut slowest = self.time.slowest(&self.shapes, 0);
        let (mut length, mut end) = (step.end - step.start, step.end);
        while end < now {
            self.stream.add(end, length, decodes, &mut shared.gaps);
            self.stream.end_step(end, &mut shared.gaps);
            slowest_total += slowest;
            steps += 1;
            slowest = self.time.slowest(&self.shapes, steps);
            length = self.time.duration(slowest);
            end += length;
        }
        (step.start, step.end, step.repeats) = (end - length, end, step.repeats - steps);
        self.receiving.pass(steps, || false);
        self.balancing.pass(steps, &self.ranks);
        for (index, (rank, shape)) in self.ranks.iter_mut().zip(&mut self.shapes).enumerate() {
            let overheads = self.time.overheads(index, shape, steps, slowest_total);
            let spent = Ledger::of_decodes(step.start - from, overheads, rank.is_kv_blocked());
            spent.add_to(&mut shared.meters[self.meter].busy, Nanos::ZERO);
            rank.repeat(steps, spent);
            *shape = rank.cohort.shape();
        }
    }
}

impl Rank<'_> {
    /// The steps end before a member of the cohort reaches a milestone, and before the free blocks run out.
    fn repeats(&self, shared: &SharedState) -> u64 {
        let scheduler = &self.scheduler;
        if let Some(speculation) = scheduler.config.speculation.filter(|_| !scheduler.running.is_empty()) {
            let is_settled = self.inbox.is_empty() && scheduler.leaving.is_empty() && self.will_stop_again();
            return if is_settled { self.repeats_with_drafts(speculation.draft_tokens, shared) } else { 0 };
        }
        let is_settled = scheduler.running.is_empty() && self.inbox.is_empty() && scheduler.leaving.is_empty();
        let was_stalled = self.cohort.size() > 0 && self.cohort.last_token != self.ledger.elapsed;
        if is_settled && !was_stalled && self.will_stop_again() {
            self.cohort.later_steps_within(scheduler.pool.free(), self.cohort.steps_to_milestone() - 1)
        } else {
            0
        }
    }

    /// Whether admission keeps stopping for the same reason, for as long as the same sequences decode.
    fn will_stop_again(&self) -> bool {
        let (config, pool) = (self.scheduler.config, &self.scheduler.pool);
        // A hit that shrinks can change the reason: a prompt that must run whole may then lack budget instead.
        let is_stable = |hit_tokens: u32| hit_tokens == 0 || config.chunked_prefill && !pool.is_volatile();
        match self.scheduler.batch.stop {
            Stop::EmptyQueue => true,
            // An empty rank begins a new static batch at its next step.
            _ if config.static_batching && self.batch_size() == 0 => false,
            Stop::TokenBudget => true,
            Stop::Slots | Stop::Full => !config.policy.stays_full || self.scheduler.admission.is_shut(),
            Stop::Memory(hit) => is_stable(hit.tokens),
            // An expected reserve shrinks by itself. Evicting a hit's free block can uncover a copy that is held.
            Stop::Reserve(hit) => {
                config.policy.reserve == Reserve::All && hit.free_blocks == 0 && is_stable(hit.tokens)
            }
            Stop::Preemption | Stop::Paused => false,
        }
    }

    /// Ends so many of the steps that `repeats` promised, and schedules the one after them.
    fn repeat(&mut self, steps: u64, spent: Ledger) {
        self.scheduler.pool.take(self.cohort.later_demand(steps));
        self.scheduler.admission.pass_decodes(if self.cohort.size() > 0 { steps } else { 0 });
        self.ledger += spent;
        self.cohort.advance(steps, self.ledger.elapsed);
    }
}
