//! The log of a stretch of a simulation: each step, and what each request was doing meanwhile.

use crate::engine::Stop;
use crate::time::Nanos;

/// Names a replica. `pool` is its pool's index in `Provider::pools`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReplicaId {
    pub provider: u8,
    pub pool: usize,
    pub number: u32,
}

/// What is to be logged.
#[derive(Clone, Copy, Debug)]
pub struct LogScope {
    /// The one replica to log, or `None` for all.
    pub replica: Option<ReplicaId>,
    /// A provider's log ends early once it has this many steps.
    pub most_steps: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Log {
    /// The steps, in the order of their starts. Those that were in flight when the log began come first.
    pub steps: Vec<Step>,
    /// The visits, in the order in which they began.
    pub visits: Vec<Visit>,
    /// When the log ended early, because it was full.
    pub full_at: Option<Nanos>,
}

/// One forward pass of the ranks that step together. In a pipeline, it ends when it leaves the first stage.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub replica: ReplicaId,
    pub first_rank: u32,
    pub start: Nanos,
    pub end: Nanos,
    pub ranks: Vec<RankStep>,
}

/// One rank's share of a step, and its state once the step was planned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RankStep {
    pub decodes: u32,
    pub prompt_tokens: u32,
    pub running: u32,
    pub waiting: u32,
    pub kv_blocks: u64,
    pub stop: Stop,
}

/// An attempt's time in one replica's engine.
#[derive(Clone, Debug, PartialEq)]
pub struct Visit {
    pub replica: ReplicaId,
    pub rank: u32,
    /// The request's id, or `None` for a request that is not counted or is another tenant's.
    pub request: Option<u64>,
    pub prompt: u32,
    pub cached: u32,
    /// The spans follow each other without a gap, and there is at least one.
    pub spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub phase: Phase,
    pub start: Nanos,
    pub end: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The request is in the queue, or its unfinished prompt gets no share of the step.
    Waiting,
    Prefill,
    KvTransfer,
    /// The request decodes, and the first token of its answer has yet to come.
    Reasoning,
    Answer,
    /// The request has lost its KV. It waits, or computes again what it lost.
    Preempted,
}

impl Phase {
    pub fn name(self) -> &'static str {
        ["waiting", "prefill", "kv_transfer", "reasoning", "answer", "preempted"][self as usize]
    }
}

impl Step {
    /// The sum of a figure over the step's ranks.
    pub fn total(&self, figure: impl Fn(&RankStep) -> u32) -> u64 {
        self.ranks.iter().map(|rank| u64::from(figure(rank))).sum()
    }

    /// The share of this rank of the replica, if it takes part in the step.
    pub fn rank(&self, rank: u32) -> Option<&RankStep> {
        self.ranks.get(rank.checked_sub(self.first_rank)? as usize)
    }
}

impl Visit {
    pub fn start(&self) -> Nanos {
        self.spans[0].start
    }

    pub fn end(&self) -> Nanos {
        self.spans[self.spans.len() - 1].end
    }
}

impl Log {
    /// Moves the log's moments to a clock that starts at `origin`, and drops the steps that began before then.
    pub fn shift(&mut self, origin: Nanos) {
        self.steps.retain(|step| step.start >= origin);
        let steps = self.steps.iter_mut().flat_map(|step| [&mut step.start, &mut step.end]);
        let spans = self.visits.iter_mut().flat_map(|visit| &mut visit.spans);
        for moment in steps.chain(spans.flat_map(|span| [&mut span.start, &mut span.end])).chain(&mut self.full_at) {
            *moment = moment.since(origin);
        }
    }
}
