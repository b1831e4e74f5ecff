//! A replica's steps in flight, as a log sees them.

use super::{Replica, ScheduledBatch};
use crate::cost::BatchShape;
use crate::time::Nanos;

pub struct StepInFlight<'a> {
    pub first_rank: u32,
    pub start: Nanos,
    /// When the step leaves the first stage of a pipeline, and when it leaves the last.
    pub end: Nanos,
    pub done: Nanos,
    pub ranks: Vec<RankInFlight<'a>>,
}

pub struct RankInFlight<'a> {
    pub batch: &'a ScheduledBatch,
    pub shape: &'a BatchShape,
    pub running: u32,
    pub waiting: u32,
    pub held_blocks: u64,
}

impl Replica<'_> {
    /// The step of each core that has one in flight.
    pub fn steps_in_flight(&self) -> impl Iterator<Item = StepInFlight<'_>> {
        (0..).zip(&self.cores).filter_map(|(index, core)| {
            let step = core.step?;
            let ranks = core.ranks.iter().zip(&core.shapes).map(|(rank, shape)| RankInFlight {
                batch: &rank.scheduler.batch,
                shape,
                running: rank.batch_size(),
                waiting: (rank.scheduler.waiting.len() + rank.inbox.len()) as u32,
                held_blocks: core.config.kv_blocks - rank.scheduler.pool.free(),
            });
            Some(StepInFlight {
                first_rank: index * core.config.ranks_in_step(),
                start: step.start,
                end: step.end,
                done: core.pipeline.last_end().unwrap_or(step.end),
                ranks: ranks.collect(),
            })
        })
    }
}
