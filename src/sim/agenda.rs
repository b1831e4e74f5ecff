//! The events to come, in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slotmap::{Key as _, KeyData};

use super::call::CallKey;
use crate::replica::Key;
use crate::time::Nanos;

/// Events of one instant happen in the order of these variants, and then of their fields.
/// So a step's tokens are out before a timeout is judged, and whatever arrives as a step begins
/// joins that step. `turn` numbers events of its kind, in the order that they were planned.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A replica's step may be over.
    Wake {
        provider: u8,
        replica: u32,
    },
    /// An incident begins.
    Incident {
        provider: u8,
    },
    /// A call is to be sent or sent on, its response arrives, or somebody's patience runs out.
    Due {
        task: u32,
        call: CallKey,
    },
    /// A client begins a task.
    Send {
        client: u32,
    },
    /// Another tenant's request reaches a provider.
    Background {
        provider: u8,
    },
    /// An attempt reaches its provider.
    Arrive {
        provider: u8,
        turn: u32,
        key: Key,
    },
    /// It has passed the front end, and reaches the engine.
    Enqueue {
        provider: u8,
        turn: u32,
        key: Key,
    },
    /// News that its client is gone reaches the server.
    Cancel {
        provider: u8,
        turn: u32,
        key: Key,
    },
    BeginStep {
        provider: u8,
        replica: u32,
    },
}

/// An event in three words, which move and compare several times as fast as the enum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    time: Nanos,
    order: u64,
    key: u64,
}

impl Entry {
    #[inline(always)]
    fn new(time: Nanos, event: Event) -> Self {
        let (kind, provider, number, key): (u64, _, _, _) = match event {
            Event::Wake { provider, replica } => (0, provider, replica, 0),
            Event::Incident { provider } => (1, provider, 0, 0),
            Event::Due { task, call } => (2, 0, task, call.data().as_ffi()),
            Event::Send { client } => (3, 0, client, 0),
            Event::Background { provider } => (4, provider, 0, 0),
            Event::Arrive { provider, turn, key } => (5, provider, turn, key.data().as_ffi()),
            Event::Enqueue { provider, turn, key } => (6, provider, turn, key.data().as_ffi()),
            Event::Cancel { provider, turn, key } => (7, provider, turn, key.data().as_ffi()),
            Event::BeginStep { provider, replica } => (8, provider, replica, 0),
        };
        Self { time, order: kind << 40 | u64::from(provider) << 32 | u64::from(number), key }
    }

    #[inline(always)]
    fn event(self) -> Event {
        let (provider, number, key) = ((self.order >> 32) as u8, self.order as u32, KeyData::from_ffi(self.key));
        match self.order >> 40 {
            0 => Event::Wake { provider, replica: number },
            1 => Event::Incident { provider },
            2 => Event::Due { task: number, call: key.into() },
            3 => Event::Send { client: number },
            4 => Event::Background { provider },
            5 => Event::Arrive { provider, turn: number, key: key.into() },
            6 => Event::Enqueue { provider, turn: number, key: key.into() },
            7 => Event::Cancel { provider, turn: number, key: key.into() },
            _ => Event::BeginStep { provider, replica: number },
        }
    }
}

#[derive(Debug, Default)]
pub struct Agenda {
    /// The earliest, if it was added after the last that was taken. Most events follow at once on
    /// the one that plans them, and so never enter the heap.
    first: Option<Entry>,
    later: BinaryHeap<Reverse<Entry>>,
    turns: u32,
}

impl Agenda {
    #[inline(always)]
    pub fn add(&mut self, time: Nanos, event: Event) {
        let entry = Entry::new(time, event);
        if self.peek().is_some_and(|earliest| *earliest < entry) {
            self.later.push(Reverse(entry));
        } else if let Some(displaced) = self.first.replace(entry) {
            self.later.push(Reverse(displaced));
        }
    }

    pub fn turn(&mut self) -> u32 {
        self.turns = self.turns.wrapping_add(1);
        self.turns
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<(Nanos, Event)> {
        let entry = self.first.take().or_else(|| self.later.pop().map(|entry| entry.0))?;
        Some((entry.time, entry.event()))
    }

    /// Whether nothing else happens `now`.
    pub fn is_clear(&self, now: Nanos) -> bool {
        self.peek().is_none_or(|entry| entry.time > now)
    }

    fn peek(&self) -> Option<&Entry> {
        self.first.as_ref().or(self.later.peek().map(|entry| &entry.0))
    }
}
