//! Continuous batching: decision for decision as vLLM makes it, with the `Habits` of the others.
//!
//! Running sequences are served first, in order of admission, and then the queue's head is
//! admitted. First come, first served is the priority policy with all priorities equal. Static
//! batching is the same with a count of seats, which only an empty batch renews.

use std::cmp::Reverse;

use super::rank::Rank;
use super::reserve::Ratio;
use super::rules::{Preemption, Reserve, Rules, UNLIMITED};
use super::sequence::{Key, Sequence, Sequences};
use crate::kv::{Hit, Text};

/// Why a step admitted no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stop {
    pub is_memory: bool,
    /// Whether it holds for as long as the same sequences decode.
    pub is_lasting: bool,
}

impl Stop {
    /// No request, no slot or no token budget.
    pub const NO_PLACE: Self = Self { is_memory: false, is_lasting: true };
    const HELD: Self = Self { is_memory: false, is_lasting: false };
    const PREEMPTED: Self = Self { is_memory: true, is_lasting: false };
}

/// The tokens that a step has left to give.
struct Budget {
    left: u32,
    /// The most for one sequence.
    cap: u32,
}

impl Budget {
    fn offer(&self, wanted: u32) -> u32 {
        wanted.min(self.cap).min(self.left)
    }
}

impl Rank {
    /// Decides the next step: sets each sequence's `scheduled`, and allocates its blocks.
    pub fn schedule(&mut self, may_admit: bool, rules: &Rules, sequences: &mut Sequences) {
        let alone = self.batch_size() as usize + self.waiting.len() == 1;
        let mut budget = Budget { left: rules.token_budget, cap: if alone { UNLIMITED } else { rules.chunk_cap } };
        if self.batch_size() == 0 {
            self.ratio = Ratio::fresh(rules, self.cohort.steps());
        }
        if rules.static_batching {
            if self.batch_size() == 0 && (self.seats == 0 || self.is_full) {
                (self.seats, self.is_full) = (u64::MAX, false);
            }
            self.seats = self.seats.min(self.waiting.len() as u64).min(rules.max_num_seqs.into());
        }
        self.is_stalled = rules.habits.prefill_first;
        if self.is_stalled {
            self.serve_prompts(&mut budget, rules, sequences);
            self.stop = self.admit_all(may_admit, &mut budget, rules, sequences);
            self.is_stalled = budget.left < rules.token_budget;
            // Such an engine's budget is for prompts alone.
            budget = Budget { left: UNLIMITED, cap: rules.token_budget };
        }
        if self.is_stalled {
            return;
        }
        if self.serve_cohort(&mut budget, rules, sequences) | self.serve_running(&mut budget, rules, sequences) {
            self.stop = Stop::PREEMPTED;
            if rules.habits.preemption == Preemption::Retract {
                self.ratio =
                    Ratio::after_retraction(self.running.iter().map(|&key| &sequences[key]), self.cohort.steps());
            }
        } else if !rules.habits.prefill_first {
            self.stop = self.admit_all(may_admit, &mut budget, rules, sequences);
        }
    }

    /// Goes on with the prompts that are under way, as far as they fit.
    fn serve_prompts(&mut self, budget: &mut Budget, rules: &Rules, sequences: &mut Sequences) {
        for at in 0..self.running.len() {
            let sequence = &mut sequences[self.running[at]];
            let tokens = budget.offer(sequence.uncomputed());
            if !sequence.is_decoding() && self.pool.shortfall(&sequence.blocks, tokens) <= self.pool.free() {
                self.grant(sequence, tokens, budget, rules);
            }
        }
    }

