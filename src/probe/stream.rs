//! Reads a chat completion's server-sent events, and notes when its reasoning and its answer begin.
//!
//! The fields are those of OpenAI's `chat.completion.chunk`, with DeepSeek's `reasoning_content` and
//! `prompt_cache_hit_tokens`, and the `reasoning` of vLLM since 0.11.

use std::io::{self, BufRead};

use serde_json::Value;
use ttft_sim::time::Nanos;
use ttft_sim::workload::MAX_TOKENS;

use super::failure::{Failure, Kind};

const MOST_BYTES: u64 = 256 << 20;
/// The values of `finish_reason` that are not a normal end. DeepSeek sends the last value when it is overloaded.
const BAD_ENDS: [&str; 4] = ["error", "abort", "content_filter", "insufficient_system_resource"];

/// What one stream showed. Times are measured from the request's sending.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reply {
    pub first_byte: Nanos,
    pub first_reasoning: Option<Nanos>,
    pub first_answer: Option<Nanos>,
    pub last_token: Nanos,
    pub usage: Option<Usage>,
    pub opening: Opening,
    /// Whether the reasoning in the stream is much shorter than the reasoning that `usage` counts.
    pub is_summarized: bool,
}

/// What the first text of a stream's `content` is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Opening {
    /// The answer, or reasoning that is marked as such.
    Plain,
    /// Reasoning whose `<think>` was in the prompt, as R1's chat template has it.
    Thinking,
    /// Unmarked text that reached the output limit. The text may be reasoning whose `</think>` was yet to come.
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub prompt: u32,
    /// The output tokens, reasoning included.
    pub output: u32,
    pub reasoning: Option<u32>,
    pub cached: Option<u32>,
}

impl Reply {
    pub fn first_token(&self) -> Nanos {
        self.first_reasoning.into_iter().chain(self.first_answer).min().unwrap_or(Nanos::NEVER)
    }

    /// The number of tokens that `usage` counts and that came before the first text.
    /// If the stream summarizes its reasoning, reasoning is assumed to run at the answer's pace.
    /// The hidden tokens are then those that do not fit between the summary's start and the answer.
    pub fn hidden(&self) -> u32 {
        let Some(Usage { output, reasoning: Some(reasoning), .. }) = self.usage else { return 0 };
        match (self.first_reasoning, self.first_answer) {
            (None, _) => reasoning,
            (Some(summary), Some(answer)) if self.is_summarized => {
                let pace = (self.last_token - answer).secs() / f64::from(output - reasoning - 1);
                reasoning.saturating_sub(((answer.max(summary) - summary).secs() / pace).round() as u32)
            }
            _ => 0,
        }
    }

    /// Reinterprets a reply whose opening is unknown, given that the model's text is known to begin with `opening`.
    pub fn of_model(self, opening: Opening) -> Self {
        match (self.opening, opening) {
            (Opening::Unknown, Opening::Thinking) => {
                Self { first_reasoning: self.first_answer, first_answer: None, opening, ..self }
            }
            (Opening::Unknown, _) => Self { opening, ..self },
            _ => self,
        }
    }
}

#[derive(Default)]
struct Seen {
    first_reasoning: Option<Nanos>,
    reasoning_bytes: usize,
    content: String,
    /// Where each delta ends in `content`, and when it came.
    deltas: Vec<(usize, Nanos)>,
    last_token: Option<Nanos>,
    usage: Option<Usage>,
    is_finished: bool,
    is_at_limit: bool,
}

/// Reads a stream to its end. `may_go_on` is called after each delta with text, and can cut the stream off.
pub fn read(
    body: impl BufRead,
    clock: impl Fn() -> Nanos,
    may_go_on: &mut dyn FnMut() -> bool,
) -> Result<Reply, Failure> {
    let mut body = body.take(MOST_BYTES);
    body.fill_buf().map_err(broken)?;
    let (first_byte, mut seen) = (clock(), Seen::default());
    let (mut data, mut is_error, mut other) = (String::new(), false, None);
    let mut follows_return = false;
    loop {
        let line = next_line(&mut body, &mut follows_return).map_err(broken)?;
        let is_over = line.is_empty();
        let line = String::from_utf8_lossy(&line);
        match line.trim_matches(['\r', '\n', '\u{feff}']).split_once(':') {
            Some(("data", text)) if text.trim() == "[DONE]" => return seen.reply(first_byte),
            Some(("data", text)) => data += text,
            Some(("event", name)) => is_error = name.trim() == "error",
            Some(("error", text)) => return Err(Kind::InStream.saying(complaint(text))),
            Some(("" | "id" | "retry", _)) => {}
            None if line.trim().is_empty() => {
                let data = std::mem::take(&mut data);
                if std::mem::take(&mut is_error) {
                    return Err(Kind::InStream.saying(complaint(&data)));
                }
                match serde_json::from_str(&data) {
                    Ok(chunk) if seen.add(&chunk, clock())? && !may_go_on() => return Err(Kind::OverCap.saying("")),
                    Err(_) if !is_over && !data.trim().is_empty() => return Err(Kind::NoStream.saying(data)),
                    _ => {}
                }
            }
            _ => other = other.or(Some(line.to_string())),
        }
        if is_over {
            return match other.filter(|_| seen.last_token.is_none()) {
                Some(line) => Err(Kind::NoStream.saying(complaint(&line))),
                None if seen.is_finished && seen.usage.is_some() => seen.reply(first_byte),
                None => Err(Kind::Cut.saying("")),
            };
        }
    }
}

