//! A sequence's way from a prefill replica to a decode replica.

use super::{Key, Replica, Shared};
use crate::kv::BlockTable;
use crate::time::Nanos;

/// A prompt's KV, in the memory of the rank that computed it.
#[derive(Debug)]
pub struct Held {
    core: u32,
    rank: u32,
    blocks: BlockTable,
}

impl Replica<'_> {
    /// Keeps the KV of a sequence in `shared.prefilled`, which can then go to another replica.
    pub fn hold(&mut self, key: Key, shared: &mut Shared) -> Held {
        let sequence = &mut shared.sequences[key];
        sequence.is_remote = true;
        self.cores[sequence.core as usize].ranks[sequence.rank as usize].held += 1;
        Held { core: sequence.core, rank: sequence.rank, blocks: std::mem::take(&mut sequence.blocks) }
    }

    pub fn let_go(&mut self, held: Held, now: Nanos) {
        let rank = &mut self.stir(held.core).ranks[held.rank as usize];
        rank.held -= 1;
        rank.pool.advance(now);
        rank.pool.release(held.blocks, None);
    }

    /// A sequence's KV has come, and with it its first token.
    pub fn land(&mut self, key: Key, now: Nanos, shared: &mut Shared) {
        let core = self.stir(shared.sequences[key].core);
        core.interrupt(now, shared);
        let sequence = &mut shared.sequences[key];
        (sequence.is_remote, sequence.neighbours) = (false, core.batch + 1);
        sequence.emit(1, now);
        if sequence.is_finished() {
            let rank = sequence.rank as usize;
            core.ranks[rank].cancel(key, &mut shared.sequences);
            core.requests[rank] -= 1;
            shared.ended.push(key);
        }
    }
}
