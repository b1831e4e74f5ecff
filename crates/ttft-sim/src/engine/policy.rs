//! What sets one engine's scheduler apart from the others'. `admission` and `reserve` carry out the rules.

use std::cmp::Reverse;

use super::Sequence;

#[derive(Clone, Copy, Debug)]
pub struct SchedulerPolicy {
    pub reserve: Reserve,
    /// Prompts go before decodes, and a step that has prompts has no decodes.
    pub prefill_first: bool,
    pub preemption: Preemption,
    /// After a refusal for slots or memory, admission stays shut until the batch changes. Finished requests then count
    /// as part of the batch until the next decode step is planned.
    pub stays_full: bool,
    pub caching: Caching,
    /// Ranks get requests in turn, whatever their load. Otherwise a request goes to the rank that has the fewest.
    pub ranks_in_turn: bool,
    /// In a fleet of two pools, a prompt is computed only once the decode pool has reserved room for the request.
    pub reserves_decode: bool,
    /// After the first token, output is sent at counts that are this much above a multiple of the stream interval.
    pub stream_offset: u32,
}

impl SchedulerPolicy {
    pub const VLLM: Self = Self {
        reserve: Reserve::None,
        prefill_first: false,
        preemption: Preemption::Last,
        stays_full: false,
        caching: Caching::WhenScheduled,
        ranks_in_turn: false,
        reserves_decode: false,
        stream_offset: 1,
    };
    pub const SGLANG: Self = Self {
        reserve: Reserve::Expected,
        prefill_first: true,
        preemption: Preemption::Retract,
        stays_full: true,
        caching: Caching::AfterResults,
        ranks_in_turn: true,
        reserves_decode: true,
        stream_offset: 1,
    };
    pub const TRTLLM: Self = Self {
        reserve: Reserve::All,
        prefill_first: false,
        preemption: Preemption::Last,
        stays_full: false,
        caching: Caching::AfterStep,
        ranks_in_turn: false,
        reserves_decode: false,
        stream_offset: 0,
    };

    /// SGLang knows every request's length if clients ignore the end of the text, but uses that only without a cache.
    pub fn for_clients(self, ignore_eos: bool, prefix_caching: bool) -> Self {
        let projects = self.reserve == Reserve::Expected && ignore_eos && !prefix_caching;
        Self { reserve: if projects { Reserve::Peak } else { self.reserve }, ..self }
    }
}

/// The memory that admission keeps for output that has yet to be generated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reserve {
    /// vLLM keeps none, and preempts when memory runs out. So does TensorRT-LLM under its max-utilization policy.
    None,
    /// SGLang keeps a share of what the requests may still generate.
    Expected,
    /// For a benchmark's clients, SGLang projects the batch to its end, and keeps what the peak needs.
    Peak,
    /// TensorRT-LLM keeps all that the requests may still generate, so it never preempts.
    All,
}

/// When a prompt's blocks enter the prefix cache, so that other requests can hit them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// They can be hit in the very step that computes them.
    WhenScheduled,
    AfterStep,
    /// The scheduler must first see the result of the prompt's last step. Under asynchronous scheduling it has
    /// planned one more step by then.
    AfterResults,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preemption {
    /// The last request in line is the victim. It keeps its place in the queue, and may hit its own blocks.
    Last,
    /// The request with the fewest outputs is the victim. It goes to the back of the queue.
    Retract,
}

impl Preemption {
    /// The position of the victim among the `running` sequences, which are in order of admission.
    pub(super) fn victim<'a>(
        self,
        by_priority: bool,
        running: impl DoubleEndedIterator<Item = &'a Sequence> + ExactSizeIterator,
    ) -> usize {
        let mut running = running.enumerate();
        let victim = match self {
            Self::Last if !by_priority => running.next_back(),
            Self::Last => running.max_by_key(|(_, sequence)| sequence.place),
            Self::Retract => running.max_by_key(|(_, sequence)| (Reverse(sequence.output.generated), sequence.prompt)),
        };
        victim.expect("memory runs out only if a sequence is running").0
    }
}
