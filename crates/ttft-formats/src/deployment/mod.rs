//! An operator's own files: launch scripts, manifests, start-up logs and metrics. Nothing in them is executed.
//!
//! `shell` and `manifests` find the commands, and `arguments` makes a `Worker` of each that starts an engine. `logs` and
//! `metrics` make one of what a running engine reports. `settings` turns a worker's flags into a scenario's keys, and
//! `launch` turns keys into a command again. `traffic` gives the workload of some metrics. `files` holds the options
//! files, and `routers` reads what stands before the engines.

mod arguments;
mod branches;
mod files;
pub mod launch;
mod logs;
mod manifests;
pub mod metrics;
mod python;
mod routers;
pub mod settings;
mod shell;
pub mod traffic;

use std::path::{Path, PathBuf};

use files::Files;
use indexmap::{IndexMap, IndexSet};
use metrics::Dump;
use regex_lite::Regex;
use routers::Proxy;
use serde_json::Value;

use super::text;
use ttft_presets::{Dialect, FLAGS};
use ttft_text::error::Error;

/// The largest log or dump, and the largest script or manifest.
const MOST_BYTES: u64 = 500_000_000;
const MOST_WRITTEN: usize = 2_000_000;
const KINDS: &str = "give a launch script, a compose file, a Kubernetes or Dynamo manifest, a start-up log or a dump of \
                     /metrics, of vLLM, SGLang or TensorRT-LLM";

/// One engine, as it was launched or as it reported itself.
#[derive(Clone, Debug, Default)]
pub struct Worker {
    pub source: String,
    pub kind: &'static str,
    /// Each flag by its name in `flags.toml`, or as it was spelt if it is not known.
    flags: IndexMap<String, Value>,
    /// Whether a running engine gave these values. Its limits are then those of one rank.
    pub is_reported: bool,
    pub version: Option<String>,
    pub place: Place,
    /// The engine's own environment variables, and the shell's variables that stand among its flags without a value.
    variables: Vec<String>,
    unset: Vec<String>,
}

/// What a manifest says around a container.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub replicas: Option<u32>,
    /// Whether that number counts nodes, of which one replica may take several.
    pub counts_nodes: bool,
    pub gpu: Option<&'static str>,
    /// The names of the ConfigMaps that the container's pod mounts.
    config_maps: Vec<String>,
    /// Whether the container's names, or a proxy, say that it belongs to a prefill pool.
    pub is_prefill: bool,
}

/// All that some files say.
#[derive(Debug, Default)]
pub struct Findings {
    pub workers: Vec<Worker>,
    pub router: Option<&'static str>,
    pub dumps: Vec<Dump>,
    /// The lines of TOML that `ttft export` has left in a script.
    pub keys: String,
    proxy: Proxy,
    files: Files,
    /// What the inputs that only set variables give to all the others.
    variables: shell::Variables,
}

/// Reads the files. `-` is standard input.
pub fn read(paths: &[PathBuf]) -> Result<Findings, Error> {
    let read = |path: &PathBuf| {
        let bytes = text::read(if path == Path::new("-") { Path::new("/dev/stdin") } else { path }, MOST_BYTES)?;
        Ok((path.display().to_string(), text::decode(&bytes).into_owned()))
    };
    parse(&IndexSet::<&PathBuf>::from_iter(paths).into_iter().map(read).collect::<Result<Vec<_>, Error>>()?)
}

/// Reads texts, each with the path of its file.
pub fn parse(texts: &[(String, String)]) -> Result<Findings, Error> {
    let (mut found, mut silent) = (Findings::default(), Vec::new());
    let colours = Regex::new(r"\x1b\[[0-9;]*m").expect("the pattern is valid");
    let clean = |text: &str| {
        let plain = if text.contains('\x1b') { colours.replace_all(text, "") } else { text.into() };
        plain.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ")
    };
    let (settings, others): (Vec<_>, Vec<_>) = texts
        .iter()
        .map(|(name, text)| (name, clean(text)))
        .partition(|(_, text)| text.len() <= MOST_WRITTEN && shell::only_assigns(text));
    for (name, text) in settings {
        shell::commands(&text, &mut found.variables, &mut found.files)
            .map_err(|complaint| Error::complaint(name, &complaint))?;
    }
    for (name, text) in others {
        if !found.add(name, &text).map_err(|complaint| Error::complaint(name, &complaint))? {
            found.files.given.insert(name.clone(), text);
            silent.push(name);
        }
    }
    for (path, script) in std::mem::take(&mut found.proxy.configs) {
        found.proxy.add_config(&found.files.read(&path, &script, &[]).ok().flatten().unwrap_or_default());
        silent.retain(|name| base_name(name) != base_name(&path));
    }
    for worker in &mut found.workers {
        let used =
            worker.add_options(&found.files).map_err(|complaint| Error::complaint(&worker.source, &complaint))?;
        silent.retain(|name| Some(base_name(name)) != used.as_deref());
        worker.place.is_prefill |= found.proxy.sends_prefills_to(worker);
    }
    match silent.first() {
        Some(name) => Err(Error::input(format!("{name} starts no engine, and no launch line names it"), KINDS)),
        None => Ok(found),
    }
}

impl Findings {
    /// Adds what a text says. Returns whether it said anything.
    fn add(&mut self, name: &str, text: &str) -> Result<bool, String> {
        if let Some(dump) = Dump::parse(name, text) {
            self.workers.push(dump.worker());
            self.dumps.push(dump);
            return Ok(true);
        }
        if let Some(worker) = logs::read(name, text) {
            self.workers.push(worker);
            return Ok(true);
        }
        if text.len() > MOST_WRITTEN {
            return Err(format!(
                "the file is not a known log or dump, and is too long for a script or manifest\n{KINDS}"
            ));
        }
        let before = (self.workers.len(), self.router, self.files.given.len());
        if manifests::is_manifest(text) {
            manifests::read(name, text, self)?;
            return Ok(before != (self.workers.len(), self.router, self.files.given.len()));
        }
        self.keys.extend(text.lines().filter_map(|line| line.strip_prefix("#: ")).flat_map(|line| [line, "\n"]));
        let (proxy, files) = (self.proxy.clone(), self.files.clone());
        // A script that would start no engine by itself is meant to be given some variable, so all its branches count.
        for leaves_tests_open in [false, true] {
            let mut variables = self.variables.clone();
            (variables.leaves_tests_open, self.files) = (leaves_tests_open, files.clone());
            let commands = shell::commands(text, &mut variables, &mut self.files)?;
            self.add_commands(name, &commands, &Place::default())?;
            if self.workers.len() > before.0 {
                break;
            }
        }
        Ok((before.0, before.1, &proxy) != (self.workers.len(), self.router, &self.proxy))
    }
}

impl Worker {
    fn new(source: &str, kind: &'static str) -> Self {
        Self { source: source.to_owned(), kind, ..Self::default() }
    }

    pub fn dialect(&self) -> &'static Dialect {
        &FLAGS.engines[self.kind]
    }
}

fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}
