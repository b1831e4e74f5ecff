//! Continuous batching, decision for decision as vLLM's scheduler makes it.
//!
//! Running sequences are served first, in order of admission, and then the queue's head is
//! admitted. First come, first served is the priority policy with all priorities equal.

use super::rank::Rank;
use super::rules::{Rules, UNLIMITED};
use super::sequence::Sequences;
use crate::kv::Text;

/// Why a step admitted no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    QueueEmpty,
    /// No slot, or no token budget.
    BatchFull,
    NoMemory,
    /// No memory, and a prompt that must run whole: if its cache hit is evicted, it may no longer
    /// fit the budget either.
    NoMemoryForHit,
    Preempted,
}

impl Stop {
    pub fn is_memory(self) -> bool {
        matches!(self, Self::NoMemory | Self::NoMemoryForHit | Self::Preempted)
    }

    /// Whether it holds for as long as the same sequences decode.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::QueueEmpty | Self::BatchFull | Self::NoMemory)
    }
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
    pub fn schedule(&mut self, rules: &Rules, sequences: &mut Sequences) {
        let alone = self.batch_size() as usize + self.waiting.len() == 1;
        let mut budget = Budget { left: rules.token_budget, cap: if alone { UNLIMITED } else { rules.chunk_cap } };
        self.serve_cohort(&mut budget, sequences);
        let preempted = self.serve_running(&mut budget, sequences);
        self.stop = if preempted {
            Stop::Preempted
        } else {
            loop {
                if let Err(stop) = self.admit(&mut budget, rules, sequences) {
                    break stop;
                }
            }
        };
    }

    /// Gives each member its token, unless the step might preempt: then each is served singly.
    fn serve_cohort(&mut self, budget: &mut Budget, sequences: &mut Sequences) {
        let others = self.running.iter().map(|&key| &sequences[key]);
        let others: u64 =
            others.map(|other| self.pool.shortfall(&other.blocks, budget.offer(other.uncomputed()))).sum();
        if self.cohort.next_demand() + others > self.pool.free() {
            self.dissolve_cohort(sequences);
        }
        self.pool.take(self.cohort.next_demand());
        budget.left -= self.cohort.len();
    }

    /// Returns whether it had to preempt.
    fn serve_running(&mut self, budget: &mut Budget, sequences: &mut Sequences) -> bool {
        let mut preempted = false;
        let mut next = 0;
        'batch: while next < self.running.len() && budget.left > 0 {
            let key = self.running[next];
            let tokens = budget.offer(sequences[key].uncomputed());
            while self.pool.shortfall(&sequences[key].blocks, tokens) > self.pool.free() {
                preempted = true;
                let victim =
                    (0..self.running.len()).max_by_key(|&at| sequences[self.running[at]].place).unwrap_or(next);
                budget.left += self.preempt(victim, sequences);
                if victim == next {
                    continue 'batch;
                }
                next -= usize::from(victim < next);
            }
            let sequence = &mut sequences[key];
            self.pool.grow(&mut sequence.blocks, &sequence.prefix, tokens);
            sequence.scheduled = tokens;
            budget.left -= tokens;
            next += 1;
        }
        preempted
    }

    /// Sends a running sequence back to the queue, and returns the tokens that it had been given.
    fn preempt(&mut self, position: usize, sequences: &mut Sequences) -> u32 {
        let key = self.running.remove(position);
        let sequence = &mut sequences[key];
        self.pool.release(std::mem::take(&mut sequence.blocks), Some(Text::own(sequence.id)));
        sequence.lost = sequence.lost.max(std::mem::take(&mut sequence.computed));
        sequence.preemptions += 1;
        sequence.mark = self.ledger;
        self.waiting.insert((sequence.place, key));
        std::mem::take(&mut sequence.scheduled)
    }

    /// Admits the head of the queue. Nobody overtakes it, and it preempts nobody.
    fn admit(&mut self, budget: &mut Budget, rules: &Rules, sequences: &mut Sequences) -> Result<(), Stop> {
        let &(_, key) = self.waiting.first().ok_or(Stop::QueueEmpty)?;
        let slots_taken = self.batch_size() + self.leaving.len() as u32;
        if budget.left == 0 || slots_taken >= rules.max_num_seqs {
            return Err(Stop::BatchFull);
        }
        let sequence = &mut sequences[key];
        let hit = self.pool.lookup(sequence.pieces(), sequence.length());
        let wanted = (sequence.length() - hit.tokens).min(budget.cap);
        // A preempted sequence can have outgrown the whole budget; it is then chunked after all.
        let whole = !rules.chunked_prefill && sequence.length() <= rules.token_budget;
        if whole && wanted > budget.left {
            return Err(Stop::BatchFull);
        }
        let tokens = budget.offer(wanted);
        let reserved = if rules.reserve_full_prompt { sequence.length() - hit.tokens } else { tokens };
        let watermark = if slots_taken > 0 { rules.watermark_blocks } else { 0 };
        if self.pool.blocks_for(reserved) + hit.free_blocks + watermark > self.pool.free() {
            return Err(if whole && hit.tokens > 0 { Stop::NoMemoryForHit } else { Stop::NoMemory });
        }

        self.waiting.pop_first();
        (self.ledger - sequence.mark).charge_wait(sequence);
        if sequence.preemptions == 0 {
            sequence.cached = hit.tokens;
        }
        sequence.computed = hit.tokens;
        sequence.scheduled = tokens;
        sequence.blocks = self.pool.claim(hit);
        self.pool.grow(&mut sequence.blocks, &sequence.prefix, tokens);
        self.turns += 1;
        sequence.turn = self.turns;
        self.running.push(key);
        budget.left -= tokens;
        Ok(())
    }
}
