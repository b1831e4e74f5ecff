//! The interface of a routing policy that is written outside the simulator.

use std::fmt::Debug;

use dyn_clone::DynClone;

/// A policy that chooses a replica for each request. It needs `Clone`, because each simulation gets its own copy.
pub trait Router: DynClone + Debug + Send + Sync {
    /// Chooses one of the `replicas` that take requests now. There is at least one, and they are in ascending order.
    fn choose<'a>(&mut self, request: &Arrival, replicas: &'a [ReplicaView]) -> &'a ReplicaView;

    /// Whether the policy sends prompts that begin alike to the same replica. The estimate of capacity depends on it.
    fn seeks_hits(&self) -> bool {
        false
    }
}

dyn_clone::clone_trait_object!(Router);

/// What a router knows of a request. As in a real fleet, it does not know how long the output will be.
#[derive(Debug)]
#[non_exhaustive]
pub struct Arrival {
    /// The simulation's clock, in seconds.
    pub seconds: f64,
    /// The prompt's length.
    pub prompt_tokens: u32,
    /// A number that the turns of one conversation have in common, as do prompts with one shared prefix.
    pub session: Option<u64>,
    /// A random number of at least 0 and below 1, which the scenario's seed decides.
    pub random: f64,
}

/// What a router knows of a replica. The loads are as old as `fleet.load_refresh` lets them be.
#[derive(Debug)]
#[non_exhaustive]
pub struct ReplicaView {
    /// The replica's number in its pool.
    pub number: u32,
    /// The requests that the replica has not finished.
    pub in_flight: u32,
    /// The requests that wait for a place in its batch.
    pub waiting: u32,
    /// The share of its KV memory that requests hold, from 0 to 1.
    pub kv_usage: f64,
    /// The tokens of this request's prompt that its cache has.
    pub cached_tokens: u32,
}
