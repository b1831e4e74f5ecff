//! Reads a point's table into its `Spec`, and puts serde's errors in a user's words.

use serde::de::DeserializeOwned;
use toml::Table;

use super::json_schema::keys_of;
use ttft_presets::key_of_flag;
use ttft_text::error::{Problem, suggest};

pub fn read<T: DeserializeOwned>(table: &Table) -> Result<T, Problem> {
    serde_path_to_error::deserialize(table.clone())
        .map_err(|error| reworded(error.path().to_string(), error.inner().message()))
}

/// The table that has a key of this name, if exactly one table does.
fn table_with(name: &str) -> Option<&'static str> {
    let knows = |table: &&str| keys_of(table).contains(&name);
    let tables = super::keys::PROVIDER_TABLES.into_iter().filter(|&table| table != "prefill").chain([
        "gateway",
        "reasoning",
        "client",
        "workload",
        "slo",
    ]);
    let mut knowing = tables.filter(knows);
    knowing.next().filter(|_| knowing.next().is_none())
}

/// The remedy for a key that is spelt like an engine's flag. `known` are the keys of the table that it stands in.
pub fn for_flag(name: &str, known: &[&str]) -> Option<String> {
    let key = key_of_flag(name)?;
    let own = key.split_once('.').map(|(_, own)| own).filter(|own| known.contains(own));
    Some(format!("did you mean `{}`?", own.unwrap_or(key)))
}

/// Serde's message in a user's words, with a remedy.
fn reworded(key: String, message: &str) -> Problem {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let (name, known) = quoted.split_first().map_or(("", &[][..]), |(name, known)| (name, known));
    let nearest = || suggest(name, known.iter().copied());
    if message.starts_with("unknown field") {
        let is_near = !nearest().starts_with("use one of");
        let elsewhere = table_with(name).filter(|_| !is_near).map(|table| format!("did you mean `{table}.{name}`?"));
        let remedy = for_flag(name, known).or(elsewhere).unwrap_or_else(nearest);
        Problem::new(key, "unknown key", remedy)
    } else if message.starts_with("unknown variant") {
        Problem::new(key, format!("`{name}` is not known"), nearest())
    } else if message.starts_with("missing field") {
        Problem::new(format!("{key}.{name}"), "this key is missing", format!("add {name} to {key}"))
    } else if let Some((fault, remedy)) = message.split_once('\n') {
        Problem::new(key, fault, remedy)
    } else {
        let remedy = match message.rsplit("expected ").next().unwrap_or_default() {
            "a boolean" => "write true or false, without quotes",
            expected if expected.starts_with("struct") || expected == "a map" => {
                "give it keys of its own, under a [header] or in { braces }"
            }
            _ => "write a word, in quotes",
        };
        Problem::new(key, "this is the wrong kind of value", remedy)
    }
}
