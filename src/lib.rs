//! A discrete-event simulator of how long people wait for a large language model.
//!
//! Load a [`Scenario`], run it, and read the [`Results`]. The keys and figures are those of the
//! `ttft` command, whose manual is in `docs/`.
//!
//! ```
//! use ttft::{Options, Scenario};
//!
//! let mut scenario = Scenario::from_toml("thinker", r#"
//!     [timing]
//!     step = "20ms"
//!
//!     [workload]
//!     rate = 0.1
//!     requests = 1
//!     prompt_tokens = 1000
//!     reasoning_tokens = 500
//!     answer_tokens = 100
//! "#)?;
//! scenario.set("reasoning.policy=hide")?;
//! let results = scenario.run(Options::default())?;
//!
//! // One step for the prompt, and 500 more to get through the reasoning.
//! assert_eq!(results.points()[0].figure("ttft_all_ms.p50"), Some(501.0 * 20.0));
//! # Ok::<(), ttft::Error>(())
//! ```
//!
//! Inside, data flows one way: `scenario` → `workload` → `sim` (over `replica`, `kv` and `cost`)
//! → `metrics` → `report`. `study` runs many points, `cli` is the command, and `serve` its page.

#![cfg_attr(not(feature = "probe"), allow(dead_code, unused_imports))]

mod algebra;
mod benchmark;
mod cli;
mod cost;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod kv;
mod metrics;
mod presets;
#[cfg(feature = "probe")]
mod probe;
mod profile;
mod random;
mod replica;
mod report;
mod scenario;
mod serve;
mod sim;
mod study;
mod text;
mod time;
mod trust;
mod units;
mod validation;
mod workload;

#[doc(hidden)]
pub use cli::main;
pub use error::Error;
pub use scenario::Scenario;
pub use study::{Options, Point, Results};
#[doc(hidden)]
pub use validation::{validate, validate_calibration};
