//! How long a step takes, and what fits in memory: pure functions of a model, a GPU and a layout.
//! `docs/model.md` has the formulas.

mod collectives;
mod config;
mod constants;
mod deployment;
mod experts;
mod gpu;
mod model;
mod quote;
mod roofline;
#[cfg(test)]
mod tests;
mod tuning;

pub use collectives::Kernel;
pub use config::{Config, read_config};
pub use constants::{Calibration, Constants};
pub use deployment::{Deployment, Layout, RUNTIME_BYTES};
pub use gpu::Gpu;
pub use model::{Attention, Format, KvFormat, Model};
pub use quote::{Load, Overheads, Quote};
pub use roofline::{Driving, Roofline};
use serde::{Deserialize, Serialize};
pub use tuning::{Factor, Tuning};

use crate::time::Nanos;
use crate::units::Fine;

/// Step times stated outright, by `[timing]` or by a profile.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    pub step: Nanos,
    pub per_prefill_token: Nanos,
    pub per_decode_token: Nanos,
    /// For each token that a decode attends to.
    pub per_context_token: Fine,
    /// Of each token's way out, which holds up no step.
    pub latency: Nanos,
}

impl Timing {
    fn quote(&self, loads: &[Load], quote: &mut Quote) {
        quote.reset();
        quote.shared = self.step;
        for load in loads {
            let tokens = self.per_prefill_token * load.prompt_tokens
                + self.per_decode_token * (load.decodes + load.drafts).into();
            quote.push_rank(tokens, Nanos::ZERO, self.per_context_token.0);
        }
    }
}

#[derive(Clone, Debug)]
pub enum StepCost {
    Timing(Timing),
    Roofline(Box<Roofline>),
}

impl StepCost {
    /// Nothing under `[timing]`.
    pub fn deployment(&self) -> Option<&Deployment> {
        if let Self::Roofline(roofline) = self { Some(&roofline.deployment) } else { None }
    }

    pub fn slow_down(&mut self, factor: f64) {
        match self {
            Self::Roofline(roofline) => roofline.slower = factor,
            Self::Timing(Timing { step, per_prefill_token, per_decode_token, per_context_token, .. }) => {
                per_context_token.0 *= factor;
                for time in [step, per_prefill_token, per_decode_token].into_iter().filter(|_| factor != 1.0) {
                    *time = Nanos::from_f64(time.0 as f64 * factor);
                }
            }
        }
    }

    /// What sampling one token adds to a step.
    pub fn sampling(&self) -> Nanos {
        if let Self::Roofline(roofline) = self { Nanos::from_secs(roofline.per_sequence) } else { Nanos::ZERO }
    }

    /// The time for these tokens of a lone prompt, in chunks of at most `budget`.
    pub fn prefill(&self, tokens: std::ops::Range<u32>, budget: u32) -> Nanos {
        let (mut pricer, mut quote) = (Pricer::new(self), Quote::default());
        tokens.clone().step_by(budget as usize).fold(Nanos::ZERO, |total, computed| {
            let mut load = Load::default();
            load.add_chunk(computed, budget.min(tokens.end - computed));
            pricer.quote(&[load], &mut quote);
            total + quote.duration(quote.slowest(&[load], 0))
        })
    }

    /// Whether a lone prompt of so many tokens keeps the GPUs waiting for the CPU.
    pub fn is_launch_bound(&self, tokens: u32) -> bool {
        let (mut load, mut quote) = (Load::default(), Quote::default());
        load.add_chunk(0, tokens);
        Pricer::new(self).quote(&[load], &mut quote);
        quote.head_start(quote.duration(quote.slowest(&[load], 0))) == Nanos::ZERO
    }
}

/// Prices the steps of one run.
pub struct Pricer<'a> {
    cost: &'a StepCost,
    memo: roofline::Memo,
}

impl<'a> Pricer<'a> {
    pub fn new(cost: &'a StepCost) -> Self {
        Self { cost, memo: roofline::Memo::default() }
    }

    /// Fills `quote` for a step with these loads, one for each rank.
    pub fn quote(&mut self, loads: &[Load], quote: &mut Quote) {
        match self.cost {
            StepCost::Timing(timing) => timing.quote(loads, quote),
            StepCost::Roofline(roofline) => roofline.quote(loads, &mut self.memo, quote),
        }
    }
}
