//! Tests `BlockPool`, which keeps runs of blocks, against a plain pool that keeps every block, as vLLM does.

use std::collections::VecDeque;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;

const BLOCK: u32 = 4;
const BLOCKS: usize = 40;

#[derive(Clone, Copy, Default)]
struct Block {
    key: Option<(PrefixId, usize)>,
    keyed_at: u64,
    holders: u32,
}

struct PlainPool {
    blocks: [Block; BLOCKS],
    free: VecDeque<usize>,
    clock: u64,
}

struct Holder {
    segments: Vec<PrefixSegment>,
    tokens: u32,
    table: BlockTable,
    blocks: Vec<usize>,
}

fn key(segments: &[PrefixSegment], block: usize) -> (PrefixId, usize) {
    (segments.iter().find(|segment| segment.end >= (block as u32 + 1) * BLOCK).unwrap().prefix_id, block)
}

impl PlainPool {
    fn lookup(&self, segments: &[PrefixSegment], length: u32) -> Vec<usize> {
        let oldest = |at| {
            (0..BLOCKS)
                .filter(|&block| self.blocks[block].key == Some(key(segments, at)))
                .min_by_key(|&block| self.blocks[block].keyed_at)
        };
        (0..((length - 1) / BLOCK) as usize).map_while(oldest).collect()
    }

    fn grow(&mut self, holder: &mut Holder, tokens: u32) {
        let full_before = (holder.tokens / BLOCK) as usize;
        holder.tokens += tokens;
        while holder.blocks.len() < holder.tokens.div_ceil(BLOCK) as usize {
            let block = self.free.pop_front().unwrap();
            self.blocks[block] = Block { holders: 1, ..Block::default() };
            holder.blocks.push(block);
        }
        for at in full_before..(holder.tokens / BLOCK) as usize {
            self.clock += 1;
            self.blocks[holder.blocks[at]] =
                Block { key: Some(key(&holder.segments, at)), keyed_at: self.clock, holders: 1 };
        }
    }

    fn release(&mut self, blocks: &[usize]) {
        for &block in blocks.iter().rev() {
            self.blocks[block].holders -= 1;
            match self.blocks[block] {
                Block { holders: 0, key: Some(_), .. } => self.free.push_back(block),
                Block { holders: 0, key: None, .. } => self.free.push_front(block),
                _ => {}
            }
        }
    }
}

#[test]
fn runs_behave_as_single_blocks_do() {
    let mut hits = 0;
    for seed in 0..300 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut pool = BlockPool::new(BLOCKS as u64, BLOCK, true, &Retention::default());
        let mut plain = PlainPool { blocks: [Block::default(); BLOCKS], free: (0..BLOCKS).collect(), clock: 0 };
        let (mut holders, mut preempted): (Vec<Holder>, Vec<Vec<PrefixSegment>>) = (Vec::new(), Vec::new());
        for turn in 0..400 {
            let chosen = random.random_range(0..holders.len().max(1));
            match random.random_range(0..4) {
                0 => {
                    let (trunk, branch) = (random.random_range(0..3), random.random_range(1..3));
                    let fresh = vec![
                        PrefixSegment { prefix_id: PrefixId(trunk), end: 14 },
                        PrefixSegment { prefix_id: PrefixId(10 * branch + trunk), end: random.random_range(14..40) },
                        PrefixSegment { prefix_id: PrefixId::own(turn), end: u32::MAX },
                    ];
                    let segments = preempted.pop_if(|_| random.random()).unwrap_or(fresh);
                    let length = random.random_range(1..60);
                    let (hit, blocks) =
                        (pool.lookup(segments.iter().copied(), length), plain.lookup(&segments, length));
                    let free = blocks.iter().filter(|&&block| plain.blocks[block].holders == 0).count() as u64;
                    assert_eq!(
                        (hit.tokens, hit.free_blocks),
                        (blocks.len() as u32 * BLOCK, free),
                        "seed {seed}, turn {turn}"
                    );
                    hits += blocks.len();
                    plain.free.retain(|block| !blocks.contains(block));
                    blocks.iter().for_each(|&block| plain.blocks[block].holders += 1);
                    holders.push(Holder { segments, tokens: hit.tokens, table: pool.claim(hit, 0), blocks });
                }
                _ if holders.is_empty() => {}
                1 => {
                    let holder = holders.swap_remove(chosen);
                    let own = Some(holder.segments[2].prefix_id).filter(|_| random.random());
                    plain.release(&holder.blocks);
                    pool.release(holder.table, own);
                    preempted.extend(own.map(|_| holder.segments));
                }
                _ => {
                    let (holder, tokens) = (&mut holders[chosen], random.random_range(1..24));
                    if pool.shortfall(&holder.table, tokens) <= pool.free() {
                        pool.grow(&mut holder.table, tokens);
                        pool.share(&mut holder.table, &holder.segments[..2]);
                        plain.grow(holder, tokens);
                    }
                }
            }
            assert_eq!([pool.free(), pool.recount()], [plain.free.len() as u64; 2], "seed {seed}, turn {turn}");
        }
    }
    assert!(hits > 50_000, "only {hits} blocks were hit");
}
