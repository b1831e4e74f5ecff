//! A request as an engine knows it.

use slotmap::{SlotMap, new_key_type};

use super::attribution::Account;
use super::output::{Output, OutputConfig};
use super::{Role, SchedulerConfig};
use crate::kv::{BlockPool, BlockTable, PrefixId, PrefixSegment};
use crate::record::Part;
use crate::time::Nanos;
use crate::workload::Request;

new_key_type! { pub struct SequenceKey; }

/// Every request between its sending and the end of its work on a replica.
pub type Sequences = SlotMap<SequenceKey, Sequence>;

/// A sequence's place in the queue: its priority, and then its order of arrival. Lower is served first.
pub type Place = (i32, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// No engine has admitted the sequence yet.
    Waiting,
    Running,
    /// The sequence has lost its blocks, and is in the queue again.
    Preempted,
    /// The prefill pool has computed the prompt, and no decode replica has room for it yet.
    Prefilled,
    /// A decode replica has made room, and the KV is on its way there.
    ReceivingKv,
}

#[derive(Clone, Debug)]
pub struct Sequence {
    pub id: u64,
    pub status: Status,
    /// The prompt's tokens, the start of it that other requests may share, and the tokens whose KV it brings along.
    pub prompt: u32,
    pub prefix: Box<[PrefixSegment]>,
    pub precomputed: u32,
    /// The prefix that the output adds to, if a later prompt may hold that output.
    pub sequel: Option<PrefixId>,
    /// The limit on the output that the client has stated.
    pub max_tokens: u32,
    pub output: Output,
    /// The tokens whose KV is in memory, and those that the step in flight computes.
    pub computed: u32,
    pub scheduled: u32,
    /// In a pipeline, the number of the step that brings the sequence's next token.
    pub step: u64,
    pub blocks: BlockTable,
    /// The sequence's place among the `Yields`, once it has verified drafts since its admission.
    pub yield_place: Option<u32>,
    pub place: Place,
    /// The number of the sequence's latest admission on its rank. Running sequences are in this order.
    pub turn: u64,
    /// The prompt tokens that the first admission found in the cache.
    pub cached: u32,
    pub preemptions: u32,
    /// The most computed tokens that a preemption has thrown away.
    pub lost: u32,
    pub home: Home,
    pub account: Account,
}

/// Where in its replica a sequence is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Home {
    pub core: u32,
    pub rank: u32,
    /// While the sequence is in its rank's cohort, the cohort's count of steps when it joined.
    pub in_cohort_since: Option<u64>,
}

/// What admission needs to know of a sequence in the batch.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The prompt and the output so far; and how many of those tokens have blocks.
    pub length: u32,
    pub allocated: u32,
    /// The client's limit on the output, and how much of it is left.
    pub max_tokens: u32,
    pub allowance: u32,
    pub is_prefilling: bool,
}

/// The blocks of a finished sequence, with the names under which they stay in the cache.
#[derive(Clone, Debug)]
pub struct FinishedBlocks {
    table: BlockTable,
    /// The prefix, if it may have yet to enter the cache.
    uncached: Box<[PrefixSegment]>,
    sequel: Option<PrefixId>,
}

impl FinishedBlocks {
    pub fn release(mut self, pool: &mut BlockPool) {
        pool.share(&mut self.table, &self.uncached);
        pool.release(self.table, self.sequel);
    }
}

impl Sequence {
    pub fn new(id: u64, request: &Request, output: OutputConfig, config: &SchedulerConfig) -> Self {
        let stated = output.max_tokens.stated(request.reasoning + request.answer);
        let max_tokens = stated.min(config.max_model_len.saturating_sub(request.prompt));
        Self {
            id,
            status: Status::Waiting,
            prompt: request.prompt,
            prefix: request.prefix.clone(),
            precomputed: request.precomputed,
            sequel: request.prefix.last().filter(|_| request.keeps_output).map(|segment| segment.prefix_id),
            max_tokens,
            output: Output::new(request, max_tokens, output, config),
            computed: 0,
            scheduled: 0,
            step: 0,
            blocks: BlockTable::default(),
            yield_place: None,
            place: (request.priority, 0),
            turn: 0,
            cached: 0,
            preemptions: 0,
            lost: 0,
            home: Home::default(),
            account: Account::default(),
        }
    }

