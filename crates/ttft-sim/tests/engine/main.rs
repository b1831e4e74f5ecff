//! The engine of `ttft-sim`, against recordings of the real schedulers, cases worked by hand, and a naive second engine.

mod by_hand;
mod harness;
mod naive;
mod recordings;
mod second_opinion;
