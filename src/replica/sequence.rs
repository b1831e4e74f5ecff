//! A request as an engine knows it.

use slotmap::{SlotMap, new_key_type};

use super::ledger::Ledger;
use super::rules::{Role, Rules};
use crate::kv::{BlockTable, Piece, Text};
use crate::metrics::{Part, Parts};
use crate::time::Nanos;
use crate::workload::Request;

new_key_type! { pub struct Key; }

/// Every request between its sending and the end of its work on a replica.
pub type Sequences = SlotMap<Key, Sequence>;

/// A sequence's place in line: priority, then order of arrival. Lower is served first.
pub type Place = (i32, u64);

/// The limit that a client states for its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxTokens {
    /// Each request's own length, which only a benchmark knows.
    Exact,
    /// The workload's longest output. The rare request that is longer states its own length.
    Longest(u32),
    Given(u32),
    /// The client states no limit, so the engine takes the rest of the context.
    None,
}

impl MaxTokens {
    fn stated(self, length: u32) -> u32 {
        match self {
            Self::Exact => length,
            Self::Longest(longest) => longest.max(length),
            Self::Given(limit) => limit,
            Self::None => u32::MAX,
        }
    }
}

/// How every request's output is limited and sent.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub max_tokens: MaxTokens,
    /// If so, TTFT runs on through the reasoning.
    pub hides_reasoning: bool,
    /// Readable tokens that gather before they are passed on; `UNLIMITED` for a response in one piece.
    pub buffer: u32,
}

/// An output token that a clock waits for.
#[derive(Clone, Copy, Debug)]
pub struct Awaited {
    /// Its number among the outputs, and that of the last one that it is sent with.
    counts: [u32; 2],
    pub sampled: Nanos,
    pub sent: Nanos,
}

impl Awaited {
    /// The token after the first `skipped`, of which `hidden` are never sent.
    fn new(skipped: u32, hidden: u32, outputs: u32, terms: Terms, rules: &Rules) -> Self {
        let (interval, offset) = (rules.stream_interval, rules.habits.stream_offset);
        let buffered = (skipped + 1 - hidden).checked_next_multiple_of(terms.buffer).unwrap_or(u32::MAX);
        let chunk = match hidden.saturating_add(buffered).min(outputs) {
            count if count <= 1 || interval == 1 => count,
            count => ((count - offset).next_multiple_of(interval) + offset).min(outputs),
        };
        Self { counts: [skipped + 1, chunk.max(skipped + 1)], sampled: Nanos::NEVER, sent: Nanos::NEVER }
    }

    fn note(&mut self, generated: u32, now: Nanos) {
        for (count, time) in self.counts.into_iter().zip([&mut self.sampled, &mut self.sent]) {
            if generated >= count {
                *time = now.min(*time);
            }
        }
    }
}

#[derive(Debug)]
pub struct Sequence {
    pub id: u64,
    pub prompt: u32,
    pub prefix: Box<[Piece]>,
    pub precomputed: u32,
    /// The text that its output adds to, if a later prompt may hold it.
    pub sequel: Option<Text>,
    /// The most that it may generate, as its client has told the engine.
    pub max_tokens: u32,
    pub generated: u32,
    /// Tokens whose KV is in memory.
    pub computed: u32,
    /// Tokens that it computes in the step in flight.
    pub scheduled: u32,
    /// The time to fetch its hit from the cache tiers, in that step.
    pub transfer: Nanos,
    pub blocks: BlockTable,
    /// Whether its prompt is computed, but its KV has yet to reach the decode pool.
    pub is_remote: bool,
    pub place: Place,
    /// Its core in the replica, and its rank in that.
    pub core: u32,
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
    /// While it is in the cohort, the step count at which it joined.
    pub joined: Option<u64>,
    pub parts: Parts,
    /// When it reached the engine, and was first admitted.
    pub enqueued: Nanos,
    pub admitted: Nanos,
    pub first_token: Nanos,
    pub first_readable: Awaited,
    pub first_answer: Awaited,
    pub last_token: Nanos,
    /// Requests on the replica at its first token: they share the way out.
    pub neighbours: u32,
    // The script is private, so that no policy can read how long an output will be.
    reasoning: u32,
    answer: u32,
    outputs: u32,
    hidden: u32,
}

