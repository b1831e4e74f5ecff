//! What a run reports.

mod billing;
mod gaps;
mod parts;
mod request;
mod usage;

pub use billing::{Metered, Price};
pub use gaps::Gaps;
pub use parts::{Part, Parts};
pub use request::{Outcome, Record, Stay};
pub use usage::{Busy, PoolUsage, Refusal, Refusals, Usage};
