//! Whether the head of the queue may join the batch: the rules for slots and for memory.
//!
//! SGLang's figures are those of `environ.py` and `schedule_policy.py` in its release 0.5.12.

use super::batch::{HeadHit, ScheduledBatch, Stop};
use super::request::{Progress, Sequence};
use super::{Preemption, Reserve, SchedulerConfig, UNLIMITED_BLOCKS};
use crate::kv::{BlockPool, Hit};

/// SGLang counts at most so many tokens of one request's allowance.
const CLIP: u32 = 4096;

#[derive(Debug)]
pub struct Admission<'a> {
    config: &'a SchedulerConfig,
    /// Whether prompts are held back in this step, until every rank has one.
    pub is_paused: bool,
    /// How many more requests a static batch takes.
    seats: u64,
    /// The refusal that has shut admission, while it is shut.
    shut_by: Option<Stop>,
    ratio: NewTokenRatio,
}

/// The head of the queue, with its cache hit and the tokens that it would get in this step.
pub struct Candidate<'a> {
    pub sequence: &'a Sequence,
    pub hit: &'a Hit,
    pub tokens: u32,
    pub slots_taken: u32,
}

impl<'a> Admission<'a> {
    pub fn new(config: &'a SchedulerConfig) -> Self {
        Self { config, is_paused: false, seats: u64::MAX, shut_by: None, ratio: NewTokenRatio::new(config) }
    }

    pub fn begin_step(&mut self, running: usize, waiting: usize) {
        if running == 0 {
            self.ratio = NewTokenRatio::new(self.config);
        }
        if self.config.static_batching {
            if running == 0 && (self.seats == 0 || self.shut_by.is_some()) {
                (self.seats, self.shut_by) = (u64::MAX, None);
            }
            self.seats = self.seats.min(waiting as u64).min(self.config.max_num_seqs.into());
        }
    }

    pub fn end_step<'s>(&mut self, batch: &mut ScheduledBatch, running: impl Iterator<Item = &'s Sequence>) {
        if !batch.preempted.is_empty() && self.config.policy.preemption == Preemption::Retract {
            self.ratio.estimate(running);
        } else if batch.has_decodes {
            self.pass_decodes(1);
        }
    }

    /// Notes decode steps in which nothing else happened.
    pub fn pass_decodes(&mut self, steps: u64) {
        self.ratio.decodes += steps;
    }

    pub fn check_slots(&self, taken: u32) -> Result<(), Stop> {
        if self.seats == 0 || taken >= self.config.slots() {
            Err(Stop::Slots)
        } else {
            self.shut_by.map_or(Ok(()), Err)
        }
    }

    /// Admits the candidate, if the pool has room for it beside the `others` in the batch.
    pub fn admit(
        &mut self,
        candidate: Candidate,
        others: impl Iterator<Item = Progress>,
        pool: &BlockPool,
    ) -> Result<(), Stop> {
        let (config, Candidate { sequence, hit, tokens, slots_taken }) = (self.config, candidate);
        let uncached = sequence.length() - hit.tokens;
        let own = match config.policy.reserve {
            Reserve::None if config.reserve_full_prompt => uncached,
            Reserve::None => tokens,
            Reserve::Expected => uncached + sequence.allowance().min(CLIP),
            Reserve::All => uncached + sequence.allowance(),
        };
        let watermark = if slots_taken > 0 { config.watermark_blocks } else { 0 };
        let needed = pool.blocks_for(own) + hit.free_blocks + sequence.window_blocks(config) + watermark;
        let hit = HeadHit { tokens: hit.tokens, free_blocks: hit.free_blocks };
        if needed > pool.free() {
            return Err(Stop::Memory(hit));
        }
        if needed + self.reserved_blocks(others, pool) > pool.free() {
            return Err(Stop::Reserve(hit));
        }
        if self.is_paused {
            return Err(Stop::Paused);
        }
        self.seats -= 1;
        Ok(())
    }

    /// Takes note of a refusal, and returns the reason that holds from now on.
    pub fn refuse(&mut self, stop: Stop) -> Stop {
        // A static batch is as large as memory lets it be at its start.
        if self.config.static_batching && stop.is_memory() { *self.shut_by.insert(Stop::Full) } else { stop }
    }

    /// The free blocks that are kept for the output of the sequences in the batch.
    fn reserved_blocks(&self, batch: impl Iterator<Item = Progress>, pool: &BlockPool) -> u64 {
        match self.config.policy.reserve {
            Reserve::None => 0,
            // The sum would only take time, and nothing would bound its terms.
            _ if self.config.kv_blocks == UNLIMITED_BLOCKS => 0,
            Reserve::Expected => {
                let (mut certain, mut possible) = (0, 0);
                for sequence in batch {
                    let output = u64::from(sequence.allowance.min(CLIP));
                    if sequence.is_prefilling {
                        certain += output + u64::from(sequence.length - sequence.allocated);
                    } else {
                        possible += output;
                    }
                }
                (certain + (possible as f64 * self.ratio.value()) as u64).div_ceil(self.config.block_size.into())
            }
            Reserve::All => {
                batch.map(|one| pool.blocks_for(one.length + one.allowance) - pool.blocks_for(one.allocated)).sum()
            }
        }
    }
}

/// SGLang's `new_token_ratio`: the share of their allowances that running requests are expected to use.
/// The ratio falls with every decode step that retracts no request.
#[derive(Clone, Copy, Debug)]
struct NewTokenRatio {
    initial: f64,
    /// The ratio when it was last set, and the decode steps since then.
    set_to: f64,
    decodes: u64,
}

impl NewTokenRatio {
    const INITIAL: f64 = 0.7;
    /// SGLang is bolder under data-parallel attention.
    const DP_FACTOR: f64 = 0.3;
    /// The ratio falls to this share of its initial value, over so many steps.
    const LEAST_SHARE: f64 = 0.14;
    const DECAY_STEPS: f64 = 600.0;
    /// After a retraction, each survivor is expected to decode so many tokens more.
    const RETRACT_STEPS: u32 = 20;

    fn new(config: &SchedulerConfig) -> Self {
        let initial = Self::INITIAL * if config.ranks_in_step() > 1 { Self::DP_FACTOR } else { 1.0 };
        Self { initial, set_to: initial, decodes: 0 }
    }

    /// Sets the ratio anew, from the sequences that have survived a retraction.
    fn estimate<'a>(&mut self, survivors: impl Iterator<Item = &'a Sequence>) {
        let (expected, allowed) = survivors.fold((0.0, 1.0), |(expected, allowed), survivor| {
            let tokens = survivor.output.generated + Self::RETRACT_STEPS;
            (expected + f64::from(tokens), allowed + f64::from(survivor.max_tokens))
        });
        (self.set_to, self.decodes) = ((expected / allowed).min(1.0), 0);
    }

    fn value(self) -> f64 {
        let decay = self.initial * (1.0 - Self::LEAST_SHARE) / Self::DECAY_STEPS;
        (self.set_to - decay * self.decodes as f64).max(self.initial * Self::LEAST_SHARE)
    }
}