impl Sequence {
    pub fn new(id: u64, request: &Request, terms: Terms, rules: &Rules) -> Self {
        let length = request.reasoning + request.answer;
        let max_tokens = terms.max_tokens.stated(length).min(rules.context.saturating_sub(request.prompt));
        let (outputs, hidden) = (length.min(max_tokens), if terms.hides_reasoning { request.reasoning } else { 0 });
        Self {
            id,
            prompt: request.prompt,
            prefix: request.prefix.clone(),
            precomputed: request.precomputed,
            sequel: request.prefix.last().filter(|_| request.keeps_output).map(|piece| piece.text),
            max_tokens,
            generated: 0,
            computed: 0,
            scheduled: 0,
            transfer: Nanos::ZERO,
            blocks: BlockTable::default(),
            is_remote: false,
            place: (request.priority, 0),
            core: 0,
            rank: 0,
            turn: 0,
            cached: 0,
            preemptions: 0,
            lost: 0,
            mark: Ledger::default(),
            joined: None,
            parts: Parts::default(),
            enqueued: Nanos::NEVER,
            admitted: Nanos::NEVER,
            first_token: Nanos::NEVER,
            first_readable: Awaited::new(hidden, hidden, outputs, terms, rules),
            first_answer: Awaited::new(request.reasoning, hidden, outputs, terms, rules),
            last_token: Nanos::NEVER,
            neighbours: 0,
            reasoning: request.reasoning,
            answer: request.answer,
            outputs,
            hidden,
        }
    }

    /// Keeps it from reading the prefix cache, and from writing to it.
    pub fn bypass_cache(&mut self) {
        (self.prefix, self.sequel) = (Box::default(), None);
    }

    /// Flips these bits in the name of each text that it shares.
    pub fn rename_texts(&mut self, bits: u64) {
        self.prefix.iter_mut().map(|piece| &mut piece.text).chain(&mut self.sequel).for_each(|text| text.0 ^= bits);
    }

    /// What it has in common with the other turns of its conversation, or with the requests of the same prefix.
    pub fn session(&self) -> Option<Text> {
        self.prefix.last().map(|piece| piece.text)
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
        rules.window.blocks(self.prompt + if rules.role == Role::Prefill { 0 } else { self.outputs })
    }

    pub fn uncomputed(&self) -> u32 {
        self.length() - self.computed
    }

    /// The tokens that it would compute in a step with room for them, drafts included.
    pub fn wanted(&self, rules: &Rules) -> u32 {
        match rules.speculation {
            Some(speculation) if self.is_decoding() => 1 + speculation.draft_tokens.min(self.allowance() - 1),
            _ => self.uncomputed(),
        }
    }

    /// The most drafts that can be right: after its last token, none is.
    pub fn foreseeable(&self) -> u32 {
        self.outputs - self.generated - 1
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

    /// Its tokens that no reader sees.
    pub fn hidden(&self) -> u32 {
        self.hidden.min(self.generated)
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

    /// Tokens until one that is awaited is sampled or sent, or until it ends.
    pub fn tokens_to_milestone(&self) -> u32 {
        let milestones = self.first_readable.counts.into_iter().chain(self.first_answer.counts);
        milestones.filter(|&count| count > self.generated).fold(self.outputs, u32::min) - self.generated
    }

    /// Notes `tokens` more outputs, the last of them sampled `now`. They pass no milestone, unless they all come at once.
    pub fn emit(&mut self, tokens: u32, now: Nanos) {
        self.generated += tokens;
        self.last_token = now;
        self.first_token = self.first_token.min(now);
        self.first_readable.note(self.generated, now);
        self.first_answer.note(self.generated, now);
    }

    /// When it last sent a `chunk` of tokens, given its progress. Within a chunk, tokens are taken to have come at its mean pace.
    pub fn last_chunk(&self, generated: u32, last_token: Nanos, chunk: u32) -> Nanos {
        let first = self.first_readable.counts[1];
        if generated <= first || generated == self.outputs {
            return last_token;
        }
        let unsent =
            (last_token - self.first_token).share(((generated - first) % chunk).into(), (generated - 1).into());
        (last_token - unsent).max(self.first_readable.sent)
    }

    /// Adds time to a part of its TTFT, if that is still running.
    pub fn charge(&mut self, part: Part, time: Nanos) {
        if self.is_silent() {
            self.parts[part] += time;
        }
    }
}
