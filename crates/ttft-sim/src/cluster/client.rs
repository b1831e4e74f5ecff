//! The clients send requests, wait, and retry or give up.

use rand::RngExt;

use super::attempt::Clocks;
use super::billing::Work;
use super::call::{Call, CallKey, State};
use super::events::Event;
use super::fleet::Fleet;
use super::lead_in::Progress;
use super::{RunError, World};
use crate::engine::SequenceKey;
use crate::record::{self, Outcome, Part, Record, Stay};
use crate::rng::Purpose;
use crate::time::Nanos;
use crate::workload::{Arrivals, MAX_REQUESTS, RequestKey};

/// A closed loop is taken to be endless once this many requests are refused without any time passing.
const MAX_INSTANT_FAILURES: u32 = 1_000_000;

/// The most uncounted tasks that sustain the load, plus ten for each counted task.
/// Without this limit, a task of low priority might never end.
const MOST_EXTRA: u64 = 100_000;

/// The number of requests after which a closed loop's pace is taken to be known.
const PACE_SAMPLE: u64 = 100_000;

/// How a try failed.
#[derive(Clone, Copy)]
pub struct TryFailure {
    pub outcome: Outcome,
    pub may_retry: bool,
    /// The least wait that the provider asks for.
    pub retry_after: Nanos,
    /// When the client learns of the failure. This time may be in the future.
    pub at: Nanos,
}

impl TryFailure {
    pub fn timeout(at: Nanos) -> Self {
        Self { outcome: Outcome::TimedOut, may_retry: true, retry_after: Nanos::ZERO, at }
    }
}

