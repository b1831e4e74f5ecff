//! The JSON Schema of scenarios.
//! The schema's keys come from the types in `spec`, and their descriptions from the doc comments there.

use std::borrow::Cow;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::keys::PROVIDER_TABLES;
use super::spec::{Link, Spec};
use super::values::*;
use ttft_presets::{ENGINES, GPUS, MODELS};
use ttft_text::schema::quantity;
use ttft_text::schemas;

const SWEEP: &str = "Dotted keys, each with a list of values. Every combination of the values is a point.";
const CASES: &str = "Named sets of dotted keys that change together. Each case is crossed with the sweep.";

static DERIVED: LazyLock<Value> = LazyLock::new(derived::<Spec>);

fn derived<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().root_schema_for::<T>().to_value();
    tidy(&mut schema);
    schema
}

/// The names of the keys in the table that has this dotted key; those of the top level for "".
pub fn keys_of(table: &str) -> Vec<&'static str> {
    fn properties(schema: &Value) -> Option<&Map<String, Value>> {
        schema["properties"].as_object().or_else(|| schema["anyOf"].as_array()?.iter().find_map(properties))
    }
    let found = table.split_terminator('.').try_fold(&*DERIVED, |schema, name| properties(schema)?.get(name));
    found.and_then(properties).into_iter().flat_map(Map::keys).map(String::as_str).collect()
}

pub fn json_schema() -> Value {
    let (mut schema, link) = (DERIVED.clone(), derived::<Link>());
    schema["title"] = "A scenario of ttft".into();
    let keys = &mut schema["properties"];
    // Other names are taken too, so these are only offered.
    let presets = [
        ("model", "preset", json!(Vec::from_iter(MODELS.keys()))),
        ("hardware", "gpu", json!(Vec::from_iter(GPUS.keys()))),
        ("hardware", "like", json!(Vec::from_iter(GPUS.keys()))),
        ("engine", "kind", json!(Vec::from_iter(ENGINES.keys()))),
    ];
    for (table, key, names) in presets {
        keys[table]["properties"][key]["anyOf"] = json!([{ "enum": names }, { "type": "string" }]);
    }

    let table =
        |keys: Map<String, Value>| json!({ "type": "object", "properties": keys, "additionalProperties": false });
    let own = |table: &Value| table["properties"].as_object().cloned().unwrap_or_default();
    keys["prefill"]["anyOf"] = json!([table([&keys["engine"], &keys["fleet"], &keys["hardware"], &link].into_iter().flat_map(own).collect()), { "const": "none" }]);
    let dotted: Map<String, Value> = keys
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(|(name, table)| own(table).into_iter().map(move |(key, value)| (format!("{name}.{key}"), value)))
        .collect();
    let tables = PROVIDER_TABLES.into_iter().chain(["background", "incident", "failures"]);
    let as_at_top =
        |name: &str| json!({ "$ref": format!("#/properties/{name}"), "description": keys[name]["description"] });
    let provider = table(tables.map(|name| (name.to_owned(), as_at_top(name))).collect());
    keys["providers"]["additionalProperties"] = provider;
    let lists: Map<String, Value> =
        dotted.iter().map(|(key, value)| (key.clone(), json!({ "type": "array", "items": value }))).collect();
    keys["sweep"] = json!({ "description": SWEEP, "type": "object", "properties": lists });
    keys["cases"] = json!({ "description": CASES, "type": "object", "additionalProperties": { "type": "object", "properties": dotted } });
    schema
}

/// TOML has no null; and a key that a table needs may come from a case, a sweep or the table that it inherits from.
fn tidy(schema: &mut Value) {
    let is_null = |option: &Value| option.is_null() || *option == "null" || option["type"] == "null";
    match schema {
        Value::Array(options) => {
            options.retain(|option| !is_null(option));
            options.iter_mut().for_each(tidy);
        }
        Value::Object(keys) => {
            keys.retain(|key, _| key != "required" && key != "default");
            keys.values_mut().for_each(tidy);
        }
        _ => {}
    }
}

fn or_none(schema: Value) -> Value {
    json!({ "anyOf": [schema, { "const": "none" }] })
}

fn number(least: f64, most: f64) -> Value {
    json!({ "type": "number", "minimum": least, "maximum": most })
}

fn percentiles(of: Value, others: &[&str]) -> Value {
    let named: Map<String, Value> = ["median", "p50", "p90", "p95", "p99"]
        .iter()
        .chain(others)
        .map(|&name| (name.to_owned(), of.clone()))
        .collect();
    json!({ "type": "object", "properties": named, "patternProperties": { "^p[0-9.]+$": of }, "additionalProperties": false })
}

fn distribution(of: Value) -> Value {
    json!({ "anyOf": [of, percentiles(of.clone(), &["min", "max", "exponential"])] })
}

schemas! {
    Whole<MIN, MAX>, [const MIN: u64, const MAX: u64] => json!({ "type": "integer", "minimum": MIN, "maximum": MAX });
    Tokens<MIN>, [const MIN: u64] => distribution(number(0.0, 1e8));
    Turns => distribution(number(0.0, 1e3));
    Positive => number(1e-9, 1e12);
    Amount => number(0.0, 1e12);
    Factor => number(1.0, 1e6);
    Priority => json!({ "type": "integer" });
    Fraction => number(0.0, 1.0);
    Skew => number(0.0, 10.0);
    Burstiness => number(0.01, 100.0);
    Interval => quantity("10m");
    Timeout => or_none(quantity("30s"));
    Durations => distribution(quantity("40ms"));
    Limits => percentiles(quantity("2s"), &[]);
    Paces => percentiles(number(1e-3, 1e6), &[]);
    Storage => json!({ "anyOf": [{ "enum": ["network", "nvme", "page-cache"] }, quantity("2GB/s")] });
    OutputLimit => json!({ "anyOf": [{ "type": "integer", "minimum": 1 }, { "enum": ["none", "exact"] }] });
    Warmup => json!({ "anyOf": [{ "const": "auto" }, quantity("10m")] });
    Names => json!({ "type": ["array", "string"], "items": { "type": "string" } });
    Curve => json!({ "type": "object", "additionalProperties": number(0.0, 1e6) });
}

impl<T: JsonSchema> JsonSchema for OrNone<T> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<Self>().into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        or_none(generator.subschema_for::<T>().to_value()).try_into().expect("a schema is an object")
    }
}
