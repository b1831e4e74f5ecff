//! A request as an engine knows it.

use slotmap::{SlotMap, new_key_type};

use super::ledger::Ledger;
use super::rules::Rules;
use crate::kv::{BlockTable, Piece, Text};
use crate::metrics::{Part, Parts};
use crate::time::Nanos;
use crate::workload::Request;

new_key_type! { pub struct Key; }

/// Every request between its sending and the end of its work on a replica.
pub type Sequences = SlotMap<Key, Sequence>;

/// A sequence's place in line: priority, then order of arrival. Lower is served first.
pub type Place = (i32, u64);

#[derive(Debug)]
pub struct Sequence {
    pub id: u64,
    pub prompt: u32,
    pub prefix: Box<[Piece]>,
    /// The most that it may generate, as its client has told the engine.
    pub max_tokens: u32,
    pub generated: u32,
    /// Tokens whose KV is in memory.
    pub computed: u32,
    /// Tokens that it computes in the step in flight.
    pub scheduled: u32,
    pub blocks: BlockTable,
    pub place: Place,
    pub rank: u32,
    /// Its turn in the batch: the order of admission.
    pub turn: u64,
    /// Prompt tokens that its first admission found in the cache.
    pub cached: u32,
    pub preemptions: u32,
    /// The most tokens that a preemption took from it.
    pub lost: u32,
    /// The rank's ledger when it last began to wait, or joined the cohort.
    pub mark: Ledger,
    pub parts: Parts,
    pub first_token: Nanos,
    pub first_answer: Nanos,
    /// When the engine sent the chunk that holds the first answer token.
    pub answer_sent: Nanos,
    pub last_token: Nanos,
    /// Requests on the replica at its first token: they share the way out.
    pub neighbours: u32,
    // The script is private, so that no policy can read how long an output will be.
    reasoning: u32,
    answer: u32,
    outputs: u32,
    hidden: u32,
    /// The count of outputs at `answer_sent`.
    answer_chunk: u32,
}

impl Sequence {
    /// Without `max_tokens`, the client asks for exactly the request's length, as benchmarks do.
    /// If reasoning is `hidden`, TTFT runs on through it.
    pub fn new(id: u64, request: Request, max_tokens: Option<u32>, hidden: bool, rules: &Rules) -> Self {
        let length = request.reasoning + request.answer;
        let max_tokens = max_tokens.unwrap_or(length).min(rules.context.saturating_sub(request.prompt));
        let (interval, offset) = (rules.stream_interval, rules.habits.stream_offset);
        let answer_chunk = match request.reasoning + 1 {
            first if first == 1 || interval == 1 => first,
            first => (first - offset).next_multiple_of(interval) + offset,
        };
        Self {
            id,
            prompt: request.prompt,
            prefix: request.prefix,
            max_tokens,
            generated: 0,
            computed: 0,
            scheduled: 0,
            blocks: BlockTable::default(),
            place: (request.priority, 0),
            rank: 0,
            turn: 0,
            cached: 0,
            preemptions: 0,
            lost: 0,
            mark: Ledger::default(),
            parts: Parts::default(),
            first_token: Nanos::NEVER,
            first_answer: Nanos::NEVER,
            answer_sent: Nanos::NEVER,
            last_token: Nanos::NEVER,
            neighbours: 0,
            reasoning: request.reasoning,
            answer: request.answer,
            outputs: length.min(max_tokens),
            answer_chunk: answer_chunk.min(length).min(max_tokens).max(request.reasoning + 1),
            hidden: if hidden { request.reasoning } else { 0 },
        }
    }

    pub fn length(&self) -> u32 {
        self.prompt + self.generated
    }

    /// The tokens that it may still generate.
    pub fn allowance(&self) -> u32 {
        self.max_tokens - self.generated
    }

    /// Its length if it generates them all.
    pub fn longest(&self) -> u32 {
        self.prompt + self.max_tokens
    }

    /// The blocks that its sliding-window layers will have grown to by its end. It holds them from
    /// its admission on, which stands in for that growth.
    pub fn window_blocks(&self, rules: &Rules) -> u64 {
        rules.window.blocks(self.prompt + self.outputs)
    }

    pub fn uncomputed(&self) -> u32 {
        self.length() - self.computed
    }

    pub fn is_decoding(&self) -> bool {
        self.generated > 0 && self.uncomputed() == 1
    }

    pub fn is_finished(&self) -> bool {
        self.generated == self.outputs
    }

    /// Whether it reached its limit before it had said everything.
    pub fn is_cut_short(&self) -> bool {
        self.is_finished() && self.generated < self.reasoning + self.answer
    }

    /// The reasoning and the answer tokens so far.
    pub fn generated_by_kind(&self) -> (u32, u32) {
        (self.generated.min(self.reasoning), self.generated.saturating_sub(self.reasoning))
    }

    /// Whether its TTFT is still running.
    pub fn is_silent(&self) -> bool {
        self.generated <= self.hidden
    }

    /// What a cache may hold of it: the shared prefix and, after a preemption, its own blocks.
    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        let own = (self.preemptions > 0).then_some(Piece { text: Text::own(self.id), end: u32::MAX });
        self.prefix.iter().copied().chain(own)
    }

    /// Tokens until its answer begins, is first sent, or ends.
    pub fn tokens_to_milestone(&self) -> u32 {
        let milestones = [self.reasoning + 1, self.answer_chunk].into_iter().filter(|&count| count > self.generated);
        milestones.fold(self.outputs, u32::min) - self.generated
    }

    /// Notes `tokens` more outputs, the last of them sampled `now`. They pass no milestone.
    pub fn emit(&mut self, tokens: u32, now: Nanos) {
        self.generated += tokens;
        self.last_token = now;
        self.first_token = self.first_token.min(now);
        if self.generated > self.reasoning {
            self.first_answer = self.first_answer.min(now);
        }
        if self.generated >= self.answer_chunk {
            self.answer_sent = self.answer_sent.min(now);
        }
    }

    /// Adds time to a part of its TTFT, if that is still running.
    pub fn charge(&mut self, part: Part, time: Nanos) {
        if self.is_silent() {
            self.parts[part] += time;
        }
    }
}
