//! An engine core: ranks that step together.
//!
//! The fast engine differs from `--stepwise` in two ways, neither of which changes a result.
//! Decoding sequences are kept as totals (see `cohort`). And while the scheduler would repeat
//! itself, the replica falls behind the clock, and walks through those steps when next needed.

use super::gate::Gate;
use super::ledger::{Ledger, Work};
use super::rank::Rank;
use super::stream::Stream;
use super::{Key, Rules, Shared, Slowdown};
use crate::cost::{Load, Overheads, Quote};
use crate::kv::Piece;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug)]
struct Step {
    start: Nanos,
    end: Nanos,
    /// How many more like it follow, unless a request comes or goes.
    repeats: u64,
    /// What it takes beyond its quote. Such a step is not repeated.
    transfer: Nanos,
    degraded: Nanos,
}

#[derive(Debug)]
pub struct Core<'a> {
    rules: &'a Rules,
    /// Its pool's, in `Shared::meters`.
    meter: usize,
    slowdowns: Vec<Slowdown>,
    pub(super) ranks: Vec<Rank>,
    /// Each one's requests, and those in all batches as the last step began. Counting them anew is slow in a wide replica.
    pub(super) requests: Vec<u32>,
    pub(super) batch: u32,
    /// The step in flight, with each rank's work in it and its price.
    step: Option<Step>,
    loads: Vec<Load>,
    quote: Quote,
    /// The price of the same step without its prompts.
    decode_quote: Quote,
    /// And without its drafts, too.
    plain_quote: Quote,
    /// The start of the last step. Asynchronous scheduling planned the next one then, and had
    /// this long to launch its kernels.
    planned: Nanos,
    head_start: Nanos,
    /// SGLang's look for new requests, and TensorRT-LLM's wait until every rank has a prompt.
    receiving: Gate,
    balancing: Gate,
    stream: Stream,
    cancelled: Vec<Key>,
}

impl<'a> Core<'a> {
    /// A core whose ranks have `warm` in their caches.
    pub fn new(rules: &'a Rules, meter: usize, slowdowns: Vec<Slowdown>, shared: &Shared, warm: &[Piece]) -> Self {
        let mut ranks: Vec<Rank> = (0..rules.ranks_in_step()).map(|_| Rank::new(rules)).collect();
        for rank in &mut ranks {
            warm.iter().for_each(|&prefix| rank.pool.warm(prefix));
        }
        Self {
            rules,
            meter,
            slowdowns,
            requests: vec![0; ranks.len()],
            batch: 0,
            ranks,
            step: None,
            loads: Vec::new(),
            quote: Quote::default(),
            decode_quote: Quote::default(),
            plain_quote: Quote::default(),
            planned: Nanos::ZERO,
            head_start: Nanos::ZERO,
            receiving: Gate::new(rules.recv_interval),
            balancing: Gate::new(rules.balance_steps),
            stream: Stream::new(rules.stream_interval.max(shared.terms.buffer)),
            cancelled: Vec::new(),
        }
    }

    /// Forgets its requests and its cache.
    pub fn reset(&mut self, shared: &Shared) {
        *self = Self::new(self.rules, self.meter, std::mem::take(&mut self.slowdowns), shared, &[]);
    }

    /// When it must next be looked at, or `None` between steps. Repeated steps only get longer,
    /// as their context grows, so this is never later than the end of the last of them.
    pub fn alarm(&self) -> Option<Nanos> {
        self.step.map(|step| step.end + (step.end - step.start) * step.repeats)
    }

    /// The requests in its batches.
    pub fn running(&self) -> u32 {
        self.ranks.iter().map(Rank::batch_size).sum()
    }

    /// Those, and the ones whose KV is on its way to it.
    pub fn seated(&self) -> u32 {
        self.ranks.iter().map(|rank| rank.batch_size() + rank.arriving.len() as u32).sum()
    }

    /// The KV blocks that are held once the events of `now` are over. Looking changes no result.
    pub fn blocks_held(&mut self, now: Nanos, shared: &mut Shared) -> u64 {
        self.catch_up(now + Nanos(1), shared);
        self.ranks.iter().map(|rank| self.rules.kv_blocks - rank.pool.free()).sum()
    }

    /// How many tokens one of its sequences has by now, and when it got the last. Looking changes no result.
    pub fn progress(&mut self, key: Key, now: Nanos, shared: &mut Shared) -> (u32, Nanos) {
        self.catch_up(now, shared);
        let sequence = &shared.sequences[key];
        let cohort = &self.ranks[sequence.rank as usize].cohort;
        let Some(joined) = sequence.joined else { return (sequence.generated, sequence.last_token) };
        let generated = sequence.generated + (cohort.steps() - joined) as u32;
        if self.step.is_some_and(|step| step.end == now) {
            (generated + 1, now)
        } else {
            (generated, cohort.last_token)
        }
    }

