//! From the words of a command to the engine that it starts, and that engine's flags.

use serde_json::Value;

use super::files::Files;
use super::shell::Command;
use super::{Findings, Place, Worker, base_name, manifests};
use ttft_presets::{self as presets, FLAGS, Flag, Version};
use ttft_text::units::{Complaint, complaint};

/// Commands that may mention an engine without starting it.
const BYSTANDERS: [&str; 8] = ["echo", "printf", "pkill", "pgrep", "grep", "pip", "which", "command"];
/// The endings of flags whose values are secrets.
const SECRETS: [&str; 9] =
    ["key", "token", "password", "_pass", "passwd", "pwd", "secret", "credential", "credentials"];

impl Findings {
    /// Adds the engines and the router that these commands start.
    pub(super) fn add_commands(&mut self, source: &str, commands: &[Command], place: &Place) -> Result<(), Complaint> {
        let mut follows_launch = false;
        for (at, command) in commands.iter().enumerate() {
            let (words, first) = (&command.words, command.words.first().map_or("", String::as_str));
            let line = if command.line > 0 { format!("line {}: ", command.line) } else { String::new() };
            if follows_launch && is_flag(first) {
                let fault = format!("{line}a command begins with a flag, which a shell would not pass to the engine");
                return Err(complaint(
                    fault,
                    "end the line before it with a backslash, and leave no comment between them",
                ));
            }
            self.add_router(command);
            let launch = launch(words).filter(|_| !BYSTANDERS.contains(&first));
            follows_launch = launch.is_some();
            if !follows_launch && !BYSTANDERS.contains(&first) {
                self.proxy.add(source, words);
            }
            // The same command in two branches of a script starts one engine.
            let is_repeated = commands[..at].iter().any(|earlier| earlier.words == *words);
            let Some((kind, arguments)) = launch.filter(|_| !is_repeated) else { continue };
            if arguments.iter().any(|word| word.starts_with(['–', '—', '“', '‘'])) {
                return Err(complaint(
                    format!("{line}it has a word processor's dashes or quotes"),
                    "type -- and straight quotes",
                ));
            }
            let mut worker = Worker { place: place.clone(), ..Worker::new(source, kind) };
            let dialect = worker.dialect();
            let mut images = words.iter().chain(&command.image).filter(|word| dialect.is_image(word));
            worker.version = images.find_map(|image| Some(image.split('@').next()?.rsplit_once(':')?.1.to_owned()));
            worker.variables =
                command.environment.keys().filter(|name| dialect.reads_variable(name)).cloned().collect();
            worker.add_words(arguments);
            self.workers.push(worker);
        }
        Ok(())
    }
}

/// The engine that a command starts, and the words that the engine gets.
fn launch(words: &[String]) -> Option<(&'static str, &[String])> {
    let after = |program: &String| {
        let parts: Vec<&str> = program.split(' ').collect();
        let is_it = |window: &[String]| window.iter().map(|word| base_name(word)).eq(parts.iter().copied());
        Some(&words[words.windows(parts.len()).rposition(is_it)? + parts.len()..])
    };
    let named = FLAGS
        .engines
        .iter()
        .find_map(|(kind, dialect)| Some((kind.as_str(), dialect.programs.iter().find_map(after)?)));
    // vLLM's image starts the engine by itself, so a model or a flag follows it.
    let by_image = || {
        let rest = &words[words.iter().position(|word| FLAGS.engines["vllm"].is_image(word))? + 1..];
        let is_argument = |word: &String| word.starts_with(['-', '$']) || word.contains('/') && !word.contains("bin/");
        rest.first().is_some_and(is_argument).then_some(("vllm", rest))
    };
    // `trtllm-serve disaggregated` is the proxy before two pools.
    named
        .or_else(by_image)
        .filter(|(_, rest)| rest.first().is_some_and(|word| !word.starts_with("disaggregated") && word != "--help"))
}

/// A flag's name as `flags.toml` spells it.
pub(super) fn spelt(flag: &str) -> String {
    flag.trim_start_matches('-').replace('-', "_")
}

pub(super) fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.trim_start_matches('-').starts_with(char::is_alphabetic)
}

