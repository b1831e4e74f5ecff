//! Turns the requests' records into the figures of one point.

mod collector;
mod interval;
mod log;
mod money;
mod objective;
mod parts;
mod percentiles;
mod samples;
mod shares;
mod summary;
mod throughput;

pub use collector::Collector;
pub use interval::{Batch, Interval, Intervals};
pub use log::Log;
pub use money::{CacheSaving, Cost};
pub use objective::{Clock, Objective, Verdict};
pub use parts::{MeanParts, meaning};
pub use percentiles::{Stats, interpolated, quantile};
pub use shares::StepShares;
pub use summary::{Bucket, PoolSummary, ProviderSummary, Summary, Turn, Window};
