//! `ttft export`: a script that starts a scenario's engines, and that `ttft import` reads as the same scenario.

use toml::Value;
use ttft_sim::cluster::{Pool, Routing};
use ttft_sim::cost::Deployment;
use ttft_sim::engine::Role;

use super::json_schema::keys_of;
use super::{Resolved, Scenario, Subject, keys, plain};
use ttft_formats::deployment::launch::{Launch, launch, obstacle};
use ttft_formats::deployment::settings::Keys;
use ttft_formats::deployment::{self, Worker};
use ttft_presets::{self as presets, ENGINES};
use ttft_text::error::Error;

impl Scenario {
    /// The script for a scenario whose points all have one deployment.
    pub fn export(&self) -> Result<String, Error> {
        let singles = self.singles()?;
        let engines = |scenario: &Self| {
            ["model", "hardware", "engine", "fleet", "prefill"].map(|table| scenario.given(table).cloned())
        };
        if singles.iter().any(|single| engines(&single.scenario) != engines(&singles[0].scenario)) {
            let remedy = "choose one with --case NAME or --set KEY=VALUE";
            return Err(Error::input(format!("{} has several deployments", self.name), remedy));
        }
        singles[0].scenario.script()
    }

    fn script(&self) -> Result<String, Error> {
        let point = self.point()?;
        let subjects = [&point.subjects[0]].into_iter().chain(point.subjects[0].prefill.as_deref());
        let (mut notes, mut launches) = (Vec::new(), Vec::new());
        for (pool, subject) in point.setup.primary().pools().zip(subjects) {
            let Some(deployment) = pool.cost.deployment() else {
                return Err(self.refuse(
                    "timing",
                    "stated step times describe no engine to launch",
                    "use [model] and [hardware]",
                ));
            };
            if let Some(obstacle) = obstacle(&subject.engine, deployment.layout) {
                return Err(self.refuse("engine.kind", obstacle, "choose another layout, or another engine"));
            }
            let launch = launch(&subject.engine, subject.version, pool, self.keys_of_pool(pool.scheduler.role));
            notes.extend(pool_notes(pool, subject, &launch));
            launches.push(launch);
        }
        notes.extend(fleet_notes(&point));
        let deployment = point.setup.primary().pool.cost.deployment().expect("each pool has GPUs");
        let comments: String = notes
            .iter()
            .map(|note| {
                textwrap::fill(note, textwrap::Options::new(100).initial_indent("# ").subsequent_indent("#   ")) + "\n"
            })
            .collect();
        let script = format!("#!/bin/sh\n{comments}set -eu\n{}\n{}", self.model_line(deployment), body(&launches));
        Ok(format!(
            "{script}\n# `ttft import` reads the rest of the scenario from these lines. No flag states them.\n{}",
            self.unstated(&script)?
        ))
    }

    /// The keys that the scenario gives a pool, by the names that a single pool has for them.
    fn keys_of_pool(&self, role: Role) -> Keys {
        let tables = ["engine"].into_iter().chain((role == Role::Prefill).then_some("prefill"));
        let own = tables.filter_map(|table| self.given(table)?.as_table()).flatten();
        let own = own.filter(|(name, _)| keys_of("engine").contains(&name.as_str()));
        let kv = self.given("model.kv").map(|format| ("model.kv".to_owned(), format.clone()));
        own.map(|(name, value)| (format!("engine.{name}"), value.clone())).chain(kv).collect()
    }

