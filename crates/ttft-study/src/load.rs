//! Compares a point's load with what its fleets can serve. Every command takes its meaning of "overloaded" from here.

use ttft_sim::cluster::{Pool, Provider, Routing, Setup};
use ttft_sim::engine::Role;
use ttft_sim::record::{PoolUsage, Usage};
use ttft_sim::workload::Arrivals;

use super::capacity::Utilization;
use ttft_experiment::metrics::Summary;
use ttft_scenario::PoolKeys;
use ttft_text::units::percent;
use ttft_text::warning::{Code, Warning};

/// The utilization that counts as near capacity.
/// From here on, an M/D/1 queue's wait doubles if the capacity is 8% lower than thought.
const NEAR_CAPACITY: f64 = 0.85;
/// The utilization that counts as overloaded.
/// It is just under 1, so that rounding cannot hide a load that equals the capacity.
pub const OVERLOADED: f64 = 0.9995;

/// One provider's part in a run.
pub struct Loaded<'a> {
    pub provider: &'a Provider,
    pub usage: &'a Usage,
    pub utilization: Utilization,
    /// The provider's utilization, counting only the requests that it accepted.
    pub taken: f64,
}

/// Whether the first provider can refuse what it cannot serve, or pass it on.
pub fn may_shed(setup: &Setup) -> bool {
    setup.providers.len() > 1 || setup.primary().limits.is_set()
}

/// The warnings about load: at most one for each provider.
pub fn diagnose(summary: &Summary, setup: &Setup, providers: &[Loaded]) -> Vec<Warning> {
    // A closed loop's backlog cannot grow beyond its clients.
    if matches!(setup.workload.arrivals, Arrivals::Closed { .. }) {
        return Vec::new();
    }
    providers.iter().enumerate().filter_map(|(at, loaded)| loaded.diagnose(at, summary, setup)).collect()
}

impl Loaded<'_> {
    fn diagnose(&self, at: usize, summary: &Summary, setup: &Setup) -> Option<Warning> {
        let (provider, busiest) = (self.provider, self.utilization.busiest());
        let offered = if at == 0 { summary.utilization } else { self.taken };
        let pool = provider.pools().nth(busiest)?;
        let fleet = match (at, pool.scheduler.role) {
            (0, Role::Colocated) => "the fleet".to_owned(),
            (0, role) => format!("the {} pool", role.name()),
            _ => provider.name.clone(),
        };
        let most = if pool.autoscale.is_some() { ", at its largest," } else { "" };
        let load = format!("The load is {} of what {fleet}{most} can serve", percent(offered));
        let size = if at == 0 { pool.size_key() } else { format!("providers.{}.{}", provider.name, pool.size_key()) };
        let (peak_over_mean, peak) = self.peak(setup)?;
        let (code, message) = if let Some((cause, remedy)) =
            self.overload(pool, &size, setup).filter(|_| !setup.bounds_backlog(at))
        {
            let effect = match summary.requests.timed_out {
                0 => {
                    "The backlog grows without end, so the percentiles grow with the run's length, and a longer run would miss any objective"
                }
                _ => "The backlog stays bounded only because requests time out",
            };
            (Code::Overloaded, format!("{load}{cause}. {effect}. {remedy}"))
        } else if offered >= OVERLOADED {
            (Code::ShedsLoad, format!("{load}. The rest is refused or sent elsewhere. Raise {size} to serve it here."))
        } else if offered * peak_over_mean >= OVERLOADED {
            let message = format!(
                "{load} on average, but about {} {peak}. The backlog from that time causes the tail. \
                 Size the fleet for the peak.",
                percent(offered * peak_over_mean)
            );
            (Code::OverloadedPeak, message)
        } else if offered >= NEAR_CAPACITY {
            let message = format!(
                "{load}. This close to capacity, another seed or a small error in step time can multiply \
                 the wait. Leave more headroom, and raise repeats for steadier figures."
            );
            (Code::NearCapacity, message)
        } else {
            return None;
        };
        Some(Warning::new(code, message))
    }

    /// Returns the cause and the remedy, if the backlog grows without end. The mean load, the load on a single replica
    /// and the observed backlog can each show that. The cause is empty if the mean load explains the growth.
    fn overload(&self, pool: &Pool, size: &str, setup: &Setup) -> Option<(String, String)> {
        let more = format!("Raise {size}, or lower the load.");
        let by_load = format!(
            "Session affinity sends all requests with one prefix to the same replica. Try {}.router = \"cache-aware\".",
            pool.table("fleet")
        );
        let is_pinned = pool.routing == Routing::SessionAffinity && !setup.workload.contents.has_conversations();
        let busiest = self.utilization.busiest();
        // The load is in units of one replica's capacity here.
        let load = self.taken * self.utilization.replicas[busiest];
        let worst = load * least_share(&self.usage.pools[busiest]);
        let speeds: Vec<f64> = self.provider.speeds(busiest, setup.workload.last_moment()).collect();
        let on_slowest = load / speeds.len() as f64 / speeds.iter().copied().fold(1.0, f64::min);
        match () {
            () if self.taken >= OVERLOADED => {
                Some((String::new(), if is_pinned { format!("{more} {by_load}") } else { more }))
            }
            () if is_pinned && worst >= OVERLOADED => {
                Some((format!(", but its busiest replica gets {} of what one can serve", percent(worst)), by_load))
            }
            () if !pool.routing.reads_load() && !speeds.is_empty() && on_slowest >= OVERLOADED => Some((
                format!(", but its slowest replica gets {} of what it can serve", percent(on_slowest)),
                format!(
                    "The router ignores each replica's load. Try {}.router = \"least-loaded\".",
                    pool.table("fleet")
                ),
            )),
            () if self.usage.backlog_grows => {
                let cause = " at best, but its queue kept growing. The load may be uneven, or the prefix cache may miss \
                             more often under load";
                Some((cause.to_owned(), more))
            }
            () => None,
        }
    }

    /// The ratio of the highest load to the mean load, and words that say when the highest load comes.
    fn peak(&self, setup: &Setup) -> Option<(f64, &'static str)> {
        let when = if setup.workload.curve.is_some() { "at the peak" } else { "in the trace's busiest minute" };
        let (end, left) =
            (setup.workload.last_moment(), |time| self.provider.working(self.utilization.busiest(), time));
        let starts = self.provider.failures.iter().map(|failure| failure.incident.from).filter(|&from| from <= end);
        let in_failures = starts.map(|from| (left(end) / left(from), "while replicas fail"));
        let peaks = in_failures.filter(|peak| peak.0.is_finite()).chain([(setup.workload.peak_over_mean(), when)]);
        peaks.max_by(|a, b| a.0.total_cmp(&b.0))
    }
}

/// The share of a pool's requests that its busiest replica gets, less what chance may have added.
fn least_share(used: &PoolUsage) -> f64 {
    let share = used.routed_to_busiest as f64 / used.routed as f64;
    share - 2.0 * (share * (1.0 - share) / used.routed as f64).sqrt()
}
