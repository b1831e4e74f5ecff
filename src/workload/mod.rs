//! The traffic: when requests are sent, and what each asks for.

mod distribution;
mod replay;
pub mod trace;

use std::sync::Arc;

pub use distribution::{Distribution, Knot};
use rand::RngExt;
use rand_distr::Exp1;
pub use replay::Replay;
use trace::Trace;

use crate::kv::{Piece, Text};
use crate::random::{Dice, Purpose};
use crate::time::Nanos;

/// The longest prompt, reasoning or answer, in tokens.
pub const MAX_TOKENS: u32 = 100_000_000;
/// The most requests of one point.
pub const MAX_REQUESTS: u64 = 100_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub prompt: u32,
    pub reasoning: u32,
    pub answer: u32,
    pub priority: i32,
    /// The start of the prompt that other requests may share.
    pub prefix: Box<[Piece]>,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub arrivals: Arrivals,
    pub contents: Contents,
    /// No more are sent than this many, nor at or after this time.
    pub requests: Option<u64>,
    pub duration: Nanos,
    /// Whether requests in flight at `duration` are left to finish.
    pub drain: bool,
    pub warmup: Nanos,
}

#[derive(Clone, Debug)]
pub enum Arrivals {
    Poisson {
        rate: f64,
    },
    Constant {
        rate: f64,
    },
    Trace(Replay),
    /// Each client waits for its response, thinks, and sends again.
    Closed {
        clients: u32,
        think_time: Distribution,
    },
}

#[derive(Clone, Debug)]
pub enum Contents {
    Drawn {
        prompt: Distribution,
        reasoning: Distribution,
        answer: Distribution,
        prefix: Option<Prefix>,
    },
    /// One in every `stride` of the first `rows`. `reasoning` is drawn for a trace that has none.
    Trace {
        trace: Arc<Trace>,
        rows: u64,
        stride: u64,
        reasoning: Option<Distribution>,
    },
}

/// Prompts begin with one of `groups` shared texts.
#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    pub tokens: u32,
    pub groups: u32,
    pub warm: bool,
}

impl Workload {
    /// The times at which an open loop sends, without end unless they come from a trace.
    pub fn open_arrivals(&self, dice: Dice) -> impl Iterator<Item = Nanos> {
        let mut gaps = 0.0;
        (0..).map_while(move |id: u64| match &self.arrivals {
            Arrivals::Poisson { rate } => {
                gaps += dice.stream(Purpose::Arrival, id).sample::<f64, _>(Exp1);
                Some(Nanos::from_secs(gaps / rate))
            }
            Arrivals::Constant { rate } => Some(Nanos::from_secs(id as f64 / rate)),
            Arrivals::Trace(replay) => replay.rows().get(id as usize).map(|row| replay.arrival(row)),
            Arrivals::Closed { .. } => None,
        })
    }
}

impl Contents {
    /// The `id`-th request.
    pub fn request(&self, dice: Dice, id: u64) -> Request {
        let tokens = |lengths: &Distribution, purpose| lengths.draw(dice, purpose, id).min(MAX_TOKENS.into()) as u32;
        match self {
            Self::Drawn { prompt, reasoning, answer, prefix } => {
                let prompt = tokens(prompt, Purpose::Prompt).max(1);
                let shared = prefix.map(|prefix| {
                    let group = dice.stream(Purpose::Prefix, id).random_range(0..prefix.groups);
                    Piece { text: Text(group.into()), end: prefix.tokens.min(prompt) }
                });
                Request {
                    prompt,
                    reasoning: tokens(reasoning, Purpose::Reasoning),
                    answer: tokens(answer, Purpose::Answer).max(1),
                    priority: 0,
                    prefix: shared.into_iter().collect(),
                }
            }
            Self::Trace { trace, rows, stride, reasoning } => {
                // Only the measurement of capacity asks for more than the trace has. Each lap has
                // texts of its own, so that it finds no hits that the trace doesn't have.
                let place = id * stride + dice.stream(Purpose::Route, id).random_range(0..*stride);
                let (lap, row) = (place / rows, (place % rows) as usize);
                let mut request = trace.rows[row].request.clone();
                request.prefix.iter_mut().for_each(|piece| piece.text.0 += (lap % (1 << 22)) << 40);
                if let Some(reasoning) = reasoning {
                    request.reasoning = tokens(reasoning, Purpose::Reasoning);
                }
                request
            }
        }
    }

    /// The prefixes that are cached from the start.
    pub fn warm_prefixes(&self) -> Vec<Piece> {
        match *self {
            Self::Drawn { prefix: Some(Prefix { tokens, groups, warm: true }), .. } => {
                (0..groups).map(|group| Piece { text: Text(group.into()), end: tokens }).collect()
            }
            _ => Vec::new(),
        }
    }
}
