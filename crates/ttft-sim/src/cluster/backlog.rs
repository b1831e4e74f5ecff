//! Whether a fleet's waiting requests grow without end, as far as one run can show that.
//!
//! A queue that is served just as fast as it fills wanders by about the square root of the number of arrivals.
//! A queue with any capacity to spare wanders less. So growth by several times that square root is not chance.

/// Growth counts if it exceeds `DEVIATIONS` times that square root, and is at least `LEAST_GROWTH` requests.
const DEVIATIONS: f64 = 4.0;
const LEAST_GROWTH: u32 = 20;
const MOST_SAMPLES: usize = 128;

#[derive(Debug)]
pub struct Backlog {
    /// The dispersion of the arrivals (see `Workload::dispersion`).
    /// The variation in the requests' work is assumed to add 1, the dispersion of a Poisson process.
    dispersion: f64,
    /// The number of tasks that have arrived. A sample is taken once in `every` arrivals.
    arrivals: u64,
    every: u64,
    /// Each sample holds the number of arrivals so far, and the number of requests that were waiting.
    samples: Vec<(u64, u32)>,
}

impl Backlog {
    pub fn new(dispersion: f64) -> Self {
        Self { dispersion, arrivals: 0, every: 8, samples: Vec::new() }
    }

    /// Counts a task, and returns whether a sample is due.
    pub fn arrive(&mut self) -> bool {
        self.arrivals += 1;
        self.arrivals.is_multiple_of(self.every)
    }

    pub fn sample(&mut self, waiting: u32) {
        self.samples.push((self.arrivals, waiting));
        if self.samples.len() == MOST_SAMPLES {
            self.every *= 2;
            self.samples.retain(|(arrivals, _)| arrivals.is_multiple_of(self.every));
        }
    }

    pub fn grows(&self) -> bool {
        // A stall, or a wait for a static batch, raises the backlog only for a while.
        // So the last tenth of the samples is judged by its lowest sample.
        let (earlier, last) = self.samples.split_at(self.samples.len() * 9 / 10);
        let Some(level) = last.iter().map(|&(_, waiting)| waiting).min() else { return false };
        let end = last[0].0;
        earlier.iter().any(|&(arrivals, waiting)| {
            let chance = DEVIATIONS * ((1.0 + self.dispersion) * (end - arrivals) as f64).sqrt();
            level >= waiting + LEAST_GROWTH && f64::from(level - waiting) > chance
        })
    }
}
