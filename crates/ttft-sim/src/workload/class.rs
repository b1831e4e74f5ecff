//! A class of requests whose lengths are drawn at random.

use rand::RngExt;

use super::{Conversation, Distribution, History, MAX_TOKENS, Request, RequestKey};
use crate::kv::{PrefixId, PrefixSegment};
use crate::rng::{Purpose, Seed};

#[derive(Clone, Debug)]
pub struct Class {
    /// The class's share of the tasks. The shares of a workload's classes add up to 1.
    pub share: f64,
    pub priority: i32,
    pub prompt: Distribution,
    pub reasoning: Distribution,
    pub answer: Distribution,
    pub prefix: Option<Prefix>,
    pub conversation: Option<Conversation>,
}

/// A class's shared prefixes. Each prompt begins with one of `groups` different prefixes.
#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    pub tokens: u32,
    pub groups: u32,
    pub warm: bool,
    /// Classes whose prefixes have the same family share those prefixes.
    pub family: u32,
}

impl Prefix {
    pub fn segment(self, group: u32) -> PrefixSegment {
        PrefixSegment { prefix_id: PrefixId(u64::from(self.family) << 32 | u64::from(group)), end: self.tokens }
    }
}

pub fn tokens(lengths: &Distribution, seed: Seed, purpose: Purpose, request_key: RequestKey) -> u32 {
    lengths.draw(seed, purpose, request_key.draw()).min(MAX_TOKENS.into()) as u32
}

pub fn longest(lengths: &Distribution) -> u32 {
    lengths.longest(MAX_TOKENS.into()).min(MAX_TOKENS.into()) as u32
}

impl Class {
    /// The class's longest reasoning and longest answer, in tokens.
    pub fn longest(&self) -> (u32, u32) {
        let compaction = self.conversation.as_ref().and_then(|conversation| conversation.compaction.as_ref());
        (longest(&self.reasoning), longest(&self.answer).max(compaction.map_or(0, |its| longest(&its.summary))))
    }

    /// The index of the class that a task belongs to.
    pub fn choose(classes: &[Self], seed: Seed, task: u64) -> usize {
        if classes.len() == 1 {
            return 0;
        }
        let mut left: f64 = seed.stream(Purpose::Class, task).random();
        let is_chosen = |class: &Self| {
            left -= class.share;
            left < 0.0
        };
        classes.iter().position(is_chosen).unwrap_or(classes.len() - 1)
    }

    pub fn opening(&self, seed: Seed, request_key: RequestKey) -> Request {
        let prompt = tokens(&self.prompt, seed, Purpose::Prompt, request_key).max(1);
        let shared = self.prefix.map(|prefix| {
            let group = seed.stream(Purpose::Prefix, request_key.draw()).random_range(0..prefix.groups);
            PrefixSegment { end: prefix.tokens.min(prompt), ..prefix.segment(group) }
        });
        self.request(seed, request_key, prompt, shared, History::default())
    }

    pub(super) fn request(
        &self,
        seed: Seed,
        request_key: RequestKey,
        prompt: u32,
        shared: Option<PrefixSegment>,
        history: History,
    ) -> Request {
        let own = self.conversation.iter().flat_map(|_| history.segments(request_key, prompt));
        Request {
            prompt,
            reasoning: tokens(&self.reasoning, seed, Purpose::Reasoning, request_key),
            answer: tokens(&self.answer, seed, Purpose::Answer, request_key).max(1),
            priority: self.priority,
            prefix: shared.into_iter().chain(own).collect(),
            history,
            ..Request::default()
        }
    }
}
