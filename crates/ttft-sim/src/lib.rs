//! The simulator behind `ttft`. It reads no file, words no message and judges nothing.
//! A [`cluster::Simulation`] is given tasks and stepped from outside, and records come out.
//!
//! The modules are listed in the order of the data's way, and each imports only those before it:
//!
//! | Module | Holds |
//! |---|---|
//! | [`time`], [`rng`], [`interrupt`] | Whole nanoseconds, keyed random streams, and a way to stop a run |
//! | [`record`] | What a run reports: each request's record and the named parts of its TTFT |
//! | [`kv`] | One rank's KV blocks and its prefix cache |
//! | [`workload`] | When requests come, and what they ask for |
//! | [`cost`] | How long a step takes, from a model's layers and a GPU's figures |
//! | [`engine`] | The scheduler, and a replica around it |
//! | [`cluster`] | Clients, a gateway and fleets of replicas, joined by a queue of events |
//!
//! This crate is a part of `ttft`, and any release may change it. `docs/architecture.md` follows one request through it.

pub mod cluster;
pub mod cost;
pub mod engine;
pub mod interrupt;
pub mod kv;
pub mod record;
pub mod rng;
pub mod time;
pub mod workload;
