//! The reasons for which a run is stopped when it exceeds the simulator's bounds.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunError {
    /// The clock has passed `Nanos::HORIZON`.
    PastHorizon,
    /// More than `MAX_REQUESTS` requests would be sent.
    TooManyRequests,
    /// A closed loop's requests are refused at once, so its clients send without end while no time passes.
    EndlessRefusals,
    /// An autoscaler has looked at its pool ten million times.
    TooManyTicks,
    /// Other tenants have sent `MAX_REQUESTS` requests to this provider, or half a million wait there.
    BackgroundOverflow { provider: usize },
}
