//! Paged KV memory of one attention rank, with vLLM's rules for sharing and evicting blocks.
//!
//! No block exists as an object. Blocks that nobody else could hit are counted, and those that
//! can be hit are kept as runs (see `cache`), so the cost does not grow with a request's length.

mod cache;
#[cfg(test)]
mod tests;

use cache::{Cache, Span};

/// A stream of tokens that requests may have in common. Equal texts agree from the first token
/// of the prompt on, so a text and a position are all that a block's key needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text(pub u64);

impl Text {
    /// The tokens that are one request's alone.
    pub fn own(request: u64) -> Self {
        Self(1 << 63 | request)
    }
}

/// A stretch of a prompt: from where the piece before it ends, up to token `end`, it reads `text`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub text: Text,
    pub end: u32,
}

/// The blocks that one sequence holds.
#[derive(Debug, Default)]
pub struct BlockTable {
    /// Tokens that the blocks were allocated for.
    tokens: u32,
    /// The leading blocks, which are in the cache's index.
    spans: Vec<Span>,
    /// Blocks for its sliding-window layers, which nobody can hit.
    window: u64,
}

impl BlockTable {
    /// Notes decoded tokens whose blocks were taken in bulk, through `Pool::take`.
    pub fn extend(&mut self, tokens: u32) {
        self.tokens += tokens;
    }

    fn indexed_blocks(&self) -> u32 {
        self.spans.last().map_or(0, |span| span.end)
    }
}

/// The cached blocks that a sequence could start from.
#[derive(Debug, Default)]
pub struct Hit {
    pub tokens: u32,
    /// How many of them nobody holds: claiming those uses up free blocks.
    pub free_blocks: u64,
    spans: Vec<Span>,
}

#[derive(Debug)]
pub struct Pool {
    block_size: u32,
    caching: bool,
    free: u64,
    /// Free blocks without a key. They are handed out first, since that evicts nothing.
    blank: u64,
    cache: Cache,
}

impl Pool {
    pub fn new(blocks: u64, block_size: u32, caching: bool) -> Self {
        Self { block_size, caching, free: blocks, blank: blocks, cache: Cache::new() }
    }

    pub fn free(&self) -> u64 {
        self.free
    }

    pub fn blocks_for(&self, tokens: u32) -> u64 {
        tokens.div_ceil(self.block_size).into()
    }

    /// The blocks that `table` lacks for `tokens` more.
    pub fn shortfall(&self, table: &BlockTable, tokens: u32) -> u64 {
        self.blocks_for(table.tokens + tokens) - self.blocks_for(table.tokens)
    }

    /// Takes free blocks, evicting the least recently used once the blank ones are gone.
    pub fn take(&mut self, blocks: u64) {
        let blank = blocks.min(self.blank);
        self.free -= blocks;
        self.blank -= blank;
        self.cache.evict(blocks - blank);
    }

    /// The longest cached start of a sequence. Its last token is always computed, for the logits.
    pub fn lookup(&self, pieces: impl Iterator<Item = Piece>, length: u32) -> Hit {
        let mut spans = Vec::new();
        let mut blocks = 0;
        for piece in pieces {
            let end = piece.end.min(length - 1) / self.block_size;
            blocks = self.cache.find(piece.text, blocks..end, &mut spans);
            if blocks < end {
                break;
            }
        }
        let free_blocks = spans.iter().map(|span| self.cache.free_blocks(span)).sum();
        Hit { tokens: blocks * self.block_size, free_blocks, spans }
    }

    /// Starts a block table from a hit. The pool must not have changed since the lookup.
    pub fn claim(&mut self, mut hit: Hit, window: u64) -> BlockTable {
        self.free -= hit.free_blocks;
        for span in &mut hit.spans {
            self.cache.hold(span);
        }
        self.take(window);
        BlockTable { tokens: hit.tokens, spans: hit.spans, window }
    }

    /// Grows `table` by `tokens`, which must fit.
    pub fn grow(&mut self, table: &mut BlockTable, tokens: u32) {
        self.take(self.shortfall(table, tokens));
        table.tokens += tokens;
    }

    /// Lets other requests hit the table's full blocks that lie in `prefix`.
    pub fn share(&mut self, table: &mut BlockTable, prefix: &[Piece]) {
        if self.caching {
            for &piece in prefix {
                self.index(table, piece);
            }
        }
    }

    /// Frees a table's blocks, the last first. With `own`, its sequence may hit them again.
    pub fn release(&mut self, mut table: BlockTable, own: Option<Text>) {
        if let Some(text) = own.filter(|_| self.caching) {
            self.index(&mut table, Piece { text, end: u32::MAX });
        }
        let held = self.blocks_for(table.tokens) + table.window;
        let keyed = if self.caching { u64::from(table.tokens / self.block_size) } else { 0 };
        let indexed = u64::from(table.indexed_blocks());
        self.blank += held - keyed;
        self.cache.retire(keyed - indexed);
        self.free += held - indexed;
        for span in table.spans.iter().rev() {
            self.free += self.cache.release(span);
        }
    }

    /// Caches a prefix as if a request had just used it.
    pub fn warm(&mut self, prefix: Piece) {
        let blocks = u64::from(prefix.end / self.block_size).min(self.free) as u32;
        let mut table = BlockTable::default();
        self.grow(&mut table, blocks * self.block_size);
        self.share(&mut table, &[prefix]);
        self.release(table, None);
    }

    /// Indexes the table's full blocks that end within `piece`.
    fn index(&mut self, table: &mut BlockTable, piece: Piece) {
        let blocks = table.indexed_blocks()..piece.end.min(table.tokens) / self.block_size;
        if !blocks.is_empty() {
            table.spans.push(self.cache.insert(piece.text, blocks));
        }
    }

    /// Free blocks, counted afresh from the queue itself.
    #[cfg(test)]
    pub fn recount(&self) -> u64 {
        self.blank + self.cache.recount()
    }
}
