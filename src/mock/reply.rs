//! Words a response as OpenAI's API does: in one piece, or as server-sent events.

use std::time::SystemTime;

use serde::Serialize;
use serde_json::{Value, json};

use super::ask::{Api, Form};
use super::mailbox::{Mail, Usage};

/// Each word is one token, both by the mock's rule of four characters and for common tokenizers.
const WORDS: [&str; 8] = [" the", " old", " dog", " ran", " far", " and", " sat", " out"];
const SUMMARY: &str = "This summarizes a stretch of the reasoning.\n\n";
/// The most events that are worded at once, which bounds the memory of a client that reads slowly.
const MOST_EVENTS: u32 = 64;

pub struct Reply {
    form: Form,
    id: String,
    created: u64,
    /// The number of words and summaries so far.
    written: usize,
}

#[derive(Serialize)]
struct Completion<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    model: &'a str,
    choices: &'a [Choice<'a>],
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Value>,
}

#[derive(Serialize)]
struct Choice<'a> {
    index: u32,
    #[serde(flatten)]
    text: Text<'a>,
    logprobs: (),
    finish_reason: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Text<'a> {
    Message(Message<'a>),
    Delta(Message<'a>),
    #[serde(rename = "text")]
    Plain(String),
}

#[derive(Serialize)]
struct Message<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<&'a str>,
}

pub fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

impl Reply {
    pub fn new(form: Form, task: u32) -> Self {
        let (kind, created) = (if form.api == Api::Chat { "chatcmpl" } else { "cmpl" }, unix_seconds());
        Self { form, id: format!("{kind}-{created:x}-{task}"), created, written: 0 }
    }

    /// The body of a response that is not streamed, and that shows this many tokens of its reasoning.
    pub fn whole(&self, shown_reasoning: u32, usage: Usage) -> String {
        let words = |count: u32| String::from_iter(WORDS.into_iter().cycle().take(count as usize));
        let reasoning = (shown_reasoning > 0).then(|| words(shown_reasoning));
        let answer = words(usage.answer);
        self.completion(&[self.choice(reasoning.as_deref(), Some(&answer), Some(usage))], Some(usage))
    }

    /// Takes the next events out of the mail. Returns them, and whether they end the stream.
    pub fn events(&mut self, mail: &mut Mail) -> (String, bool) {
        let mut events = String::from(if std::mem::take(&mut mail.has_heartbeat) { ": keep-alive\n\n" } else { "" });
        let mut add = |data: &str| events.extend(["data: ", data, "\n\n"]);
        for _ in 0..MOST_EVENTS {
            let word = WORDS[self.written % WORDS.len()];
            let (left, reasoning, answer) = match mail {
                Mail { reasoning: left @ 1.., .. } => (left, Some(word), None),
                Mail { summaries: left @ 1.., .. } => (left, Some(SUMMARY), None),
                Mail { answer: left @ 1.., .. } => (left, None, Some(word)),
                _ => break,
            };
            add(&self.completion(&[self.choice(reasoning, answer, None)], None));
            *left -= 1;
            self.written += 1;
        }
        let end = if mail.has_text() { None } else { mail.end.take() };
        match &end {
            Some(Ok(usage)) => {
                add(&self.completion(&[self.choice(None, None, Some(*usage))], None));
                if self.form.includes_usage {
                    add(&self.completion(&[], Some(*usage)));
                }
                add("[DONE]");
            }
            Some(Err(fault)) => add(&fault.json().to_string()),
            None => {}
        }
        (events, end.is_some())
    }

    /// A plain completion has no field for reasoning, so its text holds whatever is shown.
    fn choice<'a>(&self, reasoning: Option<&'a str>, answer: Option<&'a str>, end: Option<Usage>) -> Choice<'a> {
        let role = (self.written == 0).then_some("assistant");
        let message = Message { role, reasoning_content: reasoning, content: answer };
        let text = match self.form.api {
            Api::Chat if self.form.streams => Text::Delta(message),
            Api::Chat => Text::Message(message),
            Api::Completions => Text::Plain(reasoning.into_iter().chain(answer).collect()),
        };
        let finish_reason = end.map(Usage::finish_reason);
        Choice { index: 0, text, logprobs: (), finish_reason }
    }

    fn completion(&self, choices: &[Choice], usage: Option<Usage>) -> String {
        let object = match self.form.api {
            Api::Chat if self.form.streams => "chat.completion.chunk",
            Api::Chat => "chat.completion",
            Api::Completions => "text_completion",
        };
        let usage = usage.map(|Usage { prompt, cached, reasoning, answer, .. }| {
            json!({
                "prompt_tokens": prompt,
                "completion_tokens": reasoning + answer,
                "total_tokens": prompt + reasoning + answer,
                "prompt_tokens_details": { "cached_tokens": cached },
                "completion_tokens_details": { "reasoning_tokens": reasoning },
            })
        });
        let completion =
            Completion { id: &self.id, object, created: self.created, model: &self.form.model, choices, usage };
        serde_json::to_string(&completion).expect("a completion is plain data")
    }
}