impl World<'_> {
    pub(super) fn start_clients(&mut self) {
        self.plan_open_task();
        let Arrivals::Closed { clients, think_time } = &self.setup.workload.arrivals else { return };
        for client in (0..*clients).map(u64::from) {
            // In the steady state, clients are not in step. So a lead-in finds each one partway through its thinking.
            let mut thinking = think_time.draw(self.seed, Purpose::Think, client);
            if self.lead_in.is_some() {
                thinking = self.seed.stream(Purpose::Stagger, client).random_range(0..=thinking);
            }
            self.plan_task(client as u32, Nanos(thinking));
        }
    }

    fn plan_open_task(&mut self) {
        let next = match self.lead_in {
            Some(_) => self.lead_in_arrivals.next(),
            None => self.arrivals.next().map(|time| self.origin + time),
        };
        if let Some(time) = next {
            self.plan_task(0, time);
        }
    }

    /// Plans a closed-loop client's next task. `draw` picks the think time, and is made from the previous task's number.
    pub(super) fn plan_closed_task(&mut self, client: u32, free: Nanos, draw: u64) {
        if let Arrivals::Closed { think_time, .. } = &self.setup.workload.arrivals {
            self.plan_task(client, free + Nanos(think_time.draw(self.seed, Purpose::Think, draw)));
        }
    }

    fn plan_task(&mut self, client: u32, time: Nanos) {
        if self.setup.workload.sustains() || !self.setup.workload.is_over(self.tasks, time.since(self.origin)) {
            self.planned += 1;
            self.events.add(time, Event::Send { client });
        }
    }

    pub(super) fn begin_task(&mut self, client: u32, now: Nanos) -> Result<(), RunError> {
        let workload = &self.setup.workload;
        self.planned -= 1;
        if self.lead_in.is_some() {
            self.lead_in(client, now);
            return Ok(());
        }
        let is_extra = workload.is_over(self.tasks, now - self.origin);
        if is_extra && workload.sustains() && self.open_tasks == 0 && now >= self.end {
            self.stop = now;
            return Ok(());
        }
        if is_extra && (!workload.sustains() || self.extra_tasks >= MOST_EXTRA + 10 * (self.tasks - self.extra_tasks)) {
            return Ok(());
        }
        *if is_extra { &mut self.extra_tasks } else { &mut self.open_tasks } += 1;
        if self.instant_failures.1 >= MAX_INSTANT_FAILURES && workload.requests.is_none() {
            return Err(RunError::EndlessRefusals);
        }
        // A closed loop's pace shows only as it runs. A loop that is sure to pass `MAX_REQUESTS` is stopped early.
        let is_paced =
            workload.requests.is_none() && workload.rate().is_none() && self.sent > PACE_SAMPLE && now > self.origin;
        let is_too_fast = is_paced
            && self.sent as f64 * workload.duration.secs() > 2.0 * MAX_REQUESTS as f64 * (now - self.origin).secs();
        if self.sent + self.extra_tasks >= MAX_REQUESTS || is_too_fast && self.tasks > 4 * self.open_tasks {
            return Err(RunError::TooManyRequests);
        }
        if !is_extra {
            self.fleets.iter_mut().for_each(Fleet::note_task);
        }
        self.tasks += 1;
        self.open_task(RequestKey::opening(self.tasks as u32 - 1), client, is_extra, now);
        Ok(())
    }

    /// Begins a task of the lead-in, and ends the lead-in if its time has come.
    #[cold]
    fn lead_in(&mut self, client: u32, now: Nanos) {
        let Some(lead_in) = &mut self.lead_in else { return };
        let others = self.background.iter().sum();
        let in_fleets = self.fleets.iter().map(|fleet| fleet.attempts.len()).sum();
        let (progress, request_key) =
            (lead_in.look(self.calls.len(), others, in_fleets, now), RequestKey::lead_in(lead_in.tasks));
        lead_in.tasks += 1;
        self.fleets.iter_mut().for_each(Fleet::note_task);
        let workload = &self.setup.workload;
        let grows = |at: usize| workload.has_rate() && !self.setup.bounds_backlog(at) && self.fleets[at].is_swamped();
        if progress != Progress::GoingOn && (0..self.fleets.len()).any(grows) {
            self.stop = now;
            return;
        }
        if matches!(progress, Progress::Settled | Progress::CutShort) {
            (self.lead_in, self.led_in) =
                (None, Some(record::LeadIn { length: now, is_cut_short: progress == Progress::CutShort }));
            self.start_clock(now);
            // At a constant rate, the first counted task is due at time 0, so it replaces this lead-in task.
            if matches!(workload.arrivals, Arrivals::Constant { .. }) {
                return self.plan_open_task();
            }
        }
        self.open_task(request_key, client, true, now);
    }

    fn open_task(&mut self, request_key: RequestKey, client: u32, is_extra: bool, now: Nanos) {
        let request = self.setup.workload.opening(self.seed, request_key);
        let call = self.calls.insert(Call::new(request_key, client, is_extra, request, now, now));
        self.send(call, now);
        self.plan_open_task();
    }

    /// Sends a request. The request's clocks start here.
    pub(super) fn send(&mut self, key: CallKey, now: Nanos) {
        let call = &mut self.calls[key];
        call.id = self.sent;
        self.sent += u64::from(!call.is_extra);
        call.orchestration =
            Nanos(self.setup.client.orchestration.draw(self.seed, Purpose::Orchestration, call.request_key.draw()));
        // No user reads a sub-agent's output.
        if let Some(patience) = self.setup.client.patience.as_ref().filter(|_| call.parent.is_none()) {
            call.leaves_at = now + Nanos(patience.draw(self.seed, Purpose::Patience, call.request_key.draw()));
        }
        let tried = now + call.orchestration;
        self.receive(key, tried, now);
    }

    /// Ends the call of a user who has had nothing to read for too long. Nobody is left to retry it.
    pub(super) fn leave(&mut self, key: CallKey, now: Nanos) {
        self.calls[key].is_abandoned = true;
        self.retry_or_give_up(key, TryFailure { may_retry: false, ..TryFailure::timeout(now) }, now);
    }

    pub(super) fn retry_or_give_up(&mut self, key: CallKey, failure: TryFailure, now: Nanos) {
        let TryFailure { outcome, may_retry, retry_after, at } = failure;
        let (call, client) = (&mut self.calls[key], &self.setup.client);
        if may_retry && call.retry < client.retries {
            let draw = call.request_key.attempt(call.retry);
            let backoff = client.backoff.draw(self.seed, Purpose::Backoff, draw) as f64
                * client.backoff_factor.powi(call.retry as i32).min(f64::MAX);
            let jitter = client.jitter * self.seed.stream(Purpose::Jitter, draw).random::<f64>();
            call.retry += 1;
            let wait = Nanos::from_f64(backoff.min(client.max_backoff.0 as f64) * (1.0 - jitter));
            return self.receive(key, at + if client.heeds_retry_after { wait.max(retry_after) } else { wait }, now);
        }
        self.instant_failures = (at, if self.instant_failures.0 == at { self.instant_failures.1 + 1 } else { 1 });
        let record = call.record(outcome, Work::default());
        self.end_call(key, record, at);
    }

    /// Ends a call with this attempt's response, which is complete at `clocks.end`.
    pub(super) fn take_response(&mut self, key: CallKey, provider: u8, attempt: SequenceKey, clocks: &Clocks) {
        let (call, fleet) = (&self.calls[key], &self.fleets[usize::from(provider)]);
        let (attempt, sequence) = fleet.get(attempt);
        let since_sending = |time: Nanos| if time == Nanos::NEVER { time } else { time - call.sent };
        let is_answered = clocks.first_answer != Nanos::NEVER;
        let mut record = Record {
            provider: Some(provider),
            cut_short: sequence.output.is_cut_short(),
            ttfb: since_sending(call.first_byte.min(clocks.first_byte)),
            ttft: since_sending(clocks.first_readable),
            ttfat: since_sending(clocks.first_answer),
            stay: Stay {
                replica: attempt.entry,
                enqueued: sequence.account.enqueued,
                admitted: sequence.account.admitted,
                first_token: sequence.output.first_token.min(attempt.prefilled),
                left: sequence.output.last_token.min(attempt.prefilled),
            },
            parts: attempt.parts(sequence, clocks, fleet.provider),
            ..call.record(if is_answered { Outcome::Completed } else { Outcome::Unanswered }, Work::of(sequence))
        };
        if is_answered {
            (record.e2e, record.generating) =
                (clocks.end - call.sent, sequence.output.last_token - sequence.output.first_token);
        }
        record.parts[Part::Orchestration] = call.orchestration;
        record.parts[Part::Retry] = call.tried - call.sent - call.orchestration;
        record.parts[Part::Gateway] = call.forwarded - call.tried;
        record.parts[Part::Fallback] = attempt.sent - call.forwarded;
        self.end_call(key, record, clocks.end);
    }

    /// Ends a call at time `at`. The client then goes on with the next turn or the next task.
    fn end_call(&mut self, key: CallKey, mut record: Record, at: Nanos) {
        let is_extra = self.calls[key].is_extra;
        if at > self.stop {
            record = record.unfinished();
        } else if record.outcome != Outcome::Completed || !self.go_on(key, &record, at) {
            self.end_conversation(key, &mut record, at);
        }
        if !is_extra {
            self.end = self.end.max(at.min(self.stop));
        }
        self.file(key, record);
    }

    /// Hands over a call's record, or keeps it while the call has attempts open.
    pub(super) fn file(&mut self, key: CallKey, mut record: Record) {
        let call = &mut self.calls[key];
        if call.open > 0 {
            (call.state, call.due) = (State::Ended(record.into()), Nanos::NEVER);
        } else {
            call.account(&mut record);
            if !call.is_extra {
                record.shift(self.origin);
                (self.sink)(&record);
            } else if let Some(lead_in) = &mut self.lead_in {
                lead_in.note_response(record.cached, record.prompt);
            }
            self.calls.remove(key);
        }
    }
}