    /// Gives each member its token, as `serve_running` would. Returns whether it had to preempt.
    fn serve_cohort(&mut self, budget: &mut Budget, rules: &Rules, sequences: &mut Sequences) -> bool {
        // Unless victims come from the end of the batch, a step that might have one serves each sequence singly.
        if rules.by_priority || rules.habits.preemption != Preemption::Last {
            let others = self.running.iter().map(|&key| &sequences[key]);
            let others: u64 =
                others.map(|other| self.pool.shortfall(&other.blocks, budget.offer(other.wanted(rules)))).sum();
            if self.cohort.next_demand() + others > self.pool.free() {
                self.dissolve_cohort(sequences);
            }
        }
        let mut demand = self.cohort.next_demand();
        let preempts = demand > self.pool.free();
        while demand > self.pool.free() {
            demand -= self.pool.free();
            self.pool.take(self.pool.free());
            if let Some(last) = self.running.is_empty().then(|| self.cohort.last()).flatten() {
                let with_last = self.cohort.next_demand();
                self.cohort.remove(last, sequences, self.ledger);
                self.running.push(last);
                demand -= with_last - self.cohort.next_demand();
            }
            self.preempt(self.running.len() - 1, rules, sequences);
        }
        self.pool.take(demand);
        budget.left -= self.cohort.len();
        preempts
    }

