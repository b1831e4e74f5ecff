//! The simulator's bounds.

/// The bound that a simulation has exceeded. It cannot go on after that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// The clock has passed `Nanos::HORIZON`.
    PastHorizon,
    /// An autoscaler has looked at its pool ten million times.
    TooManyTicks,
    /// Other tenants have sent `MAX_REQUESTS` requests to this provider, or half a million wait there.
    Background { provider: usize },
}
