//! The `ttft` command, from outside.

mod by_hand;
mod harness;
mod input;
mod keys;
mod output;
mod pitfalls;
mod theory;
