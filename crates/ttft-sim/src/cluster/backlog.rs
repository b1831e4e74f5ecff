//! Whether a fleet's waiting requests grow without end, as far as one run can show that.
//!
//! A queue that is served just as fast as it fills wanders by about the root of the number of arrivals. A queue with
//! any capacity to spare wanders less. So a backlog that has grown by several times that root is not chance.

/// The factor on that root, and the least growth that counts.
const DEVIATIONS: f64 = 4.0;
const LEAST_GROWTH: u32 = 20;
const MOST_SAMPLES: usize = 128;

#[derive(Debug)]
pub struct Backlog {
    /// That of the arrivals. The work that they bring is taken to add as much as a Poisson process has.
    dispersion: f64,
    /// The tasks that have arrived, and so many of them between two samples.
    arrivals: u64,
    every: u64,
    /// The arrivals until then, and the requests that waited.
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
        // A stall passes, and so does a wait for a static batch. So the last tenth counts by its lowest sample.
        let (earlier, last) = self.samples.split_at(self.samples.len() * 9 / 10);
        let Some(level) = last.iter().map(|&(_, waiting)| waiting).min() else { return false };
        let end = last[0].0;
        earlier.iter().any(|&(arrivals, waiting)| {
            let chance = DEVIATIONS * ((1.0 + self.dispersion) * (end - arrivals) as f64).sqrt();
            level >= waiting + LEAST_GROWTH && f64::from(level - waiting) > chance
        })
    }
}
