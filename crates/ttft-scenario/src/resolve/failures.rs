//! `[failures.NAME]`: replicas that die, or slow down.

use ttft_sim::cluster::{Failure, Incident, Provider};

use super::{Notes, check_name};
use crate::PoolKeys;
use crate::spec::{PoolName, Spec};
use crate::values::{Timeout, Whole};
use ttft_text::error::Problem;

pub fn resolve(spec: &Spec, provider: &Provider, notes: &mut Notes) -> Result<Vec<Failure>, Problem> {
    let mut failures = Vec::new();
    for (name, given) in &spec.failures {
        check_name("failures", name)?;
        let pool = usize::from(given.pool == Some(PoolName::Prefill));
        let Some(hit) = provider.pools().nth(pool) else {
            notes.unused_unless(false, format!("failures.{name}"), "there is no prefill pool");
            continue;
        };
        let first = given.replica.map_or(0, Whole::u32);
        let replicas = first..first + given.count.map_or(1, Whole::u32);
        if replicas.end > hit.most_replicas() {
            let message = format!(
                "the failure includes replica {}, but the last replica is {}",
                replicas.end - 1,
                hit.most_replicas() - 1
            );
            let remedy = format!(
                "replicas count from 0: lower its replica or its count, or raise {}.replicas",
                hit.table("fleet")
            );
            return Err(Problem::new(format!("failures.{name}"), message, remedy));
        }
        let is_moot = replicas.clone().all(|replica| hit.is_down(replica));
        notes.unused_unless(!is_moot, format!("failures.{name}"), "the failure hits no replica that is running");
        let from = given.start.unwrap_or_default().0;
        let (until, slowdown) = (from + Timeout::or_never(given.duration), given.slowdown.map(|factor| factor.0));
        if !replicas.is_empty() {
            failures.push(Failure { pool, replicas, incident: Incident { from, until, slowdown } });
        }
    }
    if failures.iter().any(|failure| failure.incident.slowdown.is_none()) {
        notes.assumptions.push("the router and the clients learn of a replica's death at once");
    }
    Ok(failures)
}
