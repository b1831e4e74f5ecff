//! One attention rank: its queue, its batch and its KV memory, and what a step does to them.
//! Who gets into a step is decided in `scheduler`.

use std::collections::{BTreeSet, VecDeque};

use super::Shared;
use super::cohort::Cohort;
use super::ledger::{Ledger, Work};
use super::reserve::Ratio;
use super::rules::{Role, Rules};
use super::scheduler::Stop;
use super::sequence::{Key, Place, Sequence, Sequences};
use super::stream::Stream;
use crate::cost::Load;
use crate::kv::{BlockTable, Pool, Text};
use crate::metrics::Part;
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
    /// Sequences that have their blocks, and wait for their KV from the prefill pool or, with that, for a step.
    pub arriving: Vec<Key>,
    /// Those of them whose KV has yet to be asked for.
    pub to_fetch: Vec<Key>,
    /// Prefilled sequences that have left, but whose KV it keeps until the decode pool has it.
    pub held: u32,
    /// Finished sequences whose slots and blocks the plan for the next step still counts as taken.
    pub leaving: Vec<(BlockTable, Option<Text>)>,
    /// How many more a static batch takes, and whether memory has closed it before that.
    pub seats: u64,
    pub is_full: bool,
    /// The time to fetch the KV that the step in flight found in cache tiers.
    pub transfer: Nanos,
    /// Why the step in flight admitted no more.
    pub stop: Stop,
    /// Stands at the start of the step in flight.
    pub ledger: Ledger,
    /// Whether the decodes sit out the step in flight.
    pub is_stalled: bool,
    pub ratio: Ratio,
    turns: u64,
}

impl Rank {
    pub fn new(rules: &Rules) -> Self {
        Self {
            pool: Pool::new(rules.kv_blocks, rules.block_size, rules.prefix_caching, &rules.retention),
            inbox: VecDeque::new(),
            waiting: BTreeSet::new(),
            cohort: Cohort::new(rules.block_size),
            running: Vec::new(),
            arriving: Vec::new(),
            to_fetch: Vec::new(),
            held: 0,
            leaving: Vec::new(),
            seats: u64::MAX,
            is_full: false,
            transfer: Nanos::ZERO,
            stop: Stop::NO_PLACE,
            is_stalled: false,
            ratio: Ratio::fresh(rules, 0),
            ledger: Ledger::default(),
            turns: 0,
        }
    }

    pub fn batch_size(&self) -> u32 {
        self.cohort.len() + self.running.len() as u32
    }

    pub fn requests(&self) -> u32 {
        self.batch_size() + (self.waiting.len() + self.inbox.len() + self.arriving.len()) as u32
    }

    /// Numbers arrivals and admissions.
    pub fn next_turn(&mut self) -> u64 {
        self.turns += 1;
        self.turns
    }