    /// Hands a request to the rank that it names.
    pub fn accept(&mut self, key: Key, now: Nanos, shared: &mut Shared) {
        self.interrupt(now, shared);
        let sequence = &mut shared.sequences[key];
        self.requests[sequence.rank as usize] += 1;
        self.ranks[sequence.rank as usize].accept(key, sequence, now, self.rules);
    }

    /// Drops an accepted request before the next step.
    pub fn cancel(&mut self, key: Key, now: Nanos, shared: &mut Shared) {
        self.interrupt(now, shared);
        self.cancelled.push(key);
    }

    /// Begins a step, if there is work.
    pub fn begin(&mut self, now: Nanos, shared: &mut Shared) {
        self.ranks.iter_mut().for_each(|rank| rank.pool.advance(now));
        for key in self.cancelled.drain(..) {
            // It may have finished in the step that the cancellation waited for.
            if let Some(sequence) = shared.sequences.get(key).filter(|sequence| !sequence.is_finished()) {
                self.ranks[sequence.rank as usize].cancel(key, &mut shared.sequences);
                shared.ended.push(key);
            }
        }
        let was_busy = self.take_in(now, shared);
        let meter = &mut shared.meters[self.meter];
        let may_admit = self.balancing.opens(|| is_balanced(&self.ranks));
        self.loads.clear();
        self.batch = 0;
        for (rank, requests) in self.ranks.iter_mut().zip(&mut self.requests) {
            rank.schedule(may_admit, self.rules, &mut shared.sequences);
            (*requests, self.batch) = (rank.requests(), self.batch + rank.batch_size());
            #[cfg(test)]
            rank.check_blocks(self.rules);
            if !rank.to_fetch.is_empty() {
                shared.to_fetch.append(&mut rank.to_fetch);
            }
            self.loads.push(rank.load(&shared.sequences));
            if rank.stop.is_memory {
                meter.kv_full_batch = meter.kv_full_batch.max(Some(rank.batch_size()));
            }
        }
        // With no batch, those who wait are waiting for a transfer to end, which needs no step.
        if self.batch > 0 || was_busy && self.ranks.iter().any(|rank| !rank.waiting.is_empty()) {
            meter.pricer.quote(&self.loads, &mut self.quote);
            self.quote.start_early(self.head_start);
            // Fetches share one link, and the step waits for them all.
            let transfer =
                self.ranks.iter_mut().fold(Nanos::ZERO, |sum, rank| sum + std::mem::take(&mut rank.transfer));
            let time = self.quote.duration(self.quote.slowest(&self.loads, 0)) + transfer;
            let degraded = self.slowdowns.iter().filter_map(|slowdown| slowdown.delay(now, time)).max();
            let may_repeat = !shared.stepwise && degraded.is_none() && !self.quote.is_single_use;
            let repeats = if may_repeat { self.ranks.iter().map(Rank::repeats).min().unwrap_or(0) } else { 0 };
            let degraded = degraded.unwrap_or_default();
            self.step = Some(Step { start: now, end: now + time + degraded, repeats, transfer, degraded });
        }
    }

    /// Shows the schedulers the arrivals, and the freed slots, that they can know of by now. Returns whether any has a batch.
    fn take_in(&mut self, now: Nanos, shared: &mut Shared) -> bool {
        for rank in self.ranks.iter_mut().filter(|rank| !rank.arriving.is_empty()) {
            rank.seat_arrivals(now, &mut shared.sequences);
        }
        // An engine with nothing running has no plan, and nothing to do but look for requests.
        let is_busy = self.ranks.iter().any(|rank| rank.batch_size() > 0);
        if !is_busy {
            self.head_start = Nanos::ZERO;
        }
        let receives = self.receiving.opens(|| !is_busy || self.loads.iter().any(|load| load.chunks > 0));
        let planned = if is_busy && self.rules.async_scheduling { self.planned } else { now };
        for rank in &mut self.ranks {
            if rank.stop.is_memory {
                rank.ledger.kv_blocked += now - rank.ledger.elapsed;
            }
            rank.ledger.elapsed = now;
            if !is_busy {
                rank.release_leaving();
            }
            if receives {
                rank.take_in(planned, &shared.sequences);
            }
        }
        is_busy
    }

    /// Answers the alarm, and ends the step in flight if its time has come.
    pub fn wake(&mut self, now: Nanos, shared: &mut Shared) {
        self.catch_up(now, shared);
        if let Some(step) = self.step.take_if(|step| step.end == now) {
            self.complete(step, shared);
        }
    }

    /// Brings every sequence's record up to date, when a run is stopped after the events of `now`.
    pub fn halt(&mut self, now: Nanos, shared: &mut Shared) {
        self.catch_up(now + Nanos(1), shared);
        self.ranks.iter_mut().for_each(|rank| rank.dissolve_cohort(&mut shared.sequences));
    }

