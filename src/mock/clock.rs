//! The tie between simulated time and the wall clock.

use std::time::{Duration, Instant};

use ttft_sim::time::Nanos;

#[derive(Clone, Copy)]
pub struct Clock {
    /// The instant at which the simulated time was 0.
    origin: Instant,
    speed: f64,
}

impl Clock {
    pub fn start(speed: f64) -> Self {
        Self { origin: Instant::now(), speed }
    }

    pub fn now(self) -> Nanos {
        Nanos::from_secs(self.origin.elapsed().as_secs_f64() * self.speed)
    }

    /// How long a simulated duration takes on the wall clock.
    pub fn real(self, duration: Nanos) -> Duration {
        Duration::from_secs_f64(duration.secs() / self.speed)
    }

    pub fn instant(self, time: Nanos) -> Instant {
        self.origin + self.real(time)
    }

    /// Sets the clock back to `time`, and returns by how much.
    pub fn fall_back_to(&mut self, time: Nanos) -> Duration {
        let lost = self.instant(time).elapsed();
        self.origin += lost;
        lost
    }
}
