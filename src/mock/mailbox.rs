//! What has reached one request's connection and is not yet written. It is only counted, so its size is fixed.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tokio::sync::Notify;

use super::fault::Fault;
use super::lateness::Lateness;

/// The fields are in the order in which a response has them.
#[derive(Default)]
pub struct Mail {
    pub has_heartbeat: bool,
    pub reasoning: u32,
    pub summaries: u32,
    pub answer: u32,
    pub end: Option<Result<Usage, Fault>>,
}

/// The tokens of a whole response.
#[derive(Clone, Copy)]
pub struct Usage {
    pub prompt: u32,
    pub cached: u32,
    pub reasoning: u32,
    pub answer: u32,
    pub is_cut_short: bool,
}

#[derive(Default)]
pub struct Mailbox {
    /// The mail, with the instant at which its oldest part was due.
    waiting: Mutex<Option<(Instant, Mail)>>,
    bell: Notify,
}

impl Usage {
    pub fn finish_reason(self) -> &'static str {
        if self.is_cut_short { "length" } else { "stop" }
    }
}

impl Mail {
    pub fn has_text(&self) -> bool {
        self.reasoning > 0 || self.summaries > 0 || self.answer > 0
    }
}

impl Mailbox {
    pub fn post(&self, due: Instant, add: impl FnOnce(&mut Mail)) {
        add(&mut self.waiting().get_or_insert_with(|| (due, Mail::default())).1);
        self.bell.notify_one();
    }

    /// Waits for mail. Mail that was there already has waited for a slow reader, so it does not count as late.
    pub async fn take(&self, lateness: &Lateness) -> Mail {
        let mut has_waited = false;
        loop {
            if let Some((due, mail)) = self.waiting().take() {
                if has_waited {
                    lateness.note(due.elapsed());
                }
                return mail;
            }
            self.bell.notified().await;
            has_waited = true;
        }
    }

    fn waiting(&self) -> MutexGuard<'_, Option<(Instant, Mail)>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
