//! The settings that a scheduler obeys. Limits are per attention rank.

use serde::Deserialize;

use super::Speculation;
use crate::kv::Retention;

/// A count of tokens or sequences that is not limited.
pub const UNLIMITED: u32 = u32::MAX;
/// A KV pool that no run can fill.
pub const UNLIMITED_BLOCKS: u64 = 1 << 62;

#[derive(Clone, Debug)]
pub struct Rules {
    pub habits: Habits,
    pub role: Role,
    pub ranks: u32,
    /// Whether the ranks step together, as those that share experts must.
    pub lockstep: bool,
    pub max_num_seqs: u32,
    pub token_budget: u32,
    /// The most tokens of one sequence: the lesser of `max_model_len` and what the KV pool holds.
    pub context: u32,
    pub kv_blocks: u64,
    pub block_size: u32,
    pub window: Window,
    pub prefix_caching: bool,
    pub retention: Retention,
    /// A batch is formed of those who wait when the last one has ended, and nobody joins it.
    pub static_batching: bool,
    pub chunked_prefill: bool,
    /// The most tokens of one sequence in a step that it may have to share.
    pub chunk_cap: u32,
    pub by_priority: bool,
    /// Admit a sequence only if all of it would fit, not just its first chunk.
    pub reserve_full_prompt: bool,
    /// Blocks that admission leaves free for running sequences to grow into.
    pub watermark_blocks: u64,
    /// Each step is planned while the one before it runs.
    pub async_scheduling: bool,
    /// Tokens that are sent together, after the first.
    pub stream_interval: u32,
    /// Decode steps between two looks for new requests.
    pub recv_interval: u32,
    /// The most steps that prompts are held until every rank has one.
    pub balance_steps: u32,
    pub speculation: Option<Speculation>,
}

impl Rules {
    /// The ranks of one engine core.
    pub fn ranks_in_step(&self) -> u32 {
        if self.lockstep { self.ranks } else { 1 }
    }
}

/// What a pool's replicas do of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Colocated,
    Prefill,
    Decode,
}

impl Role {
    pub fn name(self) -> &'static str {
        ["colocated", "prefill", "decode"][self as usize]
    }
}

/// What sets one engine's scheduler apart from the others'. `presets/engines.toml` has the values.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Habits {
    pub reserve: Reserve,
    /// A step that has prompts has no decodes.
    pub prefill_first: bool,
    pub preemption: Preemption,
    /// A prompt's blocks can be hit in the very step that computes them.
    pub shares_within_step: bool,
    /// After the first token, output is sent at counts that leave this over a multiple of the stream interval.
    pub stream_offset: u32,
}

/// The room for output that admission keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reserve {
    None,
    /// A share of what the requests may still generate.
    Expected,
    /// All of it, so that nobody is ever preempted.
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preemption {
    /// The last in line goes, keeps its place in the queue, and may hit its own blocks.
    Last,
    /// The one with fewest outputs goes to the back of the queue.
    Retract,
}

/// What sliding-window and linear layers hold, which stops growing. A block holds the other layers only.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    pub tokens: u32,
    /// Blocks' worth of memory for each token in the window.
    pub blocks_per_token: f64,
    /// The same for the state of linear layers.
    pub state_blocks: u64,
}

impl Window {
    /// What a sequence of up to `length` tokens holds from its admission on.
    pub fn blocks(self, length: u32) -> u64 {
        match self.tokens {
            0 => self.state_blocks,
            most => self.state_blocks + (self.blocks_per_token * f64::from(length.min(most))).ceil() as u64,
        }
    }
}
