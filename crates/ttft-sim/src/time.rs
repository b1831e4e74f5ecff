//! Simulated time, in whole nanoseconds so that sums are exact and ties are real.

use std::ops::{Add, AddAssign, Mul, Sub};

/// A moment or a duration. Sums saturate, so an absurd scenario runs into `HORIZON`, not a panic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nanos(pub u64);

impl Nanos {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);
    pub const YEAR: Self = Self(365 * 86_400 * 1_000_000_000);
    /// No simulation runs past this time.
    pub const HORIZON: Self = Self(100 * Self::YEAR.0);

    /// Rounds to the nearest nanosecond.
    pub fn from_f64(nanos: f64) -> Self {
        // A signed conversion is one instruction; an unsigned one is several.
        Self((nanos + 0.5) as i64 as u64)
    }

    pub fn from_secs(seconds: f64) -> Self {
        Self::from_f64(seconds * 1e9)
    }

    pub fn secs(self) -> f64 {
        self.0 as f64 / 1e9
    }

    /// The time in milliseconds. `NEVER` gives infinity.
    pub fn ms(self) -> f64 {
        if self == Self::NEVER { f64::INFINITY } else { self.0 as f64 / 1e6 }
    }

    /// The time from an earlier moment to this one; zero if that moment is later.
    pub fn since(self, earlier: Self) -> Self {
        if self == Self::NEVER { self } else { Self(self.0.saturating_sub(earlier.0)) }
    }

    /// The share `part / whole` of this duration, rounded down.
    pub fn share(self, part: u64, whole: u64) -> Self {
        let wide = || (u128::from(self.0) * u128::from(part) / u128::from(whole)) as u64;
        Self(self.0.checked_mul(part).map_or_else(wide, |product| product / whole))
    }
}

impl Add for Nanos {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Nanos {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Nanos {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        // Test builds check for overflow, and so stop here if time runs back.
        let _ = self.0 - other.0;
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Nanos {
    type Output = Self;
    fn mul(self, times: u64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}
