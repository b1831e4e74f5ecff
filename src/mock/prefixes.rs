//! Names the prefixes of real prompts, so that the simulator's caches can tell which prompts begin alike.
//!
//! The prompts form a tree of blocks. A prompt that goes on from a leaf keeps that leaf's id, so a conversation has one
//! id for all its turns. A prompt that branches off gets a new id from there on.

use std::collections::HashMap;

use ttft_sim::kv::{PrefixId, PrefixSegment};

/// The bounds on the number of recent blocks that are sure to be known.
const FEWEST_BLOCKS: u64 = 1 << 14;
pub const MOST_BLOCKS: u64 = 1_750_000;
/// The ids of a scenario's own prefixes are below this one.
const FIRST_ID: u64 = 1 << 61;

#[derive(Clone, Copy)]
struct Block {
    id: PrefixId,
    is_leaf: bool,
}

pub struct Prefixes {
    block_size: u32,
    /// The blocks by their hashes. When `recent` is full it replaces `older`, whose blocks are forgotten.
    recent: HashMap<u64, Block>,
    older: HashMap<u64, Block>,
    capacity: usize,
    named: u64,
}

impl Prefixes {
    /// `cached` is the number of blocks that the fleet's caches can hold.
    pub fn new(block_size: u32, cached: u64) -> Self {
        let capacity = cached.clamp(FEWEST_BLOCKS, MOST_BLOCKS) as usize;
        // Growing a large table would stop the simulation for a moment.
        let table = || HashMap::with_capacity(capacity);
        Self { block_size, recent: table(), older: table(), capacity, named: 0 }
    }

    /// The segments of a prompt whose blocks have these hashes.
    pub fn segments(&mut self, hashes: &[u64]) -> Box<[PrefixSegment]> {
        let mut blocks =
            Vec::from_iter(hashes.iter().map_while(|hash| self.recent.get(hash).or(self.older.get(hash)).copied()));
        if blocks.len() < hashes.len() {
            self.named += 1;
            let id = blocks.last().filter(|last| last.is_leaf).map_or(PrefixId(FIRST_ID + self.named), |last| last.id);
            blocks.resize(hashes.len(), Block { id, is_leaf: true });
        }
        blocks.iter_mut().rev().skip(1).for_each(|block| block.is_leaf = false);
        hashes.iter().zip(&blocks).for_each(|(&hash, &block)| self.remember(hash, block));
        let mut end = 0;
        let segment = |run: &[Block]| {
            end += run.len() as u32 * self.block_size;
            PrefixSegment { prefix_id: run[0].id, end }
        };
        blocks.chunk_by(|a, b| a.id == b.id).map(segment).collect()
    }

    fn remember(&mut self, hash: u64, block: Block) {
        if self.recent.len() == self.capacity {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        self.recent.insert(hash, block);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(prefixes: &mut Prefixes, hashes: &[u64]) -> Vec<(u64, u32)> {
        prefixes.segments(hashes).iter().map(|segment| (segment.prefix_id.0 - FIRST_ID, segment.end)).collect()
    }

    #[test]
    fn a_conversation_keeps_its_id_and_a_branch_gets_a_new_one() {
        let mut prefixes = Prefixes::new(10, 0);
        assert_eq!(named(&mut prefixes, &[1, 2]), [(1, 20)]);
        assert_eq!(named(&mut prefixes, &[1, 2, 3]), [(1, 30)]);
        assert_eq!(named(&mut prefixes, &[1]), [(1, 10)]);
        assert_eq!(named(&mut prefixes, &[1, 2, 4, 5]), [(1, 20), (3, 40)]);
        assert_eq!(named(&mut prefixes, &[1, 6]), [(1, 10), (4, 20)]);
    }

    #[test]
    fn only_prompts_that_are_unused_for_long_are_forgotten() {
        let mut prefixes = Prefixes::new(1, 0);
        assert_eq!([named(&mut prefixes, &[0]), named(&mut prefixes, &[1])], [[(1, 1)], [(2, 1)]]);
        for hash in 2..3 * FEWEST_BLOCKS {
            named(&mut prefixes, &[hash]);
            assert_eq!(named(&mut prefixes, &[0]), [(1, 1)]);
        }
        assert_ne!(named(&mut prefixes, &[1]), [(2, 1)]);
        assert!(prefixes.recent.len() + prefixes.older.len() <= 2 * FEWEST_BLOCKS as usize);
    }
}
