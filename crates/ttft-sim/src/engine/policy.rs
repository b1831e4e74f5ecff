//! What sets one engine's scheduler apart from the others'. `admission` carries out the rules for memory.

use std::cmp::Reverse;

use super::Sequence;

#[derive(Clone, Copy, Debug)]
pub struct SchedulerPolicy {
    pub reserve: Reserve,
    /// Prompts go before decodes, and a step that has prompts has no decodes.
    pub prefill_first: bool,
    pub preemption: Preemption,
    /// A prompt's blocks can be hit in the very step that computes them.
    pub shares_within_step: bool,
    /// After the first token, output is sent at counts that are this much above a multiple of the stream interval.
    pub stream_offset: u32,
}

impl SchedulerPolicy {
    pub const VLLM: Self = Self {
        reserve: Reserve::None,
        prefill_first: false,
        preemption: Preemption::Last,
        shares_within_step: true,
        stream_offset: 1,
    };
    pub const SGLANG: Self = Self {
        reserve: Reserve::Expected,
        prefill_first: true,
        preemption: Preemption::Retract,
        shares_within_step: false,
        stream_offset: 1,
    };
    pub const TRTLLM: Self = Self {
        reserve: Reserve::All,
        prefill_first: false,
        preemption: Preemption::Last,
        shares_within_step: false,
        stream_offset: 0,
    };
}

/// The memory that admission keeps for output that has yet to be generated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reserve {
    /// vLLM keeps none, and preempts when memory runs out.
    None,
    /// SGLang keeps a share of what the requests may still generate.
    Expected,
    /// TensorRT-LLM keeps all of that, so it never preempts.
    All,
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
