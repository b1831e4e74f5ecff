//! `[providers.NAME]`: each is the scenario again, with its own keys in place of the top's.

use toml::{Table, Value};
use ttft_sim::cluster::Provider;
use ttft_sim::workload::Workload;

use super::{Fault, Files, Notes, PRIMARY, check_name, provider};
use crate::spec::Spec;
use crate::{Subject, keys, reading};
use ttft_presets::Calibration;
use ttft_text::error::{Problem, suggest};

const MAX_FALLBACKS: usize = 15;

/// Those of `gateway.fallback`, in its order. The others are only checked.
pub fn resolve(
    spec: &Spec,
    workload: &Workload,
    calibration: &Calibration,
    files: &mut Files,
    notes: &mut Notes,
) -> Result<Vec<(Provider, Subject)>, Fault> {
    let names = &spec.gateway.fallback.0;
    check(spec, names)?;
    let mut resolved = Vec::new();
    for name in spec.providers.keys() {
        check_name("providers", name)?;
        let home = format!("providers.{name}");
        let own = keys::get(&notes.given, &home).and_then(Value::as_table).cloned().unwrap_or_default();
        let mut own_notes = Notes { given: inherit(&notes.given, &own), ..Notes::default() };
        let found = reading::read(&own_notes.given).map_err(Fault::Key);
        let found = found.and_then(|spec| provider::resolve(name, &spec, workload, calibration, files, &mut own_notes));
        let found = found.map_err(|fault| match fault {
            Fault::Key(problem) | Fault::Unfit(problem) => {
                Fault::Key(Problem { key: format!("{home}.{}", problem.key), ..problem })
            }
            in_file => in_file,
        })?;
        match names.iter().position(|listed| listed == name) {
            Some(place) => {
                resolved.push((place, found));
                adopt(notes, own_notes, &home, &own);
            }
            None => notes.unused.push((home, "gateway.fallback does not name it")),
        }
    }
    resolved.sort_by_key(|(place, _)| *place);
    Ok(resolved.into_iter().map(|(_, found)| found).collect())
}

fn check(spec: &Spec, names: &[String]) -> Result<(), Problem> {
    let refuse = |message: String, remedy: String| Err(Problem::new("gateway.fallback", message, remedy));
    if spec.providers.contains_key(PRIMARY) {
        return Err(Problem::new(
            format!("providers.{PRIMARY}"),
            "this is already the name of the scenario's own provider",
            "choose another name",
        ));
    }
    if names.len() > MAX_FALLBACKS {
        return refuse("the list names too many providers".to_owned(), format!("name at most {MAX_FALLBACKS}"));
    }
    for (at, name) in names.iter().enumerate() {
        if !spec.providers.contains_key(name) {
            let known = (!spec.providers.is_empty()).then(|| suggest(name, spec.providers.keys().map(String::as_str)));
            return refuse(
                format!("there is no provider `{name}`"),
                known.unwrap_or(format!("add a table [providers.{name}]")),
            );
        }
        if names[..at].contains(name) {
            return refuse(
                format!("the list names `{name}` twice"),
                "name it once; to try a provider again, set client.retries".to_owned(),
            );
        }
    }
    Ok(())
}

/// A fallback provider's keys: its own, laid over those of the scenario. The scenario's incidents and failures are left
/// out, and so are its keys that conflict with the provider's.
fn inherit(top: &Table, own: &Table) -> Table {
    let mut table = top.clone();
    let has = |key: &str| keys::get(own, key).is_some();
    let displaced: [(bool, &[&str]); 9] = [
        (true, &["background", "incident", "failures", "fleet.down", "prefill.down", "providers"]),
        (has("timing"), &keys::FOR_GPUS),
        (has("timing"), &["prefill"]),
        (has("timing") || has("model") || has("hardware.gpu"), &["engine.profile", "prefill.profile"]),
        (has("engine.profile"), &["timing"]),
        (has("model") || has("hardware"), &["timing"]),
        (has("hardware.price_per_gpu_hour") && !has("price"), &["price"]),
        (has("model.preset"), &["model.config"]),
        (has("model.config"), &["model.preset"]),
    ];
    for key in displaced.into_iter().filter(|(holds, _)| *holds).flat_map(|(_, keys)| keys) {
        keys::remove(&mut table, key);
    }
    let gpu = keys::get(own, "hardware.gpu");
    for figure in gpu.into_iter().flat_map(|gpu| keys::of_other_gpu(top, "hardware.gpu", gpu)) {
        keys::remove(&mut table, &figure);
    }
    for (name, value) in own {
        match (table.get_mut(name), value) {
            (Some(Value::Table(inherited)), Value::Table(keys)) => keys::merge(inherited, keys),
            _ => drop(table.insert(name.clone(), value.clone())),
        }
    }
    table
}

/// Takes over what a provider's resolving had to say. A key of the top's is in use if the provider uses it.
fn adopt(notes: &mut Notes, own_notes: Notes, home: &str, own: &Table) {
    let is_own = |key: &str| keys::get(own, key).is_some();
    let is_inherited = |key: &str| {
        let is_providers =
            keys::PROVIDER_TABLES.iter().any(|table| keys::within(key, table)) || key == "gateway.cache_control";
        is_providers && own_notes.has(key) && !is_own(key)
    };
    notes.spare_those_used_by(&own_notes, is_inherited);
    notes.unused.extend(
        own_notes.unused.iter().filter(|(key, _)| is_own(key)).map(|(key, why)| (format!("{home}.{key}"), *why)),
    );
    notes.take_over(own_notes, home);
}