    /// Makes the scheduler decide again after the step that is in flight `now`.
    pub fn interrupt(&mut self, now: Nanos, shared: &mut Shared) {
        self.catch_up(now, shared);
        if let Some(step) = &mut self.step {
            step.repeats = 0;
        }
    }

    /// Walks through the repeated steps that ended before `now`.
    pub fn catch_up(&mut self, now: Nanos, shared: &mut Shared) {
        let Some(step) = self.step.as_mut().filter(|step| step.end < now) else { return };
        let decodes = self.loads.iter().map(|load| load.decodes).sum();
        let (from, mut steps, mut slowest_total) = (step.start, 0, Nanos::ZERO);
        let mut slowest = self.quote.slowest(&self.loads, 0);
        while step.end < now {
            self.stream.add(step.end, step.end - step.start, decodes, &mut shared.gaps);
            self.stream.end_step(step.end, &mut shared.gaps);
            slowest_total += slowest;
            steps += 1;
            slowest = self.quote.slowest(&self.loads, steps);
            (step.start, step.end) = (step.end, step.end + self.quote.duration(slowest));
        }
        step.repeats -= steps;
        self.receiving.pass(steps, || false);
        self.balancing.pass(steps, || is_balanced(&self.ranks));
        for (index, (rank, load)) in self.ranks.iter_mut().zip(&mut self.loads).enumerate() {
            let spent = spent(rank, step.start - from, self.quote.overheads(index, load, steps, slowest_total));
            spent.add_to(&mut shared.meters[self.meter].busy, Nanos::ZERO);
            rank.repeat(steps, spent);
            load.context = rank.cohort.context();
        }
    }

    fn complete(&mut self, step: Step, shared: &mut Shared) {
        self.planned = step.start;
        shared.meters[self.meter].stepping += step.end - step.start;
        self.head_start = self.quote.head_start(step.end - step.start);
        let tokens: u64 = self.loads.iter().map(Load::tokens).sum();
        let mean_tokens = tokens / self.loads.len() as u64;
        let mut work = Work { mean_tokens, sequences: self.batch, transfer: step.transfer, ..Work::default() };
        let slowest = self.quote.slowest(&self.loads, 0);
        let prompts: u64 = self.loads.iter().map(|load| load.prompt_tokens).sum();
        // Only hidden reasoning needs to know what its steps would take without these.
        let mut without = |applies: bool, less: fn(&Load) -> Load, quote: &mut Quote| {
            (applies && shared.terms.hides_reasoning).then(|| {
                let loads: Vec<Load> = self.loads.iter().map(less).collect();
                shared.meters[self.meter].pricer.quote(&loads, quote);
                quote.slowest(&loads, 0)
            })
        };
        let without_prompts = without(0 < prompts && prompts < tokens, Load::without_prompts, &mut self.decode_quote);
        let without_drafts = without(self.rules.speculation.is_some(), Load::without_drafts, &mut self.plain_quote);
        for (index, (rank, load)) in self.ranks.iter_mut().zip(&self.loads).enumerate() {
            let quoted = step.end - step.start - step.transfer - step.degraded;
            let mut actual = spent(rank, quoted, self.quote.overheads(index, load, 1, slowest));
            let prefill = if prompts > 0 { actual.decode.share(prompts, tokens) } else { Nanos::ZERO };
            actual.add_to(&mut shared.meters[self.meter].busy, prefill);
            (work.tokens, work.local) = (load.tokens(), slowest.max(actual.rank_wait) - actual.rank_wait);
            actual.stretch(step.transfer, step.degraded);
            let at =
                |quote: &Quote, slowest| spent(rank, quote.duration(slowest), quote.overheads(index, load, 1, slowest));
            if let Some(slowest) = without_prompts {
                actual.decode = actual.decode.min(at(&self.decode_quote, slowest).decode);
            }
            if let Some(slowest) = without_drafts {
                work.drafting = actual.decode - actual.decode.min(at(&self.plain_quote, slowest).decode);
            }
            rank.complete(actual, work, &mut self.stream, self.rules, shared);
            self.requests[index] = rank.requests();
        }
        self.stream.end_step(step.end, &mut shared.gaps);
    }
}

/// Whether prompts need not be held: every rank has one, or some rank has nothing else to do.
fn is_balanced(ranks: &[Rank]) -> bool {
    ranks.iter().all(|rank| !rank.waiting.is_empty())
        || ranks.iter().any(|rank| !rank.waiting.is_empty() && rank.batch_size() == 0)
}

/// A rank's ledger entry for steps that held no prompts.
fn spent(rank: &Rank, elapsed: Nanos, overheads: Overheads) -> Ledger {
    let spent = Ledger {
        elapsed,
        kv_blocked: if rank.stop.is_memory { elapsed } else { Nanos::ZERO },
        all_to_all: overheads.all_to_all,
        all_reduce: overheads.all_reduce,
        rank_wait: overheads.rank_wait,
        offload: overheads.offload,
        ..Ledger::default()
    };
    Ledger { decode: spent.computing(), ..spent }
}
