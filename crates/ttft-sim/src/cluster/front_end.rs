//! The API server in front of each engine: it tokenizes on the way in, and streams on the way out.

use rand::RngExt;
use rand_distr::Exp1;

use crate::cost::{Constants, Layout};
use crate::rng::{Purpose, Seed};
use crate::time::Nanos;

/// An assumption: a replica of many ranks has a front end for each node of so many GPUs, as vLLM's and SGLang's can.
const GPUS_EACH: u32 = 8;

/// Microseconds. The default takes no time.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrontEnd {
    /// Those that share the work with it.
    twins: u32,
    intake: f64,
    intake_per_token: f64,
    delivery: f64,
    delivery_per_sequence: f64,
    delivery_noise: f64,
}

impl FrontEnd {
    /// An engine that sends several tokens at a time does that much less work for each.
    pub fn new(constants: &Constants, layout: Layout, stream_interval: u32) -> Self {
        let count = layout.gpus().div_ceil(GPUS_EACH).min(layout.dp);
        Self {
            twins: count - 1,
            intake: constants.intake_us,
            intake_per_token: constants.intake_per_token_us,
            delivery: constants.delivery_us,
            delivery_per_sequence: constants.delivery_per_sequence_us / f64::from(stream_interval) / f64::from(count),
            delivery_noise: constants.delivery_noise_us,
        }
    }

    /// One that only delays each token by this much.
    pub fn of_latency(latency: Nanos) -> Self {
        Self { delivery: latency.0 as f64 / 1e3, ..Self::default() }
    }

    /// With a stated time for each prompt token, or for each token's way out, in place of the fitted one.
    pub fn stated(mut self, tokenization: Option<Nanos>, serialization: Option<Nanos>) -> Self {
        let micros = |time: Nanos| time.0 as f64 / 1e3;
        self.intake_per_token = tokenization.map_or(self.intake_per_token, micros);
        if let Some(time) = serialization {
            (self.delivery, self.delivery_per_sequence, self.delivery_noise) = (micros(time), 0.0, 0.0);
        }
        self
    }

    /// How long a request takes to pass, and how long it keeps the next one out.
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
