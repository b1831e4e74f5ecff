//! From requests' records to the figures of one point.

mod collector;
mod gaps;
mod objective;
mod parts;
mod percentiles;
mod record;
mod summary;
mod throughput;
mod warning;

pub use collector::Collector;
pub use gaps::Gaps;
pub use objective::{Clock, Objective, Verdict};
pub use parts::{MeanParts, Part, Parts};
pub use percentiles::Stats;
pub use record::{Outcome, Record};
pub use summary::{Bucket, Summary};
pub use warning::Warning;
