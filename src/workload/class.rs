//! A kind of request, whose lengths are drawn; and the conversations that it may open.

use rand::RngExt;

use super::{Distribution, MAX_TOKENS, Request, Ticket, scaled};
use crate::kv::{Piece, Text};
use crate::random::{Dice, Purpose};
use crate::time::Nanos;

#[derive(Clone, Debug)]
pub struct Class {
    /// Of the tasks; the shares of a workload's classes add up to 1.
    pub share: f64,
    pub priority: i32,
    pub prompt: Distribution,
    pub reasoning: Distribution,
    pub answer: Distribution,
    pub prefix: Option<Prefix>,
    pub conversation: Option<Conversation>,
}

/// Prompts begin with one of `groups` shared texts.
#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    pub tokens: u32,
    pub groups: u32,
    pub warm: bool,
    /// Prefixes of one family have the same texts.
    pub family: u32,
}

/// Each later prompt is the one before it, its answer, and some more.
#[derive(Clone, Debug)]
pub struct Conversation {
    pub turns: Distribution,
    /// A user's thinking or a tool's work, from one turn's last token to the next turn's sending.
    pub pause: Distribution,
    pub added: Distribution,
    pub keeps_reasoning: bool,
}

impl Prefix {
    pub fn piece(self, group: u32) -> Piece {
        Piece { text: Text(u64::from(self.family) << 32 | u64::from(group)), end: self.tokens }
    }
}

pub fn tokens(lengths: &Distribution, dice: Dice, purpose: Purpose, ticket: Ticket) -> u32 {
    lengths.draw(dice, purpose, ticket.draw()).min(MAX_TOKENS.into()) as u32
}

pub fn longest(lengths: &Distribution) -> u32 {
    lengths.longest(MAX_TOKENS.into()).min(MAX_TOKENS.into()) as u32
}

impl Class {
    /// Its longest reasoning, and its longest answer.
    pub fn longest(&self) -> (u32, u32) {
        (longest(&self.reasoning), longest(&self.answer))
    }

    /// The place of the class that a task belongs to.
    pub fn choose(classes: &[Self], dice: Dice, task: u64) -> usize {
        if classes.len() == 1 {
            return 0;
        }
        let mut left: f64 = dice.stream(Purpose::Class, task).random();
        let is_chosen = |class: &Self| {
            left -= class.share;
            left < 0.0
        };
        classes.iter().position(is_chosen).unwrap_or(classes.len() - 1)
    }

    pub fn opening(&self, dice: Dice, ticket: Ticket) -> Request {
        let prompt = tokens(&self.prompt, dice, Purpose::Prompt, ticket).max(1);
        let shared = self.prefix.map(|prefix| {
            let group = dice.stream(Purpose::Prefix, ticket.draw()).random_range(0..prefix.groups);
            Piece { end: prefix.tokens.min(prompt), ..prefix.piece(group) }
        });
        self.request(dice, ticket, prompt, shared)
    }

    /// The turn of this ticket and the pause before it, if the conversation has it. The one
    /// before it generated so much `reasoning` and `answer`.
    pub fn follow_up(
        &self,
        dice: Dice,
        ticket: Ticket,
        last: &Request,
        (reasoning, answer): (u32, u32),
        prompt_scale: f64,
    ) -> Option<(Nanos, Request)> {
        let conversation = self.conversation.as_ref()?;
        (u64::from(ticket.turn)
            < conversation.turns.draw(dice, Purpose::Turns, ticket.task.into()).min(Ticket::MAX_TURNS))
        .then(|| {
            let kept = answer + if conversation.keeps_reasoning { reasoning } else { 0 };
            let prompt =
                (last.prompt + kept + scaled(tokens(&conversation.added, dice, Purpose::Prompt, ticket), prompt_scale))
                    .min(MAX_TOKENS);
            let pause = Nanos(conversation.pause.draw(dice, Purpose::Pause, ticket.draw()));
            (pause, self.request(dice, ticket, prompt, self.prefix.map(|_| last.prefix[0])))
        })
    }

    fn request(&self, dice: Dice, ticket: Ticket, prompt: u32, shared: Option<Piece>) -> Request {
        let history =
            self.conversation.as_ref().map(|_| Piece { text: Text::history(ticket.task.into()), end: prompt });
        Request {
            prompt,
            reasoning: tokens(&self.reasoning, dice, Purpose::Reasoning, ticket),
            answer: tokens(&self.answer, dice, Purpose::Answer, ticket).max(1),
            priority: self.priority,
            prefix: shared.into_iter().chain(history).collect(),
            ..Request::default()
        }
    }
}
