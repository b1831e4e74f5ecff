//! The memory that admission keeps for output that has not been generated yet.
//!
//! SGLang's figures are those of `environ.py` and `schedule_policy.py` in its release 0.5.9.

use super::rank::Rank;
use super::rules::{Reserve, Rules, UNLIMITED_BLOCKS};
use super::sequence::{Sequence, Sequences};

/// The most of one request's allowance that SGLang counts.
const CLIP: u32 = 4096;
const FIRST_RATIO: f64 = 0.7;
/// Under data-parallel attention it is bolder.
const DP_FACTOR: f64 = 0.3;
const LAST_FACTOR: f64 = 0.14;
const DECAY_STEPS: f64 = 600.0;
/// After a retraction, each survivor is expected to decode this many tokens more.
const RETRACT_STEPS: u32 = 20;

/// SGLang's `new_token_ratio`: the share of their allowances that running requests are expected
/// to use. It falls with every decode step that goes well.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    value: f64,
    at_step: u64,
}

impl Ratio {
    pub fn fresh(rules: &Rules, step: u64) -> Self {
        Self { value: FIRST_RATIO * if rules.ranks_in_step() > 1 { DP_FACTOR } else { 1.0 }, at_step: step }
    }

    pub fn after_retraction<'a>(survivors: impl Iterator<Item = &'a Sequence>, step: u64) -> Self {
        let (expected, allowed) = survivors.fold((0.0, 1.0), |(expected, allowed), survivor| {
            (expected + f64::from(survivor.generated + RETRACT_STEPS), allowed + f64::from(survivor.max_tokens))
        });
        Self { value: (expected / allowed).min(1.0), at_step: step + 1 }
    }

    fn at(self, step: u64, rules: &Rules) -> f64 {
        let first = Self::fresh(rules, 0).value;
        let decay = first * (1.0 - LAST_FACTOR) / DECAY_STEPS;
        (self.value - decay * step.saturating_sub(self.at_step) as f64).max(first * LAST_FACTOR)
    }
}

impl Rank {
    /// The blocks that a sequence would need beyond its first `cached` tokens.
    pub fn blocks_wanted(&self, sequence: &Sequence, cached: u32, chunk: u32, rules: &Rules) -> u64 {
        let rest = sequence.length() - cached;
        self.pool.blocks_for(match rules.habits.reserve {
            Reserve::None if rules.reserve_full_prompt => rest,
            Reserve::None => chunk,
            Reserve::Expected => rest + sequence.allowance().min(CLIP),
            Reserve::All => rest + sequence.allowance(),
        })
    }

    /// The free blocks that are spoken for by the running sequences.
    pub fn blocks_promised(&self, sequences: &Sequences, rules: &Rules) -> u64 {
        // A member of the cohort is ahead of its own record, and may have its next token's block.
        let members = self.cohort.members().map(|(key, ahead)| (&sequences[key], ahead, u32::from(!self.is_stalled)));
        let others = self.running.iter().chain(&self.arriving);
        let batch = members.chain(others.map(|&key| (&sequences[key], 0, sequences[key].scheduled)));
        match rules.habits.reserve {
            Reserve::None => 0,
            // The sum would only take time, and nothing would bound its terms.
            _ if rules.kv_blocks == UNLIMITED_BLOCKS => 0,
            Reserve::Expected => {
                let (mut certain, mut possible) = (0, 0);
                for (sequence, ahead, scheduled) in batch {
                    let output = u64::from((sequence.allowance() - ahead).min(CLIP));
                    if sequence.is_decoding() || sequence.is_remote {
                        possible += output;
                    } else {
                        certain += output + u64::from(sequence.uncomputed() - scheduled);
                    }
                }
                let expected = (possible as f64 * self.ratio.at(self.cohort.steps(), rules)) as u64;
                (certain + expected).div_ceil(rules.block_size.into())
            }
            Reserve::All => batch
                .map(|(sequence, ahead, scheduled)| {
                    self.pool.blocks_for(sequence.longest())
                        - self.pool.blocks_for(sequence.computed + ahead + scheduled)
                })
                .sum(),
        }
    }
}
