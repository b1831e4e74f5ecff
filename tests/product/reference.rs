//! The tables of keys in `docs/scenario.md` are those of the schema. `TTFT_BLESS=1` rewrites them.

use serde_json::{Map, Value};

use crate::harness::*;

const START: &str = "<!-- keys:";
const END: &str = "<!-- end -->";

/// The keys of a table, of one that may be `"none"`, or of each of some named tables.
fn keys(schema: &Value) -> Option<&Map<String, Value>> {
    let is_closed = schema["additionalProperties"] == false && schema["patternProperties"].is_null();
    let own = schema["properties"].as_object().filter(|_| is_closed);
    own.or_else(|| schema["anyOf"].as_array()?.iter().find_map(keys))
        .or_else(|| keys(schema.get("additionalProperties")?))
}

/// A row for each key, and for the keys of tables within it to this depth.
fn rows(table: &Value, prefix: &str, depth: u32) -> String {
    let row = |(name, key): (&String, &Value)| {
        let description = key["description"].as_str().unwrap_or_else(|| panic!("{prefix}{name} has no description"));
        let (meaning, default) = description.split_once("\n\nDefault: ").unwrap_or((description, ""));
        // Other rows have these tables' keys, and `docs/traces.md` has the columns.
        let is_listed = depth > 0 && !["disk", "columns"].contains(&name.as_str());
        let inner = if is_listed { rows(key, &format!("{prefix}{name}."), depth - 1) } else { String::new() };
        format!("| `{prefix}{name}` | {} | {} |\n{inner}", default.trim_end_matches('.'), meaning.replace('\n', " "))
    };
    keys(table).into_iter().flatten().map(row).collect()
}

fn table(schema: &Value, names: &[&str]) -> String {
    let of = |name: &str| &schema["properties"][name];
    let rows: String = match names {
        [] => rows(schema, "", 0).lines().take(3).map(|row| format!("{row}\n")).collect(),
        [name] => rows(of(name), "", u32::from(*name != "classes")),
        _ => names.iter().map(|name| rows(of(name), &format!("{name}."), 1)).collect(),
    };
    format!("| Key | Default | Meaning |\n|---|---|---|\n{rows}")
}

fn schema() -> Value {
    serde_json::from_str(&Case::new(&[]).print(&["schema"])).unwrap()
}

#[test]
fn every_key_has_a_description() {
    let mut schema = schema();
    schema["properties"].as_object_mut().unwrap().retain(|name, _| name != "providers");
    assert!(rows(&schema, "", 9).lines().count() > 200);
}

#[test]
fn the_manual_describes_each_key_as_the_schema_does() {
    let (schema, path) = (schema(), concat!(env!("CARGO_MANIFEST_DIR"), "/docs/scenario.md"));
    let manual = std::fs::read_to_string(path).unwrap();
    let mut sections = manual.split(START);
    let mut fresh = sections.next().unwrap().to_owned();
    for section in sections {
        let ((names, _), (_, rest)) = (section.split_once("-->").unwrap(), section.split_once(END).unwrap());
        let table = table(&schema, &names.split_whitespace().collect::<Vec<_>>());
        fresh += &format!("{START}{names}-->\n{table}{END}{rest}");
    }
    match std::env::var("TTFT_BLESS") {
        Ok(_) => std::fs::write(path, fresh).unwrap(),
        Err(_) => assert!(fresh == manual, "docs/scenario.md is stale: run this test with TTFT_BLESS=1"),
    }
}
