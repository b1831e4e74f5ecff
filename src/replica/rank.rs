//! One attention rank: its queue, its batch and its KV memory, and what a step does to them.
//! Who gets into a step is decided in `scheduler`.

use std::collections::{BTreeSet, VecDeque};

use super::Context;
use super::cohort::Cohort;
use super::ledger::Ledger;
use super::rules::Rules;
use super::scheduler::Stop;
use super::sequence::{Key, Place, Sequence, Sequences};
use crate::cost::Load;
use crate::kv::{BlockTable, Pool};
use crate::time::Nanos;

#[derive(Debug)]
pub struct Rank {
    pub pool: Pool,
    /// Arrivals that the scheduler has not seen yet.
    pub inbox: VecDeque<(Nanos, Key)>,
    pub waiting: BTreeSet<(Place, Key)>,
    /// The head of the batch.
    pub cohort: Cohort,
    /// The rest of the batch, in order of admission.
    pub running: Vec<Key>,
    /// Finished sequences whose slots and blocks the plan for the next step still counts as taken.
    pub leaving: Vec<BlockTable>,
    /// Why the step in flight admitted no more.
    pub stop: Stop,
    /// Stands at the start of the step in flight.
    pub ledger: Ledger,
    /// Arrivals and admissions so far.
    pub turns: u64,
}

impl Rank {
    pub fn new(rules: &Rules) -> Self {
        Self {
            pool: Pool::new(rules.kv_blocks, rules.block_size, rules.prefix_caching),
            inbox: VecDeque::new(),
            waiting: BTreeSet::new(),
            cohort: Cohort::new(rules.block_size),
            running: Vec::new(),
            leaving: Vec::new(),
            stop: Stop::QueueEmpty,
            ledger: Ledger::default(),
            turns: 0,
        }
    }

    pub fn batch_size(&self) -> u32 {
        self.cohort.len() + self.running.len() as u32
    }

    pub fn requests(&self) -> u32 {
        self.batch_size() + (self.waiting.len() + self.inbox.len()) as u32
    }

    pub fn accept(&mut self, key: Key, sequence: &mut Sequence, now: Nanos, rules: &Rules) {
        self.turns += 1;
        sequence.place = (if rules.by_priority { sequence.place.0 } else { 0 }, self.turns);
        sequence.mark = Ledger { elapsed: now, ..self.ledger };
        if self.stop.is_memory() {
            sequence.mark.kv_blocked += now - self.ledger.elapsed;
        }
        self.inbox.push_back((now, key));
    }

    /// Shows the scheduler what arrived up to `cutoff`.
    pub fn take_in(&mut self, cutoff: Nanos, sequences: &Sequences) {
        while let Some((_, key)) = self.inbox.pop_front_if(|(arrived, _)| *arrived <= cutoff) {
            self.waiting.insert((sequences[key].place, key));
        }
    }

    /// Removes a sequence between steps, wherever it is.
    pub fn cancel(&mut self, key: Key, sequences: &mut Sequences) {
        if self.waiting.remove(&(sequences[key].place, key)) {
            return;
        }
        if let Some(position) = self.inbox.iter().position(|&(_, other)| other == key) {
            self.inbox.remove(position);
            return;
        }
        self.dissolve_cohort(sequences);
        self.running.retain(|&other| other != key);
        self.pool.release(std::mem::take(&mut sequences[key].blocks), None);
    }

    pub fn dissolve_cohort(&mut self, sequences: &mut Sequences) {
        self.running.splice(0..0, self.cohort.dissolve(sequences, self.ledger));
    }

    pub fn release_leaving(&mut self) {
        for blocks in self.leaving.drain(..) {
            self.pool.release(blocks, None);
        }
    }

    /// The work in the step just scheduled.
    pub fn load(&self, sequences: &Sequences) -> Load {
        let mut load = Load { decodes: self.cohort.len(), context: self.cohort.context(), ..Load::default() };
        for sequence in self.running.iter().map(|&key| &sequences[key]).filter(|sequence| sequence.scheduled > 0) {
            if sequence.is_decoding() {
                load.add_decode(sequence.length());
            } else {
                load.add_chunk(sequence.computed, sequence.scheduled);
            }
        }
        load
    }

    /// How many of the steps after the one just scheduled would be scheduled just like it, with
    /// nothing to report in between, if no request comes or goes.
    pub fn repeats(&self) -> u64 {
        let settled = self.running.is_empty() && self.inbox.is_empty() && self.leaving.is_empty();
        if settled && self.stop.is_lasting() {
            self.cohort.later_steps_within(self.pool.free(), self.cohort.steps_to_milestone() - 1)
        } else {
            0
        }
    }

    /// Ends `steps` steps that `repeats` promised, and schedules the one after them.
    pub fn repeat(&mut self, steps: u64, spent: Ledger) {
        self.pool.take(self.cohort.later_demand(steps));
        self.cohort.advance(steps);
        self.ledger += spent;
    }

    /// Ends the step in flight, which took `spent`, had `tokens` on all ranks, and ran beside
    /// `neighbours` requests.
    pub fn complete(&mut self, spent: Ledger, tokens: u64, neighbours: u32, context: &mut Context) {
        self.ledger += spent;
        let now = self.ledger.elapsed;
        self.release_leaving();

        context.gaps.record(now, spent.elapsed, self.cohort.len());
        self.cohort.advance(1);
        while let Some(key) = self.cohort.pop_due(&mut context.sequences, self.ledger) {
            if !self.retire_if_finished(key, context) {
                self.cohort.join(key, &mut context.sequences[key], self.ledger);
            }
        }

        // Only the head of the batch may join the cohort, so that the batch keeps its order.
        let mut at_head = !context.stepwise;
        let mut running = std::mem::take(&mut self.running);
        running.retain(|&key| {
            let sequence = &mut context.sequences[key];
            spent.charge_step(sequence, tokens);
            sequence.computed += std::mem::take(&mut sequence.scheduled);
            if sequence.uncomputed() > 0 {
                at_head = false;
                return true;
            }
            if sequence.generated == 0 {
                sequence.neighbours = neighbours;
            } else {
                context.gaps.record(now, now - sequence.last_token, 1);
            }
            sequence.emit(1, now);
            if self.retire_if_finished(key, context) {
                return false;
            }
            if at_head {
                self.cohort.join(key, &mut context.sequences[key], self.ledger);
            }
            !at_head
        });
        self.running = running;
    }

    /// Every block is free or held, and an empty rank holds none.
    #[cfg(test)]
    pub fn check_blocks(&self, rules: &Rules) {
        assert_eq!(self.pool.free(), self.pool.recount());
        assert_eq!(self.pool.free() == rules.kv_blocks, self.batch_size() == 0 && self.leaving.is_empty());
    }

    fn retire_if_finished(&mut self, key: Key, context: &mut Context) -> bool {
        let sequence = &mut context.sequences[key];
        if sequence.is_finished() {
            let blocks = std::mem::take(&mut sequence.blocks);
            if context.rules.async_scheduling {
                self.leaving.push(blocks);
            } else {
                self.pool.release(blocks, None);
            }
            context.ended.push(key);
        }
        sequence.is_finished()
    }
}
