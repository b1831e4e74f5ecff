//! Fits a stored profile again, if its factors are on the built-in timings of another release.

use toml::Value;

use super::{Fit, Replay, Unknowns};
use ttft_formats::benchmark::Benchmark;
use ttft_formats::profile::Profile;
use ttft_presets::MODELS;
use ttft_scenario::{Edit, PoolEdit, Scenario};
use ttft_text::error::Error;

/// The scenario with each stale profile fitted anew to the runs that it holds. No file is changed.
/// A profile whose runs cannot be replayed stays as it is, and its runs say so.
pub fn with_fresh_profiles(mut scenario: Scenario) -> Scenario {
    for (path, profile, user) in scenario.stale_profiles() {
        if let Ok(fresh) = refit(profile, &user) {
            scenario.replace_profile(&path, &fresh);
        }
    }
    scenario
}

/// `user` is a point that names the profile. It supplies what a profile does not record, such as the engine's limits.
fn refit(mut profile: Profile, user: &Scenario) -> Result<Profile, Error> {
    let (server, workload) = user.with(&as_benchmarked(&profile, user)?)?.benchmarked()?;
    let fit_on = |server: &Scenario| {
        let replay = |benchmark: &Benchmark| Replay::new(benchmark.clone(), server, &workload);
        let replays: Vec<Replay> = profile.benchmarks.iter().map(replay).collect::<Result<_, _>>()?;
        Fit::new(Unknowns::factors(), &Vec::from_iter(&replays))
    };
    // A profile does not record whether its runs came over the scenario's network. The better fit decides.
    let mut best = fit_on(&server)?;
    if let Some(local) = server.without_network() {
        best = Some(fit_on(&local)?).filter(|fit| fit.loss < best.loss).unwrap_or(best);
    }
    profile.retune(best.tuning());
    Ok(profile)
}

/// The changes that turn a point's deployment into the one that the profile was fitted on.
fn as_benchmarked(profile: &Profile, user: &Scenario) -> Result<Vec<Edit>, Error> {
    let subject = user.sole()?.subjects.remove(0);
    let edit = |(key, fitted): (&String, &String)| {
        subject.differs(key, fitted)?;
        let copied = |key: &str, value: Value| Some(Edit::Copied(key.to_owned(), value));
        match (key.as_str(), fitted.as_str()) {
            ("model", preset) => copied("model.preset", MODELS.contains_key(preset).then_some(preset)?.into()),
            ("model.kv", bits) => copied(key, if bits == "8 bits" { "fp8" } else { "bf16" }.into()),
            ("engine.speculation.draft_tokens", drafts) => (drafts == "0").then_some(PoolEdit::NoSpeculation.into()),
            ("pools", pools) => (pools == "1").then_some(Edit::NoPrefillPool),
            (_, text) => copied(key, text.parse::<i64>().map_or(text.into(), Value::from)),
        }
    };
    let load = |run: &Benchmark| run.concurrency().unwrap_or(run.in_flight());
    let busiest = profile.benchmarks.iter().map(load).fold(0.0, f64::max);
    let replicas = profile.range.map_or(1.0, |range| busiest / range.in_flight_per_replica[1]).round().max(1.0);
    let fleet = [PoolEdit::Replicas(replicas as u32), PoolEdit::Down(0)].map(Edit::from);
    Ok(profile.fitted_on.iter().filter_map(edit).chain(fleet).collect())
}
