//! Drives the simulator from outside, and judges what it shows. This crate reads no file and words no message.
//!
//! [`Assessor::assess`] answers "does this fleet hold?" for every command. Each module imports only those before it:
//!
//! | Module | Holds |
//! |---|---|
//! | `experiment`, `traffic` | What is asked, and the mean task of its traffic |
//! | `driver`, `stretch` | Sending tasks to a simulation, and watching a stretch of uncounted ones |
//! | `capacity` | The rate at which a saturated replica completes the traffic |
//! | `steady` | The warm-up, which ends in a steady state or in a backlog that grows |
//! | `verdict`, `stability` | The verdict's types, and the burst test |
//! | [`metrics`], `run` | The figures of counted requests |
//! | `long_run` | What an experiment becomes if its traffic lasts, and how long a run must be |
//! | `cost`, [`findings`], `assess` | The bill, what a reader should know, and the whole assessment |
//! | [`course`] | A run watched over time |
//! | [`timeline`] | A stretch of a run, step by step |

mod assess;
mod capacity;
mod cost;
pub mod course;
mod driver;
mod experiment;
pub mod findings;
mod long_run;
pub mod metrics;
mod run;
mod stability;
mod steady;
mod stretch;
pub mod timeline;
mod traffic;
mod verdict;

pub use assess::{Assessment, Assessor, measure};
pub use experiment::{Experiment, RunError, Sampling};
pub use run::{Observer, Replay, Replayed};
pub use verdict::{Effort, Feedback, Slo, Stability, Verdict};
