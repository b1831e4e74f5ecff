//! What became of one request.

use super::Parts;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Completed,
    /// Its prompt could never be served.
    Rejected,
    /// Its client gave up.
    TimedOut,
    /// It ended while still reasoning.
    Unanswered,
    /// The run stopped first.
    Unfinished,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Rejected => "rejected",
            Self::TimedOut => "timed_out",
            Self::Unanswered => "unanswered",
            Self::Unfinished => "unfinished",
        }
    }
}

/// A clock that never stopped stands at `Nanos::NEVER`.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub id: u64,
    pub arrival: Nanos,
    pub outcome: Outcome,
    pub prompt: u32,
    pub cached: u32,
    /// Tokens really generated, for whatever outcome.
    pub reasoning: u32,
    pub answer: u32,
    pub cut_short: bool,
    pub preemptions: u32,
    pub ttfb: Nanos,
    pub ttft: Nanos,
    pub ttfat: Nanos,
    pub e2e: Nanos,
    /// From its first generated token to its last.
    pub generating: Nanos,
    /// They add up to `ttft`, if that stopped.
    pub parts: Parts,
}

impl Record {
    pub fn outputs(&self) -> u32 {
        self.reasoning + self.answer
    }

    /// Nothing for a completed request of one token.
    pub fn tpot(&self) -> Option<Nanos> {
        match (self.outcome, u64::from(self.outputs())) {
            (Outcome::Completed, 1) => None,
            (Outcome::Completed, outputs) => Some(Nanos((self.generating.0 + (outputs - 1) / 2) / (outputs - 1))),
            _ => Some(Nanos::NEVER),
        }
    }
}
