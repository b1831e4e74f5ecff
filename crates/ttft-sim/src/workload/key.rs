//! What a request's random draws are keyed by.

/// A request's place in the traffic. Unlike its number in the order of sending, this does not
/// depend on how the run goes, so all points of a sweep draw the same request for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestKey {
    /// A task is one request, or one conversation.
    pub task: u32,
    /// From 0.
    pub turn: u16,
}

impl RequestKey {
    pub const MAX_TURNS: u64 = 1000;

    /// For another tenant's request. Ours number fewer than 2^27.
    pub fn background(provider: u8, count: u32) -> Self {
        Self { task: 1 << 27 | count, turn: provider.into() }
    }

    /// For a task of the lead-in. These count down from the end of our range, which no counted task reaches.
    pub fn lead_in(count: u32) -> Self {
        Self { task: (1 << 27) - 1 - count, turn: 0 }
    }

    pub fn next_turn(self) -> Self {
        Self { turn: self.turn + 1, ..self }
    }

    /// The index of its random streams.
    pub fn draw(self) -> u64 {
        u64::from(self.turn) << 28 | u64::from(self.task)
    }

    /// The same for one of its attempts, of which it has fewer than 2^18.
    pub fn attempt(self, attempt: u32) -> u64 {
        u64::from(attempt) << 38 | self.draw()
    }
}
