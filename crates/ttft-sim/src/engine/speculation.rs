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

    /// Draws the yields of a run's steps.
    pub(super) fn yields(self, seed: Seed) -> Yields {
        let mut stream = seed.stream(Purpose::Acceptance, 0);
        let mut kept =
            || (0..self.draft_tokens).take_while(|_| stream.random::<f64>() < self.acceptance).count() as u32;
        let ring: Vec<u32> = (0..Yields::RING).map(|_| 1 + kept()).collect();
        let sums = ring.iter().chain(&ring[..Yields::LONGEST as usize]).scan(0, |sum, tokens| {
            *sum += tokens;
            Some(*sum)
        });
        Yields { sums: [0].into_iter().chain(sums).collect(), seed }
    }
}

/// A ring of random steps, each with the tokens that it yields. Every sequence goes round it from a place of its own.
/// So a sequence's steps are independent draws, and yet its tokens after any number of them are known at once.
#[derive(Clone, Debug)]
pub struct Yields {
    /// The running total of the tokens. It goes on for `LONGEST` steps past the ring's end.
    sums: Vec<u32>,
    seed: Seed,
}

impl Yields {
    const RING: u32 = 1 << 16;
    /// The most steps that can be looked ahead.
    pub const LONGEST: u32 = 1 << 12;

    /// The place at which a sequence begins to verify drafts, after so many `generated` tokens.
    pub fn place(&self, sequence: u64, generated: u32) -> u32 {
        self.seed.within(sequence).stream(Purpose::Acceptance, generated.into()).random_range(0..Self::RING)
    }

    pub fn moved(place: u32, steps: u32) -> u32 {
        (place + steps) % Self::RING
    }

    /// The tokens of so many steps from `place` on.
    #[inline]
    pub fn tokens(&self, place: u32, steps: u32) -> u32 {
        self.sums[(place + steps) as usize] - self.sums[place as usize]
    }

    /// The most steps from `place` on, up to `most`, that yield no more than these `tokens`.
    pub fn steps_within(&self, place: u32, tokens: u32, most: u32) -> u32 {
        if self.tokens(place, most) <= tokens {
            return most;
        }
        let sums = &self.sums[place as usize..][..most as usize];
        sums.partition_point(|sum| sum - sums[0] <= tokens) as u32 - 1
    }
}
