//! From requests' records to the figures of one point.

mod collector;
mod gaps;
mod interval;
mod log;
mod money;
mod objective;
mod parts;
mod percentiles;
mod record;
mod samples;
mod summary;
mod throughput;
mod usage;
mod warning;

pub use collector::Collector;
pub use gaps::Gaps;
pub use interval::{Batch, Interval, Intervals};
pub use log::Log;
pub use money::{CacheSaving, Cost, Metered, Price};
pub use objective::{Clock, Objective, Verdict};
pub use parts::{MeanParts, Part, Parts};
pub use percentiles::Stats;
pub use record::{Outcome, Record, Stay};
pub use summary::{Bucket, PoolSummary, ProviderSummary, Summary, Turn, Window};
pub use usage::{Busy, LeadIn, PoolUsage, Refusal, Refusals, StepShares, Usage};
pub use warning::Warning;
