//! A step's work, and its price.

use crate::time::Nanos;

/// One rank's work in one step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// Sequences that decode one token.
    pub decodes: u32,
    /// The tokens that they attend to.
    pub context: u64,
    /// The drafted tokens that they verify beside that one.
    pub drafts: u32,
    /// Sequences that compute a chunk of their prompt.
    pub chunks: u32,
    pub prompt_tokens: u64,
    /// Query-key pairs of those chunks.
    pub pairs: f64,
    /// Tokens before those chunks, whose KV they read.
    pub prompt_context: u64,
}

impl Load {
    pub fn add_decode(&mut self, length: u32, drafts: u32) {
        self.decodes += 1;
        self.drafts += drafts;
        self.context += u64::from(length);
    }

    pub fn add_chunk(&mut self, computed: u32, tokens: u32) {
        self.chunks += 1;
        self.prompt_tokens += u64::from(tokens);
        self.pairs += f64::from(tokens) * (f64::from(computed) + f64::from(tokens) / 2.0);
        self.prompt_context += u64::from(computed);
    }

    /// Those pairs if a token attends only within its stretch of so many. Several prompts count as their mean one.
    pub fn pairs_within_chunks(&self, size: u32) -> f64 {
        let (prompts, size) = (f64::from(self.chunks.max(1)), f64::from(size));
        let up_to = |tokens: u64| {
            let tokens = tokens as f64 / prompts;
            ((tokens / size).floor() * size * size + (tokens % size).powi(2)) / 2.0
        };
        prompts * (up_to(self.prompt_context + self.prompt_tokens) - up_to(self.prompt_context))
    }

    pub fn tokens(&self) -> u64 {
        u64::from(self.decodes) + u64::from(self.drafts) + self.prompt_tokens
    }

    pub fn sequences(&self) -> u32 {
        self.decodes + self.chunks
    }

    pub fn without_prompts(&self) -> Self {
        Self { decodes: self.decodes, context: self.context, drafts: self.drafts, ..Self::default() }
    }

    pub fn without_drafts(&self) -> Self {
        Self { drafts: 0, ..self.without_prompts() }
    }
}

/// A step's time, worked out but for the decodes' KV read: while a batch only decodes, nothing
/// else changes from step to step.
#[derive(Clone, Debug, Default)]
pub struct Quote {
    ranks: Vec<RankTime>,
    /// The sliding window's tokens, and the share of the layers that have it.
    pub(super) window: u64,
    pub(super) windowed: f64,
    pub(super) is_chunked: bool,
    /// What all ranks go through together, the next four included.
    pub(super) shared: Nanos,
    pub(super) all_to_all: Nanos,
    pub(super) all_reduce: Nanos,
    pub(super) offload: Nanos,
    /// What the busiest expert rank takes beyond the mean.
    pub(super) straggler: Nanos,
    /// The CPU's own time for the step, if the GPUs would be done sooner.
    pub(super) floor: Nanos,
    /// What is left of that however early the CPU began.
    pub(super) least_floor: Nanos,
    /// Whether more than the KV read would change if the same batch decoded on.
    pub is_single_use: bool,
}

#[derive(Clone, Copy, Debug)]
struct RankTime {
    total: Nanos,
    all_reduce: Nanos,
    /// Nanoseconds for each token of a decode's context, and more for each within the window.
    kv_read: f64,
    window_read: f64,
}

/// The parts of some steps in which a rank did not compute.
#[derive(Clone, Copy, Debug)]
pub struct Overheads {
    pub all_to_all: Nanos,
    pub all_reduce: Nanos,
    pub rank_wait: Nanos,
    pub offload: Nanos,
}

impl Quote {
    pub(super) fn reset(&mut self) {
        self.ranks.clear();
        *self = Self { ranks: std::mem::take(&mut self.ranks), ..Self::default() };
    }

    pub(super) fn push_rank(&mut self, compute: Nanos, all_reduce: Nanos, kv_read: f64) {
        let (kv_read, window_read) = (kv_read * (1.0 - self.windowed), kv_read * self.windowed);
        self.ranks.push(RankTime { total: compute + all_reduce, all_reduce, kv_read, window_read });
    }

    pub(super) fn scale(&mut self, factor: f64) {
        let Self { shared, all_to_all, all_reduce, offload, straggler, floor, least_floor, ranks, .. } = self;
        ranks
            .iter_mut()
            .for_each(|rank| (rank.kv_read, rank.window_read) = (rank.kv_read * factor, rank.window_read * factor));
        let of_ranks = ranks.iter_mut().flat_map(|rank| [&mut rank.total, &mut rank.all_reduce]);
        for time in of_ranks.chain([shared, all_to_all, all_reduce, offload, straggler, floor, least_floor]) {
            *time = Nanos((time.0 as f64 * factor) as u64);
        }
    }

    /// The slowest rank's own time, after the same batch has decoded for `ahead` more steps.
    #[inline]
    pub fn slowest(&self, loads: &[Load], ahead: u64) -> Nanos {
        // One rank is the usual case, and this is the walk's innermost line.
        if let ([rank], [load]) = (self.ranks.as_slice(), loads) {
            return self.own(rank, load, ahead);
        }
        self.ranks.iter().zip(loads).fold(Nanos::ZERO, |slowest, (rank, load)| slowest.max(self.own(rank, load, ahead)))
    }

    /// The CPU began launching this step's kernels that long before the GPUs were free for them.
    pub fn start_early(&mut self, head_start: Nanos) {
        self.floor = (self.floor.max(head_start) - head_start).max(self.least_floor);
    }

    /// The head start that a step of this `duration` leaves the CPU for the next.
    pub fn head_start(&self, duration: Nanos) -> Nanos {
        duration - self.floor
    }

    pub fn duration(&self, slowest: Nanos) -> Nanos {
        (slowest + self.shared).max(self.floor)
    }

    /// One rank's overheads in a row of `steps`, whose slowest ranks took `slowest` in all.
    pub fn overheads(&self, rank: usize, load: &Load, steps: u64, slowest: Nanos) -> Overheads {
        let time = &self.ranks[rank];
        let own = match self.ranks.len() {
            1 => slowest,
            _ => (0..steps).fold(Nanos::ZERO, |sum, ahead| sum + self.own(time, load, ahead)),
        };
        Overheads {
            all_to_all: self.all_to_all * steps,
            all_reduce: (time.all_reduce + self.all_reduce) * steps,
            rank_wait: slowest - own + self.straggler * steps,
            offload: self.offload * steps,
        }
    }

    fn own(&self, rank: &RankTime, load: &Load, ahead: u64) -> Nanos {
        let context = load.context + ahead * u64::from(load.decodes);
        // This counts too much where only some of the sequences are longer than the window.
        let most = self.window * u64::from(load.decodes);
        let in_window = if context <= most { context } else { most >> u8::from(self.is_chunked) };
        rank.total + Nanos::from_f64(rank.kv_read * context as i64 as f64 + rank.window_read * in_window as i64 as f64)
    }
}
