//! The events to come, in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::replica::Key;
use crate::time::Nanos;

/// Events of one instant happen in the order of these variants, and then of their first field.
/// So a step's tokens are out before a timeout is judged, and whatever arrives as a step begins
/// joins that step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// A replica's step may be over.
    Wake {
        replica: u32,
    },
    /// A client's patience runs out.
    Timeout {
        id: u32,
        key: Key,
    },
    Send {
        client: u32,
    },
    /// A request reaches the router.
    Arrive {
        id: u32,
        key: Key,
    },
    /// It has passed the front end, and reaches the engine.
    Enqueue {
        id: u32,
        key: Key,
    },
    /// News that its client is gone reaches the server.
    Cancel {
        id: u32,
        key: Key,
    },
    BeginStep {
        replica: u32,
    },
}

#[derive(Debug, Default)]
pub struct Agenda {
    events: BinaryHeap<Reverse<(Nanos, Event)>>,
}

impl Agenda {
    pub fn add(&mut self, time: Nanos, event: Event) {
        self.events.push(Reverse((time, event)));
    }

    pub fn next(&mut self) -> Option<(Nanos, Event)> {
        self.events.pop().map(|entry| entry.0)
    }

    /// Whether nothing else happens `now`.
    pub fn is_clear(&self, now: Nanos) -> bool {
        self.events.peek().is_none_or(|Reverse((time, _))| *time > now)
    }
}
