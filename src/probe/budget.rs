//! What a probe has spent, and when it must stop.

use super::failure::Failure;
use super::stream::Reply;
use ttft_text::units::grouped;

/// The probe stops after this many failures in a row, because going on would only burden the server.
const MOST_FAILURES_IN_A_ROW: u32 = 8;

/// The most tokens that a request can take. A prompt's tokens are an estimate until the server has counted them.
pub fn most(prompt_tokens: u32, output_limit: u32) -> u64 {
    u64::from(prompt_tokens) * 11 / 10 + 32 + u64::from(output_limit)
}

#[derive(Clone, Default)]
pub struct Budget {
    cap: u64,
    in_a_row: u32,
    pub requests: u64,
    pub answered: u64,
    /// The tokens that are spent, or held for the requests in flight.
    pub tokens: u64,
    pub failures: Vec<(Failure, u64)>,
    pub stopped: Option<String>,
}

impl Budget {
    pub fn new(cap: u64) -> Self {
        Self { cap, ..Self::default() }
    }

    /// Holds `tokens` for a request, and returns whether the request may be sent.
    pub fn begin(&mut self, tokens: u64) -> bool {
        let may = self.stopped.is_none() && self.take(tokens);
        self.requests += u64::from(may);
        may
    }

    pub fn take(&mut self, tokens: u64) -> bool {
        let has_room = self.tokens + tokens <= self.cap;
        if has_room {
            self.tokens += tokens;
        } else {
            self.stopped.get_or_insert(format!("it reached its cap of {} tokens (--token-cap)", grouped(self.cap)));
        }
        has_room
    }

    pub fn end(&mut self, held: u64, reply: &Result<Reply, Failure>) {
        let usage = reply.as_ref().map_or_else(|failure| failure.usage, |reply| reply.usage);
        let unknown = if reply.as_ref().is_err_and(|failure| failure.kind.is_free()) { 0 } else { held };
        self.tokens =
            self.tokens - held + usage.map_or(unknown, |usage| u64::from(usage.prompt) + u64::from(usage.output));
        if reply.is_ok() {
            (self.in_a_row, self.answered) = (0, self.answered + 1);
        }
    }

    pub fn count(&mut self, failure: &Failure) {
        match self.failures.iter_mut().find(|(known, _)| known.kind == failure.kind) {
            Some((_, count)) => *count += 1,
            None => self.failures.push((failure.clone(), 1)),
        }
        self.in_a_row += 1;
        if failure.kind.is_lasting() {
            self.stopped.get_or_insert("every other request would fail in the same way".to_owned());
        } else if failure.retry_after.is_some() {
            self.stopped.get_or_insert(
                "the server asks it to wait for over a minute, or goes on refusing after its waits".to_owned(),
            );
        } else if self.in_a_row >= MOST_FAILURES_IN_A_ROW {
            self.stopped.get_or_insert(format!("{MOST_FAILURES_IN_A_ROW} requests in a row failed"));
        }
    }
}