    /// The line that sets `MODEL`. If no checkpoint is known in the scenario's format, the user must name one.
    fn model_line(&self, deployment: &Deployment) -> String {
        let model = &deployment.model;
        let preset = self.given("model.preset").and_then(Value::as_str).and_then(presets::checkpoint);
        let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c));
        match preset.filter(|_| is_plain(&model.source)) {
            Some(preset) if preset.model.format() == model.format() => format!("MODEL=${{MODEL:-{}}}\n", model.source),
            Some(_) => {
                let format = format!("{:?}", model.format()).to_lowercase();
                format!(": \"${{MODEL:?set it to a checkpoint of {} in {format}}}\"\n", model.source)
            }
            None => ": \"${MODEL:?set it to the name or the folder of the model}\"\n".to_owned(),
        }
    }

    /// The lines for each key that `ttft import` would not find in the script's commands.
    fn unstated(&self, script: &str) -> Result<String, Error> {
        let found = deployment::parse(&[("the script".to_owned(), script.to_owned())])?;
        let stated = found.workers.iter().map(Worker::settings).collect::<Result<Vec<_>, _>>();
        let stated = stated.map_err(|complaint| Error::complaint("the script", &complaint))?;
        let mut table = self.base.clone();
        keys::anchor_paths(&mut table, &self.folder);
        // The script starts the prefill pool first.
        for (settings, own) in stated.iter().rev().zip(["engine", "prefill"]) {
            for (key, value) in
                settings.keys.iter().filter_map(|(key, value)| Some((key.strip_prefix("engine.")?, value)))
            {
                if keys::get(&table, &format!("{own}.{key}")) == Some(value) {
                    keys::remove(&mut table, &format!("{own}.{key}"));
                } else if key == "all_to_all" && self.given("engine.all_to_all").is_none() {
                    // The engine must be told one kernel, although the scenario leaves the choice open.
                    keys::insert(&mut table, &format!("{own}.{key}"), "auto".into()).ok();
                }
            }
        }
        if stated.iter().all(|settings| settings.keys.get("model.kv") == keys::get(&table, "model.kv")) {
            keys::remove(&mut table, "model.kv");
        }
        table.remove("description");
        let line = |key: String, value: &Value| format!("#: {key} = {}\n", keys::on_one_line(value));
        let lines = |(name, value): (&String, &Value)| match value.as_table() {
            Some(inner) => {
                inner.iter().map(|(key, value)| line(format!("{name}.{}", keys::quoted(key)), value)).collect()
            }
            None => line(name.clone(), value),
        };
        Ok(table.iter().map(lines).collect())
    }
}

/// The commands. With two pools, the script's argument chooses the one to start.
fn body(launches: &[Launch]) -> String {
    let command = |launch: &Launch, name: &str, indent: &str| {
        let options = launch
            .options
            .as_ref()
            .map_or(String::new(), |options| format!("{indent}cat > \"$FOLDER/{name}.yaml\" <<'END'\n{options}END\n"));
        let lines = launch.lines.join(&format!(" \\\n{indent}  ")).replace("$OPTIONS", &format!("$FOLDER/{name}.yaml"));
        format!("{options}{indent}exec {lines} \\\n{indent}  \"$@\"\n")
    };
    let folder = if launches.iter().any(|launch| launch.options.is_some()) { "FOLDER=$(mktemp -d)\n" } else { "" };
    match launches {
        [decode, prefill] => format!(
            "{folder}case \"${{1:-}}\" in\nprefill)\n  shift\n{}  ;;\ndecode)\n  shift\n{}  ;;\n*)\n  echo \"Give prefill or decode as the first argument.\" >&2\n  exit 2\n  ;;\nesac\n",
            command(prefill, "prefill", "  "),
            command(decode, "decode", "  ")
        ),
        _ => folder.to_owned() + &command(&launches[0], "options", ""),
    }
}

fn pool_notes(pool: &Pool, subject: &Subject, launch: &Launch) -> Vec<String> {
    let role = match pool.scheduler.role {
        Role::Colocated => "This script starts",
        Role::Prefill => "With the argument prefill, this script starts",
        Role::Decode => "With the argument decode, this script starts",
    };
    let (engine, gpu) =
        (&ENGINES[&subject.engine].name, subject.deployed.as_ref().map_or("", |deployed| &deployed.gpu));
    let gpu = gpu.replace(char::is_control, " ");
    let mut notes = vec![format!(
        "{role} one replica of {engine} {} on {} × {gpu}. The scenario has {} of them.",
        subject.version,
        pool.gpus_each(),
        pool.most_replicas()
    )];
    notes.extend((launch.nodes > 1).then(|| format!("That replica spans {} nodes. {}", launch.nodes, launch.on_nodes)));
    let lacks = |key| format!("This release has no flag for {key}, so the engine runs with its own default.");
    notes.extend(launch.too_new.iter().map(lacks));
    let drafts = "The drafts come from the model's own multi-token prediction. A model without that needs a draft model's flags.";
    notes.extend(pool.scheduler.speculation.map(|_| drafts.to_owned()));
    notes
}

fn fleet_notes(point: &Resolved) -> Vec<String> {
    let provider = point.setup.primary();
    let router = match provider.entry().routing {
        Routing::LlmD => "llm-d's router".to_owned(),
        Routing::Sglang => "SGLang's router, with --policy cache_aware".to_owned(),
        Routing::Dynamo => "Dynamo's frontend, with --router-mode kv".to_owned(),
        other => format!("a {} router", plain(&Value::try_from(other).expect("a router has a name"))),
    };
    let proxy = "A proxy must send each request to a prefill replica, and then to a decode replica.";
    let notes = [
        (provider.entry().most_replicas() > 1).then(|| format!("The scenario has {router} before the replicas.")),
        provider.prefill.as_ref().map(|_| proxy.to_owned()),
        Some("Further arguments, such as --host and --port, go to the engine.".to_owned()),
    ];
    notes.into_iter().flatten().collect()
}
