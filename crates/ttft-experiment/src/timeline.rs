//! A stretch of a point's first repeat, step by step: which stretch it is, and its log.

use ttft_sim::cluster::{Log, LogScope, ReplicaId, Step};
use ttft_sim::record::Record;
use ttft_sim::time::Nanos;

use crate::Replay;

/// A run of at most this many steps is logged whole.
const WHOLE_STEPS: usize = 10_000;
/// The most steps of any other stretch, for each provider.
const MOST_STEPS: usize = 50_000;
/// The most steps of one wait, counted once for each rank that takes part.
const MOST_RANK_STEPS: usize = 400_000;
/// The usual stretch has at least this much time before a wait and after it.
const LEAST_MARGIN: Nanos = Nanos(1_000_000_000);

pub struct Timeline {
    pub log: Log,
    pub stretch: Stretch,
    /// The only replica in the log, or `None` if the log has all.
    pub replica: Option<ReplicaId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stretch {
    WholeRun,
    Between([Nanos; 2]),
    /// The wait of the request with this id, and a little before and after it.
    Around(u64, [Nanos; 2]),
}

impl Timeline {
    /// The whole run if it is short, or else the stretch around the request that `find` gives.
    /// That stretch has only the request's own replica if the whole fleet takes too many steps.
    pub fn usual(replay: Replay, find: impl FnOnce() -> Option<Record>) -> Self {
        let whole = Self::new(replay, Stretch::WholeRun, LogScope { replica: None, most_steps: WHOLE_STEPS });
        let Some(record) = whole.log.full_at.and_then(|_| find()) else { return whole };
        let stretch = around(&record, LEAST_MARGIN);
        let fleet = Self::new(replay, stretch, LogScope { replica: None, most_steps: MOST_STEPS });
        if fleet.log.full_at.is_none() {
            return fleet;
        }
        Self::new(replay, stretch, LogScope { replica: waited_on(replay, &record), most_steps: MOST_STEPS })
    }

    /// All replicas' steps between two times of the run.
    pub fn between(replay: Replay, times: [Nanos; 2]) -> Self {
        Self::new(replay, Stretch::Between(times), LogScope { replica: None, most_steps: MOST_STEPS })
    }

    /// The stretch around a request's wait, on the replica where most of that wait passed.
    /// Returns `None` for a request that never saw a token.
    pub fn of_wait(replay: Replay, record: &Record) -> Option<Self> {
        let replica = waited_on(replay, record).filter(|_| record.ttft != Nanos::NEVER)?;
        let ranks = replay.experiment.setup.pool_of(replica).scheduler.ranks_in_step() as usize;
        Some(Self::new(
            replay,
            around(record, Nanos::ZERO),
            LogScope { replica: Some(replica), most_steps: MOST_RANK_STEPS / ranks },
        ))
    }

    fn new(replay: Replay, stretch: Stretch, scope: LogScope) -> Self {
        let log = replay.log(stretch.times(), scope, &mut |_| {}).expect("this repeat has run before");
        Self { log, stretch, replica: scope.replica }
    }

    /// The steps that begin within the stretch.
    pub fn steps(&self) -> &[Step] {
        &self.log.steps[self.log.steps.partition_point(|step| step.start < self.stretch.times()[0])..]
    }
}

impl Stretch {
    pub fn times(self) -> [Nanos; 2] {
        match self {
            Self::WholeRun => [Nanos::ZERO, Nanos::NEVER],
            Self::Between(times) | Self::Around(_, times) => times,
        }
    }
}

/// The stretch begins half a wait before the request is sent, to show what the request then finds.
fn around(record: &Record, least_margin: Nanos) -> Stretch {
    let margin = record.ttft.share(1, 2).max(least_margin);
    Stretch::Around(record.id, [record.arrival.since(margin), record.arrival + record.ttft + margin])
}

fn waited_on(replay: Replay, record: &Record) -> Option<ReplicaId> {
    let (provider, stay) = (record.provider?, record.stay);
    let has_prefill_pool = replay.experiment.setup.providers[usize::from(provider)].prefill.is_some();
    let after_prefill = (record.arrival + record.ttft).since(stay.left);
    Some(match has_prefill_pool && stay.left.since(stay.enqueued) >= after_prefill {
        true => ReplicaId { provider, pool: 1, number: stay.replica },
        false => ReplicaId { provider, pool: 0, number: stay.decode_replica },
    })
}