    /// Joins the batch, with so many tokens found in the cache.
    pub(super) fn start(&mut self, cached: u32, turn: u64) {
        if self.status == Status::Waiting {
            self.cached = cached;
        }
        (self.status, self.computed, self.turn, self.yield_place) = (Status::Running, cached, turn, None);
    }

    /// Loses all computed tokens, and keeps the output. Returns the tokens that were scheduled for this step.
    pub(super) fn preempt(&mut self) -> u32 {
        self.lost = self.lost.max(std::mem::take(&mut self.computed));
        (self.status, self.preemptions) = (Status::Preempted, self.preemptions + 1);
        std::mem::take(&mut self.scheduled)
    }

    pub(super) fn take_blocks(&mut self, config: &SchedulerConfig) -> FinishedBlocks {
        let uncached = if config.caches_late() { self.prefix.clone() } else { Box::default() };
        FinishedBlocks { table: std::mem::take(&mut self.blocks), uncached, sequel: self.sequel }
    }

    /// Keeps the sequence from reading the prefix cache, and from writing to it.
    pub fn bypass_cache(&mut self) {
        (self.prefix, self.sequel) = (Box::default(), None);
    }

    /// The prefix that the sequence has in common with the other turns of its conversation, or with other requests.
    /// A sub-agent that begins with its parent's history belongs to its parent's session.
    pub fn session(&self) -> Option<PrefixId> {
        let last_two = self.prefix.iter().rev().take(2).map(|segment| segment.prefix_id);
        last_two.reduce(|own, inherited| if inherited.is_history() { inherited } else { own })
    }

    /// What a cache may hold of the sequence: the shared prefix and, after a preemption, its own blocks.
    pub fn segments(&self) -> impl Iterator<Item = PrefixSegment> {
        let own = (self.preemptions > 0).then_some(PrefixSegment { prefix_id: PrefixId::own(self.id), end: u32::MAX });
        self.prefix.iter().copied().chain(own)
    }

    pub fn length(&self) -> u32 {
        self.prompt + self.output.generated
    }

    pub fn uncomputed(&self) -> u32 {
        self.length() - self.computed
    }

    /// The tokens that the sequence may still generate.
    pub fn allowance(&self) -> u32 {
        self.max_tokens - self.output.generated
    }

    pub fn is_decoding(&self) -> bool {
        self.output.generated > 0 && self.uncomputed() == 1
    }

    /// Whether the prompt's KV is still in the prefill pool.
    pub fn is_remote(&self) -> bool {
        matches!(self.status, Status::Prefilled | Status::ReceivingKv)
    }

    pub(super) fn progress(&self) -> Progress {
        Progress {
            length: self.length(),
            allocated: self.computed + self.scheduled,
            max_tokens: self.max_tokens,
            allowance: self.allowance(),
            is_prefilling: !self.is_decoding() && !self.is_remote(),
        }
    }

    /// The tokens that the sequence would compute in a step with room for them, drafts included.
    pub(super) fn wanted(&self, config: &SchedulerConfig) -> u32 {
        match config.speculation {
            Some(speculation) if self.is_decoding() => 1 + speculation.draft_tokens.min(self.allowance() - 1),
            _ => self.uncomputed(),
        }
    }

    /// The blocks that the sliding-window layers will have grown to by the sequence's end. The sequence holds them from
    /// its admission on, which stands in for that growth.
    pub(super) fn window_blocks(&self, config: &SchedulerConfig) -> u64 {
        self.output.window_blocks(self.prompt, config.window, config.role != Role::Prefill)
    }

    /// Adds time to a part of the sequence's TTFT, if that clock is still running.
    pub fn charge(&mut self, part: Part, time: Nanos) {
        if self.output.is_silent() {
            self.account.parts[part] += time;
        }
    }
}
