//! The API server in front of each engine. The server tokenizes prompts, and streams tokens back.

use rand::RngExt;
use rand_distr::Exp1;

use crate::cost::{Constants, Layout};
use crate::rng::{Purpose, Seed};
use crate::time::Nanos;

/// The number of GPUs in a node.
/// A replica of many ranks is assumed to have a front end for each node, as vLLM and SGLang allow.
const GPUS_EACH: u32 = 8;

/// A front end's times, in microseconds. The default front end takes no time.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrontEnd {
    /// The number of other front ends that share the replica's work.
    twins: u32,
    intake: f64,
    intake_per_token: f64,
    delivery: f64,
    delivery_per_sequence: f64,
    delivery_noise: f64,
}

impl FrontEnd {
    /// Makes a front end from fitted constants.
    /// An engine that sends `stream_interval` tokens at a time divides its work for each token by that number.
    pub fn new(constants: &Constants, layout: Layout, stream_interval: u32) -> Self {
        let count = layout.stage_gpus().div_ceil(GPUS_EACH).min(layout.dp);
        Self {
            twins: count - 1,
            intake: constants.intake_us,
            intake_per_token: constants.intake_per_token_us,
            delivery: constants.delivery_us,
            delivery_per_sequence: constants.delivery_per_sequence_us / f64::from(stream_interval) / f64::from(count),
            delivery_noise: constants.delivery_noise_us,
        }
    }

    /// Makes a front end that only delays each token by `latency`.
    pub fn of_latency(latency: Nanos) -> Self {
        Self { delivery: latency.0 as f64 / 1e3, ..Self::default() }
    }

    /// Replaces the fitted time to tokenize a prompt token, or to deliver an output token, where a time is stated.
    pub fn stated(mut self, tokenization: Option<Nanos>, serialization: Option<Nanos>) -> Self {
        let micros = |time: Nanos| time.0 as f64 / 1e3;
        self.intake_per_token = tokenization.map_or(self.intake_per_token, micros);
        if let Some(time) = serialization {
            (self.delivery, self.delivery_per_sequence, self.delivery_noise) = (micros(time), 0.0, 0.0);
        }
        self
    }

    /// How long a request takes to pass the front end, and how long it blocks the next request.
    pub fn intake(&self, prompt: u32) -> [Nanos; 2] {
        let time = Nanos::from_f64(1e3 * (self.intake + self.intake_per_token * f64::from(prompt)));
        [time, if self.twins == 0 { time } else { time.share(1, u64::from(self.twins) + 1) }]
    }

    /// How long each of a request's tokens takes from the engine to the wire.
    pub fn delivery(&self, seed: Seed, id: u64, neighbours: u32) -> Nanos {
        let noise = self.delivery_noise * seed.stream(Purpose::Delivery, id).sample::<f64, _>(Exp1);
        Nanos::from_f64(1e3 * (self.delivery + self.delivery_per_sequence * f64::from(neighbours) + noise))
    }
}
