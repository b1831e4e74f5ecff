//! The containers of compose files, Kubernetes manifests and Dynamo graphs.
//!
//! All three nest containers in the things that count and name them, so one walk reads them all.

use serde_json::{Map, Value};

use super::shell::{self, Command};
use super::{Findings, Place};
use crate::presets::{self, GPUS};
use crate::units::{Complaint, complaint};

pub fn is_manifest(text: &str) -> bool {
    let begins = |line: &str| ["apiVersion", "services", "kind"].contains(&line.split(':').next().unwrap_or_default());
    text.lines().any(begins) || text.trim_start().starts_with('{') && text.contains("\"apiVersion\"")
}

/// The documents of a text in YAML or JSON. A fault is named only by its line, which may hold a secret.
pub fn documents(text: &str) -> Result<Vec<Value>, Complaint> {
    serde_saphyr::from_multiple(text).map_err(|error| {
        let line = error.location().map_or(String::new(), |place| format!("line {}: ", place.line()));
        complaint(
            format!("{line}this is not valid YAML"),
            "mend it; a Helm chart must be rendered by `helm template` first",
        )
    })
}

pub fn read(name: &str, text: &str, found: &mut Findings) -> Result<(), Complaint> {
    for document in documents(text)? {
        walk(name, &document, &Place::default(), found)?;
    }
    Ok(())
}

fn walk(name: &str, node: &Value, around: &Place, found: &mut Findings) -> Result<(), Complaint> {
    let fields = match node {
        Value::Array(list) => return list.iter().try_for_each(|node| walk(name, node, around, found)),
        Value::Object(fields) => fields,
        _ => return Ok(()),
    };
    match node["kind"].as_str() {
        Some("Secret") => return Ok(()),
        Some("InferencePool" | "EndpointPickerConfig") => found.router = Some("llm-d"),
        Some("ConfigMap") => {
            let files = node["data"].as_object().into_iter().flatten();
            found.files.extend(files.map(|(file, text)| (file.clone(), word(text))));
        }
        _ => {}
    }
    let place = around.within(node);
    if ["image", "command", "args", "entrypoint"].iter().any(|key| fields.contains_key(*key)) {
        let commands = commands(fields, found)?;
        found.add_commands(name, &commands, &place, node["image"].as_str().unwrap_or_default())?;
    }
    // The workers of a LeaderWorkerSet belong to their leader's replica.
    let is_skipped = |key: &str| {
        key == "initContainers"
            || key.starts_with("x-")
            || key == "workerTemplate" && fields.contains_key("leaderTemplate")
    };
    for (key, inner) in fields.iter().filter(|(key, _)| !is_skipped(key)) {
        walk(name, inner, &Place { is_prefill: is_prefill(key).unwrap_or(place.is_prefill), ..place.clone() }, found)?;
    }
    Ok(())
}

impl Place {
    /// The place inside a node of a manifest.
    fn within(&self, node: &Value) -> Self {
        let count =
            ["/replicas", "/deploy/replicas", "/scale"].into_iter().find_map(|path| node.pointer(path)?.as_u64());
        let names = ["/subComponentType", "/metadata/labels/llm-d.ai~1role", "/metadata/name"];
        let role = names.into_iter().find_map(|path| is_prefill(node.pointer(path)?.as_str()?));
        let selectors = [&node["nodeSelector"], &node["affinity"]["nodeAffinity"]];
        Self {
            replicas: count.map(|count| count.min(u32::MAX.into()) as u32).or(self.replicas),
            gpu: selectors.into_iter().find_map(gpu).or(self.gpu),
            is_prefill: role.unwrap_or(self.is_prefill),
        }
    }
}

/// Whether a name is that of a prefill pool, or `None` if it names neither pool or both.
fn is_prefill(name: &str) -> Option<bool> {
    let [prefill, decode] = ["prefill", "decode"].map(|role| name.to_lowercase().contains(role));
    (prefill != decode).then_some(prefill)
}

/// The first GPU that a node selector names.
fn gpu(selector: &Value) -> Option<&'static str> {
    match selector {
        Value::String(name) => {
            presets::find(&name.replace("-tesla", "").replace("-mega", ""), &GPUS).map(|found| found.0)
        }
        Value::Array(list) => list.iter().find_map(gpu),
        Value::Object(fields) if selector["operator"] != "NotIn" => fields.values().find_map(gpu),
        _ => None,
    }
}

fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The commands that a container runs. Its image is the first word, since that may be all that names the program.
fn commands(container: &Map<String, Value>, found: &mut Findings) -> Result<Vec<Command>, Complaint> {
    let mut variables = found.variables.clone();
    for (name, value) in ["env", "environment"].into_iter().filter_map(|key| container.get(key)).flat_map(environment) {
        let value = variables.fill(&value, str::to_owned);
        variables.values.insert(name, value);
    }
    let mut words = Vec::new();
    for part in ["image", "entrypoint", "command", "args"].into_iter().filter_map(|key| container.get(key)) {
        let unclosed = || complaint("a container's command has a quote that is not closed", "close it");
        let own = match part {
            Value::Array(list) => list.iter().map(word).collect(),
            Value::String(line) => shlex::split(line).ok_or_else(unclosed)?,
            _ => Vec::new(),
        };
        // Compose writes `$$` for a dollar sign that the container's own shell is to see.
        words.extend(own.iter().map(|word| variables.fill(&word.replace("$$", "$"), str::to_owned)));
    }
    let (environment, mut commands) = (variables.values.keys().cloned().collect(), Vec::new());
    shell::add(Command { line: 0, words, environment }, &variables, &mut found.files, &mut commands)?;
    Ok(commands)
}

/// A container's variables, which may be a map, a list of `NAME=value` or a list of names with values.
fn environment(variables: &Value) -> Vec<(String, String)> {
    let entry = |entry: &Value| match entry.as_str() {
        Some(text) => text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())),
        None => Some((word(entry.get("name")?), word(entry.get("value")?))),
    };
    match variables {
        Value::Object(map) => map.iter().map(|(name, value)| (name.clone(), word(value))).collect(),
        list => list.as_array().into_iter().flatten().filter_map(entry).collect(),
    }
}
