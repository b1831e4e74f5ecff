//! Which replica gets a request.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::random::{Dice, Purpose};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Routing {
    LeastLoaded,
    RoundRobin,
    Random,
    PowerOfTwo,
}

#[derive(Debug)]
pub struct Router {
    routing: Routing,
    dice: Dice,
    /// Requests that each replica has not finished.
    in_flight: Vec<u32>,
    routed: usize,
}

impl Router {
    pub fn new(routing: Routing, replicas: u32, dice: Dice) -> Self {
        Self { routing, dice, in_flight: vec![0; replicas as usize], routed: 0 }
    }

    pub fn choose(&mut self, id: u64) -> u32 {
        let (loads, replicas) = (&self.in_flight, self.in_flight.len());
        let stream = || self.dice.stream(Purpose::Route, id);
        let replica = match self.routing {
            _ if replicas == 1 => 0,
            Routing::LeastLoaded => {
                // Two passes, because the compiler vectorizes a plain minimum.
                let least = loads.iter().copied().min();
                loads.iter().position(|&load| Some(load) == least).unwrap_or(0)
            }
            Routing::RoundRobin => self.routed % replicas,
            Routing::Random => stream().random_range(0..replicas),
            Routing::PowerOfTwo => {
                let mut stream = stream();
                let first = stream.random_range(0..replicas);
                let second = (first + stream.random_range(1..replicas)) % replicas;
                if loads[second] < loads[first] { second } else { first }
            }
        };
        self.routed += 1;
        replica as u32
    }

    pub fn load(&self, replica: u32) -> u32 {
        self.in_flight[replica as usize]
    }

    pub fn assign(&mut self, replica: u32) {
        self.in_flight[replica as usize] += 1;
    }

    /// Returns the load that is left.
    pub fn release(&mut self, replica: u32) -> u32 {
        self.in_flight[replica as usize] -= 1;
        self.load(replica)
    }
}