    /// Returns whether it had to preempt.
    fn serve_running(&mut self, budget: &mut Budget, rules: &Rules, sequences: &mut Sequences) -> bool {
        let mut preempted = false;
        let mut next = 0;
        'batch: while next < self.running.len() && budget.left > 0 {
            let key = self.running[next];
            let tokens = budget.offer(sequences[key].wanted(rules));
            while self.pool.shortfall(&sequences[key].blocks, tokens) > self.pool.free() {
                preempted = true;
                let victim = self.victim(rules, sequences);
                budget.left += self.preempt(victim, rules, sequences);
                if victim == next {
                    continue 'batch;
                }
                next -= usize::from(victim < next);
            }
            self.grant(&mut sequences[key], tokens, budget, rules);
            next += 1;
        }
        preempted
    }

    fn grant(&mut self, sequence: &mut Sequence, tokens: u32, budget: &mut Budget, rules: &Rules) {
        self.pool.grow(&mut sequence.blocks, tokens);
        if rules.habits.shares_within_step {
            self.pool.share(&mut sequence.blocks, &sequence.prefix);
        }
        sequence.scheduled = tokens;
        budget.left -= tokens;
    }

    /// The position in `running` of the sequence to preempt.
    fn victim(&self, rules: &Rules, sequences: &Sequences) -> usize {
        let mut batch = self.running.iter().map(|&key| &sequences[key]).enumerate();
        let victim = match rules.habits.preemption {
            Preemption::Last if !rules.by_priority => batch.next_back(),
            Preemption::Last => batch.max_by_key(|(_, sequence)| sequence.place),
            Preemption::Retract => batch.max_by_key(|(_, sequence)| (Reverse(sequence.generated), sequence.prompt)),
        };
        victim.map_or(0, |(position, _)| position)
    }

    /// Sends a running sequence back to the queue, and returns the tokens that it had been given.
    fn preempt(&mut self, position: usize, rules: &Rules, sequences: &mut Sequences) -> u32 {
        let key = self.running.remove(position);
        let sequence = &mut sequences[key];
        let keeps_place = rules.habits.preemption == Preemption::Last;
        self.pool.release(std::mem::take(&mut sequence.blocks), keeps_place.then(|| Text::own(sequence.id)));
        if !keeps_place {
            sequence.place.1 = self.next_turn();
        }
        sequence.lost = sequence.lost.max(std::mem::take(&mut sequence.computed));
        sequence.preemptions += 1;
        sequence.mark = self.ledger;
        self.waiting.insert((sequence.place, key));
        std::mem::take(&mut sequence.scheduled)
    }

    fn admit_all(&mut self, may_admit: bool, budget: &mut Budget, rules: &Rules, sequences: &mut Sequences) -> Stop {
        while let Some(&(_, key)) = self.waiting.first() {
            match self.admit(key, may_admit, budget, rules, sequences) {
                Ok(()) => {}
                // A static batch is as large as memory lets it be at its start.
                Err(stop) if stop.is_memory && rules.static_batching => {
                    self.is_full = true;
                    return Stop { is_lasting: true, ..stop };
                }
                Err(stop) => return stop,
            }
        }
        Stop::NO_PLACE
    }

    /// Admits the head of the queue. Nobody overtakes it, and it preempts nobody.
    #[inline(never)]
    fn admit(
        &mut self,
        key: Key,
        may_admit: bool,
        budget: &mut Budget,
        rules: &Rules,
        sequences: &mut Sequences,
    ) -> Result<(), Stop> {
        let slots_taken = self.batch_size() + (self.leaving.len() + self.arriving.len()) as u32;
        if budget.left == 0 || self.seats == 0 || slots_taken >= rules.max_num_seqs {
            return Err(Stop::NO_PLACE);
        }
        if self.is_full {
            return Err(Stop { is_memory: true, is_lasting: true });
        }
        let sequence = &sequences[key];
        if sequence.is_remote {
            return self.make_room_for(key, slots_taken, rules, sequences);
        }
        let mut hit = self.pool.lookup(sequence.pieces(), sequence.length());
        self.pool.extend(&mut hit, if rules.prefix_caching { sequence.precomputed } else { 0 });
        let wanted = (sequence.length() - hit.tokens).min(budget.cap);
        // What no step could hold is chunked even without chunked prefill.
        let whole = !rules.chunked_prefill && sequence.length() <= rules.token_budget;
        if whole && wanted > budget.left {
            return Err(Stop::NO_PLACE);
        }
        let tokens = budget.offer(wanted);
        let window = sequence.window_blocks(rules);
        let watermark = if slots_taken > 0 { rules.watermark_blocks } else { 0 };
        let needed = self.blocks_wanted(sequence, hit.tokens, tokens, rules) + hit.free_blocks + window + watermark;
        let is_short = needed > self.pool.free();
        if is_short || needed + self.blocks_promised(sequences, rules) > self.pool.free() {
            // An expected reserve shrinks by itself. Evicting a hit block can uncover a copy that is held, and so
            // costs nothing; or it can leave a whole prompt short of budget instead.
            let is_fixed = rules.habits.reserve == Reserve::All && hit.free_blocks == 0;
            let may_shrink = (whole || self.pool.is_volatile()) && hit.tokens > 0;
            let is_lasting = (is_short || is_fixed) && !may_shrink;
            return Err(Stop { is_memory: true, is_lasting });
        }
        if !may_admit {
            return Err(Stop::HELD);
        }

        self.waiting.pop_first();
        let sequence = &mut sequences[key];
        (self.ledger - sequence.mark).charge_wait(sequence);
        if sequence.preemptions == 0 {
            (sequence.cached, sequence.enqueued, sequence.admitted) =
                (hit.tokens, sequence.mark.elapsed, self.ledger.elapsed);
        }
        sequence.computed = hit.tokens;
        sequence.transfer = hit.transfer;
        self.transfer += hit.transfer;
        self.seats -= 1;
        sequence.blocks = self.pool.claim(hit, window);
        sequence.turn = self.next_turn();
        self.grant(sequence, tokens, budget, rules);
        self.running.push(key);
        Ok(())
    }

    /// Gives a prefilled sequence its slot and its blocks. Only then can its KV be sent.
    fn make_room_for(
        &mut self,
        key: Key,
        slots_taken: u32,
        rules: &Rules,
        sequences: &mut Sequences,
    ) -> Result<(), Stop> {
        // Each slot needs a token of every step.
        if !rules.habits.prefill_first && slots_taken >= rules.token_budget {
            return Err(Stop::NO_PLACE);
        }
        let sequence = &sequences[key];
        let window = sequence.window_blocks(rules);
        let watermark = if slots_taken > 0 { rules.watermark_blocks } else { 0 };
        let needed = self.blocks_wanted(sequence, 0, sequence.prompt, rules) + window + watermark;
        let is_short = needed > self.pool.free();
        if is_short || needed + self.blocks_promised(sequences, rules) > self.pool.free() {
            return Err(Stop { is_memory: true, is_lasting: is_short || rules.habits.reserve == Reserve::All });
        }
        self.waiting.pop_first();
        let sequence = &mut sequences[key];
        (self.ledger - sequence.mark).charge_wait(sequence);
        self.seats -= 1;
        sequence.blocks = self.pool.claim(Hit::default(), window);
        self.pool.grow(&mut sequence.blocks, sequence.prompt);
        self.arriving.push(key);
        self.to_fetch.push(key);
        Ok(())
    }
}
