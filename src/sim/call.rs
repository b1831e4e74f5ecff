//! A request as its client sees it: the clocks, and how it ended.

use super::{ReasoningPolicy, Setup};
use crate::metrics::{Outcome, Part, Record};
use crate::random::Dice;
use crate::replica::Sequence;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub client: u32,
    pub sent: Nanos,
    /// Time on the network, each way.
    pub outbound: Nanos,
    pub inbound: Nanos,
    pub replica: u32,
    /// Whether the replica's engine has it.
    pub enqueued: bool,
    pub gave_up: bool,
}

/// When things reach the client, from its sending. What never does is at `Nanos::NEVER`.
struct Clocks {
    first_byte: Nanos,
    first_readable: Nanos,
    first_answer: Nanos,
    last_token: Nanos,
    delivery: Nanos,
}

impl Clocks {
    /// How long the client hears nothing. A response that ends with nothing to read also ends that.
    fn silence(&self) -> Nanos {
        self.first_byte.min(self.last_token)
    }
}

impl Call {
    /// Whether the client is still without a byte when its patience ends, as far as is known by then.
    pub fn times_out(&self, sequence: &Sequence, setup: &Setup, dice: Dice) -> bool {
        self.clocks(sequence, setup, dice).silence() > setup.first_byte_timeout
    }

    /// The record of a request that the server is done with or the run has left unfinished, and
    /// when its client stops waiting.
    pub fn ended(&self, sequence: &Sequence, setup: &Setup, dice: Dice) -> (Record, Nanos) {
        if sequence.prompt >= setup.rules.context {
            let round_trip = self.outbound + self.inbound;
            return (self.record(sequence, Outcome::Rejected), self.sent + round_trip.min(setup.first_byte_timeout));
        }
        let clocks = self.clocks(sequence, setup, dice);
        if clocks.silence() > setup.first_byte_timeout {
            return (self.record(sequence, Outcome::TimedOut), self.sent + setup.first_byte_timeout);
        }
        let answered = clocks.first_answer != Nanos::NEVER;
        let mut record = Record {
            ttfb: clocks.first_byte,
            ttft: clocks.first_readable,
            ttfat: clocks.first_answer,
            ..self.record(sequence, if answered { Outcome::Completed } else { Outcome::Unanswered })
        };
        if answered {
            record.e2e = clocks.last_token;
            record.generating = sequence.last_token - sequence.first_token;
        }
        record.parts[Part::Network] = self.outbound + self.inbound;
        record.parts[Part::FrontEnd] += clocks.delivery;
        if answered && setup.hides_reasoning() {
            record.parts[Part::Buffering] = sequence.answer_sent - sequence.first_answer;
        }
        (record, self.sent + clocks.last_token)
    }

    /// A record in which no clock has stopped.
    pub fn record(&self, sequence: &Sequence, outcome: Outcome) -> Record {
        let (reasoning, answer) = sequence.generated_by_kind();
        Record {
            id: sequence.id,
            arrival: self.sent,
            outcome,
            prompt: sequence.prompt,
            cached: sequence.cached,
            reasoning,
            answer,
            cut_short: sequence.is_cut_short(),
            preemptions: sequence.preemptions,
            ttfb: Nanos::NEVER,
            ttft: Nanos::NEVER,
            ttfat: Nanos::NEVER,
            e2e: Nanos::NEVER,
            generating: Nanos::NEVER,
            parts: sequence.parts,
        }
    }

    fn clocks(&self, sequence: &Sequence, setup: &Setup, dice: Dice) -> Clocks {
        let delivery = setup.front_end.delivery(dice, sequence.id, sequence.neighbours);
        let seen = |sampled: Nanos| match sampled {
            Nanos::NEVER => Nanos::NEVER,
            _ => sampled - self.sent + delivery + self.inbound,
        };
        let first_answer = seen(sequence.answer_sent);
        let first_readable = if setup.hides_reasoning() { first_answer } else { seen(sequence.first_token) };
        let last_token = if sequence.is_finished() { seen(sequence.last_token) } else { Nanos::NEVER };
        let heartbeat = match setup.reasoning {
            ReasoningPolicy::Heartbeat => self.outbound + setup.heartbeat + self.inbound,
            _ => Nanos::NEVER,
        };
        let first_byte = first_readable.min(if heartbeat <= last_token { heartbeat } else { Nanos::NEVER });
        Clocks { first_byte, first_readable, first_answer, last_token, delivery }
    }
}
