//! Attention to a part of the context only.

use serde::{Deserialize, Serialize};

use crate::cost::BatchShape;

/// A layer with a window attends only to the latest tokens, and keeps only their KV.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SlidingWindow {
    pub tokens: u32,
    /// Whether the layer attends only within chunks of that size, as in Llama 4, and so to half as many tokens on average.
    #[serde(default)]
    pub chunked: bool,
}

/// The tokens that one query attends to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    All,
    AtMost(u32),
    WithinChunk(u32),
}

impl SlidingWindow {
    pub(super) fn reach(self) -> Reach {
        if self.chunked { Reach::WithinChunk(self.tokens) } else { Reach::AtMost(self.tokens) }
    }
}

impl Reach {
    /// The query-key pairs of a batch's prompts.
    pub fn pairs(self, shape: &BatchShape) -> f64 {
        match self {
            Self::All => shape.pairs,
            Self::AtMost(most) if shape.chunks == 1 => {
                let beyond = |tokens: u64| (tokens.saturating_sub(most.into()) as f64).powi(2) / 2.0;
                shape.pairs - beyond(shape.prompt_context + shape.prompt_tokens) + beyond(shape.prompt_context)
            }
            // The shape does not tell several prompts apart, so this is an upper bound.
            Self::AtMost(tokens) => shape.pairs.min(f64::from(tokens) * shape.prompt_tokens as f64),
            Self::WithinChunk(size) => {
                // Several prompts count as their mean one.
                let (prompts, size) = (f64::from(shape.chunks.max(1)), f64::from(size));
                let up_to = |tokens: u64| {
                    let tokens = tokens as f64 / prompts;
                    ((tokens / size).floor() * size * size + (tokens % size).powi(2)) / 2.0
                };
                prompts * (up_to(shape.prompt_context + shape.prompt_tokens) - up_to(shape.prompt_context))
            }
        }
    }

    /// The tokens that so many decodes attend to, whose contexts add up to `context`.
    /// This counts too many where only some of the contexts are longer than the reach.
    #[inline]
    pub fn attended(self, context: u64, decodes: u32) -> u64 {
        let most = |tokens: u32| u64::from(tokens) * u64::from(decodes);
        match self {
            Self::AtMost(tokens) if context > most(tokens) => most(tokens),
            Self::WithinChunk(size) if context > most(size) => most(size) / 2,
            _ => context,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_attends_within_its_chunk_or_window() {
        let mut shape = BatchShape::default();
        shape.add_chunk(50, 200);
        // Fifty tokens that see 75 on average, a whole chunk, and fifty that see 25.
        assert_eq!(Reach::WithinChunk(100).pairs(&shape), 50.0 * 75.0 + 100.0 * 50.0 + 50.0 * 25.0);
        // In a window, the same fifty tokens see 75 on average, and all later ones see 100.
        assert_eq!(Reach::AtMost(100).pairs(&shape), 50.0 * 75.0 + 150.0 * 100.0);
    }
}
