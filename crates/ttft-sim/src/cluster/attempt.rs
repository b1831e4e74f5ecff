//! One sending of a request to one provider: where it is, and when its bytes come back.

use super::call::CallKey;
use super::{Network, Provider, Setup};
use crate::engine::Sequence;
use crate::record::{Part, Parts, Refusal};
use crate::rng::{Purpose, Seed};
use crate::time::Nanos;

/// Of a prompt on the wire: an assumption, near the mean of English text.
pub const BYTES_PER_TOKEN: f64 = 4.0;

/// Where it is on the server's side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Travelling,
    /// Waiting for the replica to load, or in its front end.
    Intake,
    Engine,
    /// It is to be dropped when the step in flight ends.
    Cancelling,
    Done,
}

/// It lasts until the server is done with it and nobody waits for it.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// Nothing for another tenant's.
    pub call: Option<CallKey>,
    pub is_awaited: bool,
    pub stage: Stage,
    /// The one that has it, among all the provider's, and the rank there that the router chose.
    pub server: u32,
    pub rank: Option<u32>,
    /// The replica that computes its prompt, by its number in its pool; and when that passed it on to a decode replica.
    pub entry: u32,
    pub prefilled: Nanos,
    pub sent: Nanos,
    connection: Nanos,
    upload: Nanos,
    /// Time on the network, each way.
    pub outbound: Nanos,
    inbound: Nanos,
    /// Why and when the server ended it early.
    pub refusal: Option<(Refusal, Nanos)>,
    /// The wait that a refusal asks for.
    pub retry_after: Nanos,
}

/// When things reach the gateway, as far as is known. What never does is at `Nanos::NEVER`.
#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    pub first_byte: Nanos,
    pub first_readable: Nanos,
    pub first_answer: Nanos,
    /// Of the response, or its refusal.
    pub end: Nanos,
    /// Of each token, from the engine to the wire.
    delivery: Nanos,
}

impl Attempt {
    /// `draw` keys its round trip.
    pub fn new(
        call: Option<CallKey>,
        sent: Nanos,
        prompt: u32,
        network: &Network,
        connects: bool,
        seed: Seed,
        draw: u64,
    ) -> Self {
        let round_trip = Nanos(network.round_trip.draw(seed, Purpose::RoundTrip, draw));
        let outbound = Nanos(round_trip.0 / 2);
        Self {
            call,
            is_awaited: call.is_some(),
            stage: Stage::Travelling,
            server: 0,
            rank: None,
            entry: 0,
            prefilled: Nanos::NEVER,
            sent,
            connection: round_trip * if connects { network.handshakes.into() } else { 0 },
            upload: network
                .upload
                .map_or(Nanos::ZERO, |speed| Nanos::from_secs(BYTES_PER_TOKEN * f64::from(prompt) / speed)),
            outbound,
            inbound: round_trip - outbound,
            refusal: None,
            retry_after: Nanos::ZERO,
        }
    }

    pub fn arrival(&self) -> Nanos {
        self.sent + self.connection + self.upload + self.outbound
    }

    pub fn clocks(&self, sequence: &Sequence, provider: &Provider, setup: &Setup, seed: Seed) -> Clocks {
        let delivery = provider.pool.front_end.delivery(seed, sequence.id, sequence.output.neighbours);
        let broken = self.refusal.map_or(Nanos::NEVER, |(_, time)| time);
        let seen =
            |sent: Nanos| if sent > broken { Nanos::NEVER } else { self.polled(sent + delivery + self.inbound, setup) };
        let first_readable = seen(sequence.output.first_readable.sent);
        let end = match self.refusal {
            Some(_) => broken + self.inbound,
            None => seen(if sequence.output.is_finished() { sequence.output.last_token } else { Nanos::NEVER }),
        };
        let first_pulse = Some(self.first_pulse(setup)).filter(|&pulse| pulse <= end);
        let first_byte = first_readable.min(first_pulse.unwrap_or(Nanos::NEVER));
        Clocks { first_byte, first_readable, first_answer: seen(sequence.output.first_answer.sent), end, delivery }
    }

    /// The last sign of life by `now`. `last_chunk` is when the engine last sent tokens.
    pub fn last_byte(&self, clocks: &Clocks, last_chunk: Nanos, setup: &Setup, now: Nanos) -> Nanos {
        let (from, pulse) = (self.pulses_from(setup), setup.pulse());
        let pulsed = if now >= from + pulse { from + pulse * ((now - from).0 / pulse.0) } else { self.sent };
        pulsed.max(if clocks.first_readable <= now { last_chunk + clocks.delivery + self.inbound } else { self.sent })
    }

    /// The parts from its sending to its first readable token.
    pub fn parts(&self, sequence: &Sequence, clocks: &Clocks, provider: &Provider) -> Parts {
        let mut parts = sequence.account.parts;
        parts[Part::Connection] = self.connection;
        parts[Part::Upload] = self.upload;
        parts[Part::Network] = self.outbound + self.inbound;
        parts[Part::Serialization] = clocks.delivery;
        if clocks.first_readable != Nanos::NEVER {
            let token = sequence.output.first_readable;
            parts[Part::Buffering] = token.sent - token.sampled;
            parts[Part::Polling] = clocks.first_readable - (token.sent + clocks.delivery + self.inbound);
        }
        // Each of its tokens has a fixed share in the step that makes it.
        for (part, tokens) in [(Part::Prefill, 1), (Part::Reasoning, sequence.output.hidden())] {
            let sampling = parts[part].min(provider.pool.cost.sampling() * tokens.into());
            parts[part] = parts[part] - sampling;
            parts[Part::Sampling] += sampling;
        }
        parts
    }

    pub fn first_pulse(&self, setup: &Setup) -> Nanos {
        self.pulses_from(setup) + setup.pulse()
    }

    /// Pulses follow this moment. A heartbeat's time runs at the server, and a poll's at the client.
    fn pulses_from(&self, setup: &Setup) -> Nanos {
        if setup.client.poll.is_some() { self.sent } else { self.arrival() + self.inbound }
    }

    /// A client that polls finds a response at the first poll after it could have had it.
    fn polled(&self, time: Nanos, setup: &Setup) -> Nanos {
        let poll = setup.client.poll.filter(|_| time != Nanos::NEVER);
        poll.map_or(time, |poll| self.sent + poll * (time - self.sent).0.div_ceil(poll.0))
    }
}
