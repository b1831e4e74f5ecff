//! How much later than the simulation says the server sends its tokens.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use prometheus::Histogram;
use ttft_text::units::readable_ms;

/// One write that is later than `TOLERATED` causes a warning. So do `MANY` between two looks that are not `PUNCTUAL`.
const TOLERATED: Duration = Duration::from_millis(25);
const PUNCTUAL: Duration = Duration::from_millis(5);
const MANY: u64 = 100;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

pub struct Lateness {
    histogram: Histogram,
    /// The worst lateness since the last look, in microseconds.
    worst: AtomicU64,
    unpunctual: AtomicU64,
}

impl Lateness {
    pub fn new(histogram: Histogram) -> Self {
        Self { histogram, worst: AtomicU64::new(0), unpunctual: AtomicU64::new(0) }
    }

    pub fn note(&self, late: Duration) {
        self.histogram.observe(late.as_secs_f64());
        self.worst.fetch_max(late.as_micros() as u64, Ordering::Relaxed);
        self.unpunctual.fetch_add((late > PUNCTUAL).into(), Ordering::Relaxed);
    }

    /// Warns whenever the server has fallen behind. It needs a thread of its own, because `warn` may block.
    pub fn watch(&self, warn: fn(&str)) -> ! {
        loop {
            std::thread::sleep(BETWEEN_LOOKS);
            let worst = Duration::from_micros(self.worst.swap(0, Ordering::Relaxed));
            if self.unpunctual.swap(0, Ordering::Relaxed) >= MANY || worst > TOLERATED {
                warn(&format!(
                    "warning: the mock fell behind by up to {}, so clients measured longer waits than the simulation's.\n  \
                     = help: lower --speed or the load, or give the mock more cores\n",
                    readable_ms(1e3 * worst.as_secs_f64())
                ));
                std::thread::sleep(BETWEEN_WARNINGS);
            }
        }
    }
}
