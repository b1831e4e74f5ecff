//! The keys of `[fleet]` that say when a replica is cold, and how long it takes to load.

use ttft_sim::cluster::Loading;
use ttft_sim::cost::Deployment;
use ttft_sim::time::Nanos;
use ttft_sim::workload::Distribution;

use super::Notes;
use crate::spec::Fleet;
use crate::values::{Storage, Timeout, Whole};
use ttft_text::error::Problem;
use ttft_text::units::Time;

/// An assumption: imports, compiling from a warm cache, and capturing CUDA graphs.
const ENGINE_START: Nanos = Nanos(30_000_000_000);

/// `started_by` is a key that makes replicas load, beside those that make them cold.
pub fn resolve(
    given: &Fleet,
    replicas: u32,
    started_by: Option<String>,
    deployment: Option<&Deployment>,
    notes: &mut Notes,
) -> Result<Loading, Problem> {
    let mut loading = Loading {
        starts_cold: notes.or("fleet.cold", given.cold, false),
        prewarmed: given.prewarmed.map_or(0, Whole::u32),
        idle_timeout: Timeout::or_never(given.idle_timeout),
        ..Loading::default()
    };
    if loading.prewarmed > replicas {
        return Err(Problem::new(
            "fleet.prewarmed",
            format!("fleet.replicas is only {replicas}"),
            "lower this value, or raise fleet.replicas",
        ));
    }
    let (loads, is_mapped) = (loading.can_be_cold() || started_by.is_some(), given.mmap == Some(true));
    let never_loads = "no replica loads without fleet.cold, fleet.idle_timeout, fleet.autoscale or a failure that ends";
    notes.unused_unless(
        loading.can_be_cold() || is_mapped,
        "fleet.prewarmed",
        "no replica is cold without fleet.cold or fleet.idle_timeout",
    );
    notes.unused_unless(loads, "fleet.cold_start", never_loads);
    let is_derived = loads && given.cold_start.is_none();
    let why_not = if loads { "fleet.cold_start gives the whole time" } else { never_loads };
    let engine_start = notes.or_if(is_derived, "fleet.engine_start", why_not, given.engine_start, Time(ENGINE_START)).0;
    let Storage(speed) = notes.or_if(is_derived || is_mapped, "fleet.storage", why_not, given.storage, Storage::NVME);

    let reading = match deployment {
        Some(deployment) => Nanos::from_secs(deployment.checkpoint_bytes() / speed.0),
        None if is_mapped => {
            return Err(Problem::new("fleet.mmap", "under [timing], there are no weights to map", "remove it"));
        }
        None if is_derived => {
            let key = if loading.starts_cold { "fleet.cold" } else { "fleet.idle_timeout" };
            return Err(Problem::new(
                started_by.as_deref().unwrap_or(key),
                "under [timing], there are no weights to time the loading by",
                "add fleet.cold_start, such as \"30s\"",
            ));
        }
        None => Nanos::ZERO,
    };
    let (before, after) = if is_mapped { (Nanos::ZERO, reading) } else { (reading, Nanos::ZERO) };
    if loads {
        loading.cold_start =
            given.cold_start.clone().map_or(Distribution::Fixed((engine_start + before).0), |times| times.0);
    }
    loading.page_in = after;
    if is_derived && given.engine_start.is_none() {
        notes.assumptions.push("an engine takes 30 s to start, beside reading its weights (see fleet.engine_start)");
    }
    if (is_derived || is_mapped) && !notes.text("fleet.storage").is_some_and(|text| text.ends_with("/s")) {
        notes.assumptions.push(
            "weights are read at 1 GB/s from the network, 5 from NVMe and 20 from the page cache (see fleet.storage)",
        );
    }
    Ok(loading)
}
