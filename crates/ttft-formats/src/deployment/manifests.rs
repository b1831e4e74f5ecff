//! The containers of compose files, Kubernetes manifests and Dynamo graphs.
//!
//! All three nest containers in the things that count and name them, so one walk reads them all.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::shell::{self, Command, Variables};
use super::{Findings, Place};
use ttft_presets::{self as presets, GPUS};
use ttft_text::units::{Complaint, complaint};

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
    let documents = documents(text)?;
    let listed = documents.iter().filter_map(|document| document["items"].as_array()).flatten();
    let config_maps = documents.iter().chain(listed).filter(|document| document["kind"] == "ConfigMap").collect();
    let (manifest, variables) = (Manifest { name, config_maps }, found.variables.clone());
    documents.iter().try_for_each(|document| walk(&manifest, document, &Place::default(), &variables, found))
}

struct Manifest<'a> {
    name: &'a str,
    config_maps: Vec<&'a Value>,
}

fn walk(
    manifest: &Manifest,
    node: &Value,
    around: &Place,
    inherited: &Variables,
    found: &mut Findings,
) -> Result<(), Complaint> {
    let fields = match node {
        Value::Array(list) => return list.iter().try_for_each(|node| walk(manifest, node, around, inherited, found)),
        Value::Object(fields) => fields,
        _ => return Ok(()),
    };
    match node["kind"].as_str() {
        Some("Secret") => return Ok(()),
        Some("InferencePool" | "EndpointPickerConfig") => found.router = Some("llm-d"),
        Some("ConfigMap") => {
            for (file, text) in node["data"].as_object().into_iter().flatten() {
                found.files.given.insert(format!("{}/{file}", word(&node["metadata"]["name"])), word(text));
            }
        }
        _ => {}
    }
    let (place, mut variables) = (around.within(node), Cow::Borrowed(inherited));
    let lists = ["envFrom", "envs", "env", "environment"].into_iter().filter_map(|key| fields.get(key));
    for (name, value) in lists.flat_map(|list| manifest.environment(list)) {
        let value = variables.fill(&value, str::to_owned);
        variables.to_mut().values.insert(name, value);
    }
    if ["image", "command", "args", "entrypoint"].iter().any(|key| fields.contains_key(*key)) {
        let commands = commands(fields, &variables, found)?;
        found.add_commands(manifest.name, &commands, &place)?;
    }
    // The workers of a LeaderWorkerSet belong to their leader's replica.
    let is_skipped = |key: &str| {
        key == "initContainers"
            || key.starts_with("x-")
            || key == "workerTemplate" && fields.contains_key("leaderTemplate")
    };
    for (key, inner) in fields.iter().filter(|(key, _)| !is_skipped(key)) {
        let place = Place { is_prefill: is_prefill(key).unwrap_or(place.is_prefill), ..place.clone() };
        walk(manifest, inner, &place, &variables, found)?;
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
        let volumes = node["volumes"].as_array().into_iter().flatten();
        let mounted = volumes.filter_map(|volume| volume["configMap"]["name"].as_str()).map(String::from);
        Self {
            config_maps: self.config_maps.iter().cloned().chain(mounted).collect(),
            replicas: count.map(|count| count.min(u32::MAX.into()) as u32).or(self.replicas),
            counts_nodes: self.counts_nodes || node["kind"] == "StatefulSet",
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
            // Google Cloud has the first name for the smaller A100.
            let name = if name == "nvidia-tesla-a100" { "a100-40gb" } else { name };
            presets::find(&name.replace("-tesla", "").replace("-mega", ""), &GPUS).map(|found| found.0)
        }
        Value::Array(list) => list.iter().find_map(gpu),
        Value::Object(fields) if selector["operator"] != "NotIn" => fields.values().find_map(gpu),
        _ => None,
    }
}

pub fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The commands that a container runs. Its image is the first word, since that may be all that names the program.
fn commands(
    container: &Map<String, Value>,
    variables: &Variables,
    found: &mut Findings,
) -> Result<Vec<Command>, Complaint> {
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
    let command = Command { line: 0, environment: variables.environment(&[]), words, image: None };
    let mut commands = Vec::new();
    shell::add(command, variables, &mut found.files, &mut commands)?;
    Ok(commands)
}

impl Manifest<'_> {
    /// The variables of a map or of a list. A list's entry may be `NAME=value`, a name with a value, or a reference
    /// to one of this manifest's ConfigMaps.
    fn environment(&self, variables: &Value) -> Vec<(String, String)> {
        let data = |reference: &Value| {
            let is_named = |map: &&&Value| reference.get("name") == Some(&map["metadata"]["name"]);
            self.config_maps.iter().find(is_named).map_or(&Value::Null, |map| &map["data"])
        };
        let one = |entry: &Value| match (entry.as_str(), &entry["valueFrom"]["configMapKeyRef"]) {
            (Some(text), _) => text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())),
            (None, from) => {
                let value = entry.get("value").or_else(|| data(from).get(from["key"].as_str()?))?;
                Some((word(entry.get("name")?), word(value)))
            }
        };
        let all = |map: &Value| {
            Vec::from_iter(map.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), word(value))))
        };
        match variables {
            Value::Array(list) => {
                list.iter().flat_map(|entry| all(data(&entry["configMapRef"])).into_iter().chain(one(entry))).collect()
            }
            map => all(map),
        }
    }
}
