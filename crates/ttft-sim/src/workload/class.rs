//! A class of requests whose lengths are drawn at random, and the conversations that those requests may open.

use rand::RngExt;

use super::{Distribution, MAX_TOKENS, Request, RequestKey, scaled};
use crate::kv::{PrefixId, PrefixSegment};
use crate::rng::{Purpose, Seed};
use crate::time::Nanos;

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

/// How a class's conversations go on. Each later prompt is the previous prompt, its answer, and some added tokens.
#[derive(Clone, Debug)]
pub struct Conversation {
    pub turns: Distribution,
    /// The time from one turn's last token to the next turn's sending, in which a user thinks or a tool works.
    pub pause: Distribution,
    pub added: Distribution,
    pub keeps_reasoning: bool,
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
        (longest(&self.reasoning), longest(&self.answer))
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
        self.request(seed, request_key, prompt, shared)
    }

    /// The pause before the turn that `request_key` names, and that turn's request. Returns `None` if the conversation
    /// has no such turn. `reasoning` and `answer` are the tokens that the previous turn generated.
    pub fn follow_up(
        &self,
        seed: Seed,
        request_key: RequestKey,
        last: &Request,
        (reasoning, answer): (u32, u32),
        prompt_scale: f64,
    ) -> Option<(Nanos, Request)> {
        let conversation = self.conversation.as_ref()?;
        (u64::from(request_key.turn)
            < conversation.turns.draw(seed, Purpose::Turns, request_key.task.into()).min(RequestKey::MAX_TURNS))
        .then(|| {
            let kept = answer + if conversation.keeps_reasoning { reasoning } else { 0 };
            let prompt = (last.prompt
                + kept
                + scaled(tokens(&conversation.added, seed, Purpose::Prompt, request_key), prompt_scale))
            .min(MAX_TOKENS);
            let pause = Nanos(conversation.pause.draw(seed, Purpose::Pause, request_key.draw()));
            (pause, self.request(seed, request_key, prompt, self.prefix.map(|_| last.prefix[0])))
        })
    }

    fn request(&self, seed: Seed, request_key: RequestKey, prompt: u32, shared: Option<PrefixSegment>) -> Request {
        let history = self
            .conversation
            .as_ref()
            .map(|_| PrefixSegment { prefix_id: PrefixId::history(request_key.task.into()), end: prompt });
        Request {
            prompt,
            reasoning: tokens(&self.reasoning, seed, Purpose::Reasoning, request_key),
            answer: tokens(&self.answer, seed, Purpose::Answer, request_key).max(1),
            priority: self.priority,
            prefix: shared.into_iter().chain(history).collect(),
            ..Request::default()
        }
    }
}
