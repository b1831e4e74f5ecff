//! Speculative decoding: a step verifies some drafted tokens, and keeps them up to the first wrong one.

use rand::RngExt;

use crate::rng::{Purpose, Seed};

#[derive(Clone, Copy, Debug)]
pub struct Speculation {
    pub draft_tokens: u32,
    /// The mean tokens that a step yields.
    pub acceptance_length: f64,
    /// The chance that a draft is right, if those before it are.
    acceptance: f64,
}

impl Speculation {
    /// A step yields 1 + a + a² + … tokens in the mean (Leviathan, Kalman and Matias, 2023). That rises with a.
    pub fn new(draft_tokens: u32, acceptance_length: f64) -> Self {
        let length = |chance: f64| (0..draft_tokens).fold(1.0, |length, _| 1.0 + chance * length);
        let (mut low, mut high) = (0.0_f64, 1.0);
        for _ in 0..60 {
            let middle = low.midpoint(high);
            if length(middle) <= acceptance_length { low = middle } else { high = middle }
        }
        Self { draft_tokens, acceptance_length, acceptance: low }
    }

    /// How many of `drafts` are kept, in the step that follows a sequence's `generated` tokens.
    pub fn accepted(self, drafts: u32, seed: Seed, sequence: u64, generated: u32) -> u32 {
        let mut stream = seed.within(sequence).stream(Purpose::Acceptance, generated.into());
        (0..drafts).take_while(|_| stream.random::<f64>() < self.acceptance).count() as u32
    }
}
