//! What a request's random draws are keyed by.

/// A request's place in the traffic. Unlike the request's number in the order of sending, the key does not depend on
/// how the run goes. So all points of a sweep draw the same request for one key.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestKey {
    /// A task is one request, or one conversation.
    pub task: u32,
    /// The turn within the task, counted from 0.
    pub turn: u16,
}

impl RequestKey {
    pub const MAX_TURNS: u64 = 1000;

    /// The key of another tenant's request. The scenario's own tasks number fewer than 2^27, so the keys never collide.
    pub fn background(provider: u8, count: u32) -> Self {
        Self { task: 1 << 27 | count, turn: provider.into() }
    }

    /// The key of a task of the lead-in. These keys count down from 2^27 - 1, which no counted task reaches.
    pub fn lead_in(count: u32) -> Self {
        Self { task: (1 << 27) - 1 - count, turn: 0 }
    }

    pub fn next_turn(self) -> Self {
        Self { turn: self.turn + 1, ..self }
    }

    /// The index of the request's random streams.
    pub fn draw(self) -> u64 {
        u64::from(self.turn) << 28 | u64::from(self.task)
    }

    /// The index of the random streams of one attempt. A request has fewer than 2^18 attempts.
    pub fn attempt(self, attempt: u32) -> u64 {
        u64::from(attempt) << 38 | self.draw()
    }
}