/// Reads a line with its ending, which is CR, LF or both. The line is empty at the stream's end.
/// The function never waits for the byte after a CR.
fn next_line(body: impl BufRead, follows_return: &mut bool) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    for byte in body.bytes() {
        let byte = byte?;
        if std::mem::replace(follows_return, byte == b'\r') && byte == b'\n' {
            continue;
        }
        line.push(byte);
        if matches!(byte, b'\r' | b'\n') {
            break;
        }
    }
    Ok(line)
}

fn broken(cause: io::Error) -> Failure {
    match ureq::Error::from(cause) {
        ureq::Error::Timeout(_) => Kind::Timeout.saying(""),
        cause => Kind::Cut.saying(cause),
    }
}

/// The message in an error's JSON, or else all its text.
pub fn complaint(text: &str) -> String {
    let json: Value = serde_json::from_str(text).unwrap_or_default();
    let places = ["/error/message", "/error", "/message", "/detail"];
    // JSON is serialized again, which removes any escapes that would hide an echo of the key.
    let whole = || if json.is_null() { text.replace("\\/", "/") } else { json.to_string() };
    places
        .into_iter()
        .find_map(|place| json.pointer(place)?.as_str())
        .map_or_else(whole, String::from)
        .trim()
        .to_owned()
}

impl Seen {
    /// Adds a chunk, and returns whether the chunk had text.
    fn add(&mut self, chunk: &Value, now: Nanos) -> Result<bool, Failure> {
        if !chunk["error"].is_null() || chunk["object"] == "error" {
            return Err(Kind::InStream.saying(complaint(&chunk.to_string())));
        }
        let choice = &chunk["choices"][0];
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            if BAD_ENDS.contains(&reason) {
                return Err(Kind::InStream.saying(format!("finish_reason: {reason}")));
            }
            (self.is_finished, self.is_at_limit) = (true, reason == "length");
        }
        self.usage = usage(&chunk["usage"]).or(self.usage);
        let text = |field: &str| choice["delta"][field].as_str().filter(|text| !text.is_empty());
        let (reasoning, content) = (text("reasoning_content").or(text("reasoning")), text("content"));
        if let Some(reasoning) = reasoning {
            self.reasoning_bytes += reasoning.len();
            self.first_reasoning.get_or_insert(now);
        }
        if let Some(content) = content {
            self.content += content;
            self.deltas.push((self.content.len(), now));
        }
        let has_text = reasoning.or(content).is_some();
        self.last_token = has_text.then_some(now).or(self.last_token);
        Ok(has_text)
    }

    /// Makes the reply. The `<think>` tags are sought in the whole text, because deltas may split them.
    /// Some chat templates put `<think>` in the prompt, so that only `</think>` is in the stream.
    fn reply(self, first_byte: Nanos) -> Result<Reply, Failure> {
        let last_token = self.last_token.ok_or(Failure { usage: self.usage, ..Kind::NoToken.saying("") })?;
        let time_of = |place: usize| self.deltas.iter().find(|delta| delta.0 > place).map(|delta| delta.1);
        let thought = match self.content.find("</think>") {
            Some(place) => place + "</think>".len(),
            None if self.content.trim_start().starts_with("<think>") => self.content.len(),
            None => 0,
        };
        let first_reasoning = self.first_reasoning.or(time_of(0).filter(|_| thought > 0));
        // The line breaks after the reasoning are not yet the answer.
        let rest = &self.content[thought..];
        let answer = if first_reasoning.is_some() { rest.trim_start() } else { rest };
        let first_answer = time_of(self.content.len() - answer.len());
        let counted = self.usage.and_then(|usage| Some((usage.reasoning?, usage.output - usage.reasoning?)));
        let is_marked = self.first_reasoning.is_some() || self.content.trim_start().starts_with("<think>");
        let opening = match thought {
            _ if is_marked => Opening::Plain,
            1.. => Opening::Thinking,
            0 if self.is_at_limit && counted.is_none_or(|(reasoning, _)| reasoning == 0) => Opening::Unknown,
            0 => Opening::Plain,
        };
        // A summary has under half as many bytes for each token as the answer has.
        let is_summarized = counted.is_some_and(|(reasoning, rest)| {
            let shown = (self.reasoning_bytes + thought) as u64;
            first_reasoning.is_some()
                && rest > 1
                && 2 * shown * u64::from(rest) < answer.len() as u64 * u64::from(reasoning)
        });
        Ok(Reply { first_byte, first_reasoning, first_answer, last_token, usage: self.usage, opening, is_summarized })
    }
}

/// Reads a chunk's `usage`. Some servers send zeros for what they do not count, so 0 prompt tokens means no usage.
fn usage(json: &Value) -> Option<Usage> {
    let count = |place: &str| Some(json.pointer(place)?.as_u64()?.min(MAX_TOKENS.into()) as u32);
    let cached = ["/prompt_tokens_details/cached_tokens", "/prompt_cache_hit_tokens", "/cache_read_input_tokens"];
    let (prompt, shown) = (count("/prompt_tokens").filter(|&tokens| tokens > 0)?, count("/completion_tokens")?);
    // Some servers count the reasoning in the total alone.
    let output = count("/total_tokens").map_or(shown, |total| total.saturating_sub(prompt).max(shown));
    let reasoning = count("/completion_tokens_details/reasoning_tokens").or(count("/reasoning_tokens"));
    Some(Usage {
        prompt,
        output,
        reasoning: reasoning.or((output > shown).then_some(output - shown)).map(|tokens| tokens.min(output)),
        cached: cached.into_iter().filter_map(count).max().map(|tokens| tokens.min(prompt)),
    })
}
