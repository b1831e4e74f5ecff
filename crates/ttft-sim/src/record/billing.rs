//! Tokens as providers bill them. Money is in dollars.

use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};

/// One figure for each kind of token.
/// `input` is the part of a prompt that is neither written to a cache nor read from one.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Metered<T = u64> {
    pub input: T,
    pub cache_write: T,
    pub cache_read: T,
    pub reasoning: T,
    pub answer: T,
}

/// The price of a million tokens of each kind.
#[derive(Clone, Copy, Debug)]
pub struct Price(pub Metered<f64>);

impl AddAssign for Metered {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.cache_write += other.cache_write;
        self.cache_read += other.cache_read;
        self.reasoning += other.reasoning;
        self.answer += other.answer;
    }
}

impl<T: Copy + Add<Output = T>> Metered<T> {
    pub fn total(&self) -> T {
        self.input + self.cache_write + self.cache_read + self.reasoning + self.answer
    }
}

impl Price {
    pub const UNKNOWN: Self = Self(Metered {
        input: f64::NAN,
        cache_write: f64::NAN,
        cache_read: f64::NAN,
        reasoning: f64::NAN,
        answer: f64::NAN,
    });

    pub fn bill(&self, tokens: Metered) -> Metered<f64> {
        let bill = |price: f64, tokens: u64| price * tokens as f64 / 1e6;
        Metered {
            input: bill(self.0.input, tokens.input),
            cache_write: bill(self.0.cache_write, tokens.cache_write),
            cache_read: bill(self.0.cache_read, tokens.cache_read),
            reasoning: bill(self.0.reasoning, tokens.reasoning),
            answer: bill(self.0.answer, tokens.answer),
        }
    }

    /// The dollars that caching saved, compared with a bill that has every prompt token at the price of input.
    pub fn cache_saving(&self, tokens: Metered) -> f64 {
        let uncached = Metered {
            input: tokens.input + tokens.cache_write + tokens.cache_read,
            cache_write: 0,
            cache_read: 0,
            ..tokens
        };
        self.bill(uncached).total() - self.bill(tokens).total()
    }
}
