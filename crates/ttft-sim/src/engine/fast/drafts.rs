//! Fast-forward for a batch that verifies drafts. Its sequences grow at their own paces, so no cohort can hold them.

use crate::cost::BatchShape;
use crate::engine::attribution::Ledger;
use crate::engine::core::EngineCore;
use crate::engine::rank::Rank;
use crate::engine::request::Sequences;
use crate::engine::speculation::Yields;
use crate::engine::{Sequence, SharedState, Stop};
use crate::record::Part;
use crate::time::Nanos;

/// One rank's part in a walk through repeated steps.
#[derive(Clone, Debug, Default)]
pub struct Walk {
    /// Each sequence's place among the yields, and its length, when the walk began.
    starts: Vec<(u32, u32)>,
    spent: Ledger,
    /// The part of `spent.decode` that is due to drafts.
    drafting: Nanos,
}

impl EngineCore<'_> {
    /// Walks through the repeated steps that ended before `now`.
    pub(super) fn catch_up_with_drafts(&mut self, now: Nanos, shared: &mut SharedState) {
        let (Some(step), Some(yields)) = (&mut self.step, &shared.yields) else { return };
        self.walks.resize_with(self.ranks.len(), Walk::default);
        for (walk, rank) in self.walks.iter_mut().zip(&self.ranks) {
            let running = rank.scheduler.running.iter().map(|&key| &shared.sequences[key]);
            walk.starts.clear();
            walk.starts.extend(running.map(|sequence| (sequence.yield_place.unwrap_or_default(), sequence.length())));
            (walk.spent, walk.drafting) = Default::default();
        }
        // Only hidden reasoning needs to know what its steps would take without drafts.
        let is_hidden = shared.output.hides_reasoning;
        if is_hidden {
            let plain: Vec<BatchShape> = self.shapes.iter().map(BatchShape::without_drafts).collect();
            shared.meters[self.meter].timer.time(&plain, &mut self.plain_time);
        }
        let (mut steps, mut slowest) = (0, self.time.slowest(&self.shapes, 0));
        while step.end < now {
            let plain = is_hidden.then(|| self.plain_time.slowest(&self.shapes, 0));
            steps += 1;
            for (index, (walk, shape)) in self.walks.iter_mut().zip(&mut self.shapes).enumerate() {
                let spent =
                    Ledger::of_decodes(step.end - step.start, self.time.overheads(index, shape, 1, slowest), false);
                walk.spent += spent;
                if let Some(plain) = plain {
                    let overheads = self.plain_time.overheads(index, shape, 1, plain);
                    walk.drafting += spent
                        .decode
                        .since(Ledger::of_decodes(self.plain_time.duration(plain), overheads, false).decode);
                }
                let before = shape.context;
                let lengths = walk.starts.iter().map(|&(place, length)| length + yields.tokens(place, steps));
                (shape.context, shape.longest) =
                    lengths.fold((0, 0), |(sum, most), own| (sum + u64::from(own), own.max(most)));
                self.stream.add(step.end, step.end - step.start, shape.decodes, &mut shared.gaps);
                self.stream.add(
                    step.end,
                    Nanos::ZERO,
                    (shape.context - before) as u32 - shape.decodes,
                    &mut shared.gaps,
                );
            }
            self.stream.end_step(step.end, &mut shared.gaps);
            slowest = self.time.slowest(&self.shapes, 0);
            (step.start, step.end) = (step.end, step.end + self.time.duration(slowest));
        }
        step.repeats -= u64::from(steps);
        self.receiving.pass(steps.into(), || false);
        self.balancing.pass(steps.into(), &self.ranks);
        for (rank, walk) in self.ranks.iter_mut().zip(&mut self.walks) {
            walk.spent.kv_blocked = if rank.is_kv_blocked() { walk.spent.elapsed } else { Nanos::ZERO };
            walk.spent.add_to(&mut shared.meters[self.meter].busy, Nanos::ZERO);
            rank.repeat_drafts(steps, walk, yields, &mut shared.sequences);
        }
    }
}

impl Rank<'_> {
    /// The steps end before a sequence reaches a milestone or has no room for all its drafts, and while blocks surely last.
    pub(super) fn repeats_with_drafts(&self, drafts: u32, shared: &SharedState) -> u64 {
        let (scheduler, batch) = (&self.scheduler, &self.scheduler.batch);
        let is_steady = batch.has_decodes
            && batch.scheduled.len() == scheduler.running.len()
            && !matches!(batch.stop, Stop::Reserve(_));
        let Some(yields) = shared.yields.as_ref().filter(|_| is_steady) else { return 0 };
        let blocks_each = (scheduler.pool.free() / scheduler.running.len() as u64).saturating_sub(1);
        let by_memory = blocks_each.saturating_mul(scheduler.config.block_size.into()) / u64::from(1 + drafts);
        let within = |most: u32, sequence: &Sequence| {
            let is_due = sequence.is_decoding()
                && sequence.scheduled == 1 + drafts
                && sequence.output.last_token == self.ledger.elapsed;
            let place = sequence.yield_place.filter(|_| is_due && most > 0)?;
            let tokens = (sequence.output.tokens_to_milestone() - 1).min(sequence.allowance() - 1 - drafts);
            Some(yields.steps_within(place, tokens, most))
        };
        let mut running = scheduler.running.iter().map(|&key| &shared.sequences[key]);
        running.try_fold(by_memory.min(Yields::LONGEST.into()) as u32, within).unwrap_or(0).into()
    }

    /// Ends so many of the steps that `repeats_with_drafts` promised, and schedules the one after them.
    fn repeat_drafts(&mut self, steps: u32, walk: &Walk, yields: &Yields, sequences: &mut Sequences) {
        let Walk { spent, drafting, .. } = *walk;
        self.ledger += spent;
        self.scheduler.admission.pass_decodes(if self.scheduler.running.is_empty() { 0 } else { steps.into() });
        for (&key, &(place, _)) in self.scheduler.running.iter().zip(&walk.starts) {
            let (sequence, tokens) = (&mut sequences[key], yields.tokens(place, steps));
            sequence.charge(Part::Speculation, drafting);
            Ledger { elapsed: spent.elapsed - drafting, decode: spent.decode - drafting, ..spent }
                .charge_decode(sequence);
            self.scheduler.pool.grow(&mut sequence.blocks, tokens);
            sequence.output.emit(tokens, self.ledger.elapsed);
            (sequence.computed, sequence.yield_place) = (sequence.computed + tokens, Some(Yields::moved(place, steps)));
        }
    }
}
