//! The settings that a scheduler obeys. Limits are per attention rank.

/// A count of tokens or sequences that is not limited.
pub const UNLIMITED: u32 = u32::MAX;
/// A KV pool that no run can fill.
pub const UNLIMITED_BLOCKS: u64 = 1 << 62;

#[derive(Clone, Debug)]
pub struct Rules {
    pub ranks: u32,
    pub max_num_seqs: u32,
    pub token_budget: u32,
    /// The most tokens of one sequence: the lesser of `max_model_len` and the KV pool.
    pub context: u32,
    pub kv_blocks: u64,
    pub block_size: u32,
    pub prefix_caching: bool,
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
}

impl Rules {
    /// The longest prompt that can be served.
    pub fn longest_prompt(&self) -> u32 {
        let in_one_piece = if self.chunked_prefill { UNLIMITED } else { self.token_budget };
        (self.context - 1).min(in_one_piece)
    }
}