    pub fn accept(&mut self, key: Key, sequence: &mut Sequence, now: Nanos, rules: &Rules) {
        sequence.place = (if rules.by_priority { sequence.place.0 } else { 0 }, self.next_turn());
        sequence.mark = Ledger { elapsed: now, ..self.ledger };
        if self.stop.is_memory {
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

    /// Moves the sequences whose KV has come into the batch. The step that they came in passed them over.
    pub fn seat_arrivals(&mut self, now: Nanos, sequences: &mut Sequences) {
        for key in self.arriving.extract_if(.., |key| !sequences[*key].is_remote).collect::<Vec<_>>() {
            let sequence = &mut sequences[key];
            sequence.charge(Part::Interference, now - sequence.last_token);
            sequence.turn = self.next_turn();
            self.running.push(key);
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
        self.cohort.remove(key, sequences, self.ledger);
        self.running.retain(|&other| other != key);
        self.arriving.retain(|&other| other != key);
        self.pool.release(std::mem::take(&mut sequences[key].blocks), None);
    }

    pub fn dissolve_cohort(&mut self, sequences: &mut Sequences) {
        self.running.splice(0..0, self.cohort.dissolve(sequences, self.ledger));
    }

    pub fn release_leaving(&mut self) {
        for (blocks, sequel) in self.leaving.drain(..) {
            self.pool.release(blocks, sequel);
        }
    }

    /// The work in the step just scheduled.
    pub fn load(&self, sequences: &Sequences) -> Load {
        let mut load = Load::default();
        if !self.is_stalled {
            (load.decodes, load.context) = (self.cohort.len(), self.cohort.context());
        }
        for sequence in self.running.iter().map(|&key| &sequences[key]).filter(|sequence| sequence.scheduled > 0) {
            if sequence.is_decoding() {
                load.add_decode(sequence.length(), sequence.scheduled - 1);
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
        let was_stalled = self.cohort.len() > 0 && self.cohort.last_token != self.ledger.elapsed;
        if settled && !was_stalled && self.stop.is_lasting {
            self.cohort.later_steps_within(self.pool.free(), self.cohort.steps_to_milestone() - 1)
        } else {
            0
        }
    }

    /// Ends `steps` steps that `repeats` promised, and schedules the one after them.
    pub fn repeat(&mut self, steps: u64, spent: Ledger) {
        self.pool.take(self.cohort.later_demand(steps));
        self.ledger += spent;
        self.cohort.advance(steps, self.ledger.elapsed);
    }

    /// Ends the step in flight, which took `spent`.
    pub fn complete(&mut self, spent: Ledger, work: Work, stream: &mut Stream, rules: &Rules, shared: &mut Shared) {
        self.ledger += if self.is_stalled { spent.passed_over() } else { spent };
        let now = self.ledger.elapsed;
        self.pool.advance(now);
        self.release_leaving();

        if !self.is_stalled {
            stream.add(now, now - self.cohort.last_token, self.cohort.len(), &mut shared.gaps);
            self.cohort.advance(1, now);
        }
        while let Some(key) = self.cohort.pop_due(&mut shared.sequences, self.ledger) {
            if !self.retire_if_finished(key, rules, shared) {
                self.cohort.join(key, &mut shared.sequences[key], self.ledger);
            }
        }

        // Only the head of the batch may join the cohort, so that the batch keeps its order.
        let mut at_head = !shared.stepwise && !self.is_stalled && rules.speculation.is_none();
        let mut running = std::mem::take(&mut self.running);
        running.retain(|&key| {
            let sequence = &mut shared.sequences[key];
            spent.charge_step(sequence, work);
            let drafts = sequence.scheduled.saturating_sub(sequence.uncomputed());
            sequence.computed += std::mem::take(&mut sequence.scheduled) - drafts;
            self.pool.share(&mut sequence.blocks, &sequence.prefix);
            if sequence.uncomputed() > 0 {
                at_head = false;
                return true;
            }
            if rules.role == Role::Prefill {
                shared.prefilled.push(key);
                return false;
            }
            if sequence.generated == 0 {
                sequence.neighbours = work.sequences;
            } else {
                stream.add(now, now - sequence.last_token, 1, &mut shared.gaps);
            }
            let accepted = rules.speculation.filter(|_| drafts > 0).map_or(0, |speculation| {
                let accepted = speculation.accepted(drafts, shared.dice, sequence.id, sequence.generated);
                let accepted = accepted.min(sequence.foreseeable());
                self.pool.shrink(&mut sequence.blocks, drafts - accepted);
                sequence.computed += accepted;
                stream.add(now, Nanos::ZERO, accepted, &mut shared.gaps);
                accepted
            });
            sequence.emit(1 + accepted, now);
            if self.retire_if_finished(key, rules, shared) {
                return false;
            }
            if at_head {
                self.cohort.join(key, &mut shared.sequences[key], self.ledger);
            }
            !at_head
        });
        self.running = running;
    }

    /// Every block is free or held, and an empty rank holds none.
    #[cfg(test)]
    pub fn check_blocks(&self, rules: &Rules) {
        assert_eq!(self.pool.free(), self.pool.recount());
        assert_eq!(
            self.pool.free() == rules.kv_blocks,
            self.batch_size() + self.held == 0 && self.leaving.is_empty() && self.arriving.is_empty()
        );
    }

    fn retire_if_finished(&mut self, key: Key, rules: &Rules, shared: &mut Shared) -> bool {
        let sequence = &mut shared.sequences[key];
        if sequence.is_finished() {
            let blocks = std::mem::take(&mut sequence.blocks);
            if rules.async_scheduling {
                self.leaving.push((blocks, sequence.sequel));
            } else {
                self.pool.release(blocks, sequence.sequel);
            }
            shared.ended.push(key);
        }
        sequence.is_finished()
    }
}
