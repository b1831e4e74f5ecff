//! Smooths a trace's coarse clock. Such a clock gives many requests the same time, which makes false bursts.

use rand::RngExt;
use ttft_sim::rng::{Purpose, Seed};
use ttft_sim::time::Nanos;

use super::Row;

pub const SECOND: Nanos = Nanos(1_000_000_000);
/// The shortest tick that counts as coarse. A finer tick does no harm.
const FINEST: Nanos = Nanos(50_000_000);
/// The longest tick that may wander a little, as Mooncake's 3 s do. A longer tick that wanders is a periodic job.
const LONGEST_UNEVEN: Nanos = Nanos(5 * SECOND.0);
const WANDER: f64 = 0.05;

/// The tick of a coarse clock. It is the least gap, if most rows share their time and every gap is a multiple of the
/// least. Otherwise it is a second, if some rows share their time and all dates are in whole seconds.
pub fn tick(rows: &[Row], are_dates: bool) -> Option<Nanos> {
    let gaps = || rows.windows(2).map(|pair| pair[1].arrival - pair[0].arrival).filter(|&gap| gap > Nanos::ZERO);
    let (least, count) = (gaps().min()?, gaps().count());
    let is_in_ticks = |gap: Nanos| {
        let ticks = gap.secs() / least.secs();
        gap.0.is_multiple_of(least.0) || least <= LONGEST_UNEVEN && (ticks / ticks.round() - 1.0).abs() <= WANDER
    };
    if least >= FINEST && (10..rows.len() / 2).contains(&count) && gaps().all(is_in_ticks) {
        return Some(least);
    }
    (are_dates && count + 1 < rows.len() && gaps().all(|gap| gap.0.is_multiple_of(SECOND.0))).then_some(SECOND)
}

/// Gives each row a random moment within its tick, in the order of the file. That is exact for Poisson arrivals, where
/// even gaps would hide the waits that chance brings. The moments are the same in every run.
pub fn smooth(rows: &mut [Row], tick: Nanos) {
    let mut random = Seed::new(0, 0).stream(Purpose::Arrival, 0);
    for burst in rows.chunk_by_mut(|one, next| one.arrival == next.arrival) {
        let mut offsets: Vec<u64> = burst.iter().map(|_| random.random_range(0..tick.0)).collect();
        offsets.sort_unstable();
        burst.iter_mut().zip(offsets).for_each(|(row, offset)| row.arrival += Nanos(offset));
    }
}