impl Worker {
    fn add_words(&mut self, words: &[String]) {
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            if !is_flag(word) {
                let is_model = !self.has("model") && (self.flags.is_empty() || !word.starts_with('$'));
                if is_model {
                    self.set("model", word.as_str().into())
                } else {
                    self.note_unset(word)
                }
                continue;
            }
            let (name, attached) =
                word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
            let name = spelt(name);
            let flag = self.dialect().flag(name.strip_prefix("no_").unwrap_or(&name));
            let is_list = flag.is_none_or(|flag| flag.key == "engine.graph_batch_sizes" || flag.key == "served_name");
            // A secret may begin with a dash, and must not be taken for a flag.
            let is_secret = SECRETS.iter().any(|ending| name.ends_with(ending));
            // Nothing says how many values a flag takes that is not in `flags.toml`, so a known model's name ends them.
            let may_name_model = ["tokenizer", "model", "path"].iter().any(|word| name.contains(word));
            let lacks_model = flag.is_none() && !is_secret && !may_name_model && !self.has("model");
            let mut values: Vec<Value> = attached.into_iter().map(Value::from).collect();
            while let Some(value) = words.next_if(|word| match flag.is_some_and(Flag::is_switch) {
                true => values.is_empty() && word.to_lowercase().parse::<bool>().is_ok(),
                false if lacks_model && presets::checkpoint(word).is_some() => false,
                false if values.is_empty() => !is_flag(word) || is_secret && !word.starts_with("--"),
                false => is_list && attached.is_none() && !is_flag(word) && !word.starts_with('$'),
            }) {
                values.push(value.as_str().into());
            }
            self.set(&name, if values.len() > 1 { values.into() } else { values.pop().unwrap_or(true.into()) });
        }
    }

    fn note_unset(&mut self, word: &str) {
        let name = word.trim_start_matches(['$', '{']).split(|c: char| !c.is_alphanumeric() && c != '_').next();
        let name = if word.starts_with("$(") { Some("(...)") } else { name };
        self.unset.extend(name.filter(|name| word.starts_with('$') && !name.is_empty()).map(String::from));
    }

    fn has(&self, name: &str) -> bool {
        self.flags.contains_key(self.dialect().flag(name).map_or(name, Flag::name))
    }

    /// Gives a flag its value. An object, or a text that holds one, gives a flag for each of its keys.
    pub(super) fn set(&mut self, name: &str, value: Value) {
        let object = value
            .as_str()
            .filter(|text| text.trim_start().starts_with('{'))
            .and_then(|text| serde_json::from_str(text).ok());
        match object.unwrap_or(value) {
            Value::Object(fields) => {
                // Dynamo passes these options to TensorRT-LLM as they are.
                let name = if name == "override_engine_args" { "" } else { name };
                for (key, value) in fields {
                    self.set(&if name.is_empty() { spelt(&key) } else { format!("{name}.{}", spelt(&key)) }, value);
                }
            }
            Value::Null if self.dialect().flag(name).is_none_or(|flag| flag.meaning("null").is_none()) => {}
            value => {
                let dialect = self.dialect();
                let (flag, value) = match name.strip_prefix("no_").and_then(|name| dialect.flag(name)) {
                    Some(negated) => (Some(negated), (value == false || value == "false").into()),
                    None => (dialect.flag(name), value),
                };
                self.flags.insert(flag.map_or(name, Flag::name).to_owned(), value);
            }
        }
    }

    /// Adds the options file that the flags name, and returns the file's name.
    pub(super) fn add_options(&mut self, files: &Files) -> Result<Option<String>, Complaint> {
        let flag = self.dialect().flags.iter().find(|flag| flag.key == "options").map_or("", Flag::name);
        let Some(Value::String(path)) = self.flags.shift_remove(flag) else { return Ok(None) };
        let name = base_name(&path);
        let Some(text) = files.read(&path, &self.source, &self.place.config_maps)? else {
            return Err(complaint(
                format!("its engine reads options from {name}, which is not here"),
                "give that file too",
            ));
        };
        let own = std::mem::take(&mut self.flags);
        for options in manifests::documents(&text).map_err(|complaint| format!("{name}: {complaint}"))? {
            if !options.is_object() && !options.is_null() {
                return Err(complaint(
                    format!("{name} holds no options"),
                    "write one on each line, as in max_num_seqs: 64",
                ));
            }
            self.set("", options);
        }
        let version = self.version.as_deref().and_then(Version::parse);
        let file_wins = version.zip(self.dialect().options_win_before).is_some_and(|(own, end)| own < end);
        for (name, value) in own {
            if !(file_wins && self.flags.contains_key(&name)) {
                self.flags.insert(name, value);
            }
        }
        Ok(Some(name.to_owned()))
    }
}
