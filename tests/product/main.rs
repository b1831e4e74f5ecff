//! The `ttft` command, from outside.

mod accounts;
mod by_hand;
mod decisions;
mod fleets;
mod harness;
mod input;
mod intervals;
mod keys;
mod manual;
mod memory;
mod output;
mod path;
mod pitfalls;
mod pools;
mod providers;
mod serve;
mod theory;
mod traffic;
