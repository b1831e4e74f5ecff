//! What the replicas of a fleet share, and what they report to it.

use super::sequence::{Key, Sequences, Terms};
use crate::cost::{Pricer, StepCost};
use crate::metrics::{Busy, Gaps};
use crate::random::Dice;
use crate::time::Nanos;

pub struct Shared<'a> {
    pub stepwise: bool,
    pub terms: Terms,
    pub dice: Dice,
    pub sequences: Sequences,
    pub gaps: Gaps,
    /// One for each pool.
    pub meters: Vec<Meter<'a>>,
    /// Sequences that a replica is done with, finished or cancelled.
    pub ended: Vec<Key>,
    /// Sequences that a prefill replica has computed, and those whose KV a decode replica now has room for.
    pub prefilled: Vec<Key>,
    pub to_fetch: Vec<Key>,
}

/// Prices a pool's steps, and sums them.
pub struct Meter<'a> {
    pub pricer: Pricer<'a>,
    pub busy: Busy,
    /// The whole time of the steps that were not repeats, which a prefill pool has none of.
    pub stepping: Nanos,
    /// The largest batch on a rank whose KV memory was full.
    pub kv_full_batch: Option<u32>,
}

impl<'a> Shared<'a> {
    pub fn new(
        costs: impl IntoIterator<Item = &'a StepCost>,
        terms: Terms,
        dice: Dice,
        gaps: Gaps,
        stepwise: bool,
    ) -> Self {
        let meter = |cost| Meter {
            pricer: Pricer::new(cost),
            busy: Busy::default(),
            stepping: Nanos::ZERO,
            kv_full_batch: None,
        };
        Self {
            stepwise,
            terms,
            dice,
            sequences: Sequences::with_key(),
            gaps,
            meters: costs.into_iter().map(meter).collect(),
            ended: Vec::new(),
            prefilled: Vec::new(),
            to_fetch: Vec::new(),
        }
    }
}
