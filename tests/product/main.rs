//! The `ttft` command, from outside.

mod accounts;
mod by_hand;
mod claims;
mod harness;
mod input;
mod keys;
mod memory;
mod output;
mod path;
mod pitfalls;
mod providers;
mod theory;
