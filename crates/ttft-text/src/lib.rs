//! Quantities, errors and warnings, as the users of `ttft` write and read them.

pub mod error;
pub mod schema;
pub mod units;
pub mod warning;
