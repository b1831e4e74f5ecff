//! The engines' command lines, as `flags.toml` has them.

use indexmap::IndexMap;
use serde::Deserialize;
use toml::{Table, Value};
use wildmatch::WildMatch;

use super::{FLAGS, Version};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flags {
    pub common: Common,
    pub engines: IndexMap<String, Dialect>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Common {
    harmless: String,
    /// The routers, by the name of their program.
    pub routers: IndexMap<String, Router>,
}

/// The flag that chooses a router's policy, and the `fleet.router` that each policy stands for.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Router {
    pub flag: String,
    /// The environment variable that stands in for the flag.
    pub variable: Option<String>,
    pub default: String,
    pub words: IndexMap<String, String>,
}

/// How one engine is launched.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dialect {
    /// The words that start the engine, and a pattern of its container images.
    pub programs: Vec<String>,
    image: String,
    /// The beginnings of its environment variables.
    variables: Vec<String>,
    harmless: String,
    /// Before this release, an options file overrides the flags. Otherwise the flags override the file.
    pub options_win_before: Option<Version>,
    /// The text that marks each start in a log.
    pub start: String,
    pub logged: Vec<(String, String)>,
    pub flags: Vec<Flag>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flag {
    names: String,
    #[serde(default)]
    pub key: String,
    #[serde(default)]
    pub kind: FlagKind,
    pub words: Option<Table>,
    /// Whether export writes the flag to an options file.
    #[serde(default)]
    pub in_file: bool,
    #[serde(default)]
    read_only: bool,
    from: Option<Version>,
    before: Option<Version>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlagKind {
    #[default]
    Number,
    Text,
    Switch,
    /// A switch that sets its key to false.
    OffSwitch,
}

impl Flags {
    /// Whether some engine or router reads this environment variable.
    pub fn reads_variable(&self, name: &str) -> bool {
        self.engines.values().any(|dialect| dialect.reads_variable(name))
            || self.common.routers.values().any(|router| router.variable.as_deref() == Some(name))
    }
}

impl Dialect {
    pub fn reads_variable(&self, name: &str) -> bool {
        self.variables.iter().any(|start| name.starts_with(start))
    }

    pub fn is_image(&self, word: &str) -> bool {
        WildMatch::new(&self.image).matches(word)
    }

    /// The flag of this name. Like Python's argument parser, it takes any start of a name that only one flag has.
    pub fn flag(&self, name: &str) -> Option<&Flag> {
        const SHORTEST_ABBREVIATION: usize = 6;
        let exact = self.flags.iter().find(|flag| flag.names().any(|own| own == name));
        let abbreviates = |own: &str| own.strip_prefix(name).is_some_and(|rest| !rest.contains('.'));
        let mut begun = self.flags.iter().filter(|flag| flag.names().any(abbreviates));
        let may_abbreviate = name.len() >= SHORTEST_ABBREVIATION && !self.is_harmless(name);
        exact.or_else(|| begun.next().filter(|_| may_abbreviate && begun.next().is_none()))
    }

    pub fn is_harmless(&self, name: &str) -> bool {
        let mut patterns = [&self.harmless, &FLAGS.common.harmless].into_iter().flat_map(|all| all.split_whitespace());
        patterns.any(|pattern| WildMatch::new(pattern).matches(name))
    }
}

impl Flag {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.split(' ')
    }

    pub fn name(&self) -> &str {
        self.names().next().unwrap_or_default()
    }

    pub fn is_switch(&self) -> bool {
        let has_truths = |words: &Table| words.contains_key("true") || words.contains_key("false");
        matches!(self.kind, FlagKind::Switch | FlagKind::OffSwitch) || self.words.as_ref().is_some_and(has_truths)
    }

    /// The value that a word stands for, in any case of its letters.
    pub fn meaning(&self, word: &str) -> Option<&Value> {
        self.words.iter().flatten().find(|(known, _)| known.eq_ignore_ascii_case(word)).map(|(_, value)| value)
    }

    pub fn comes_after(&self, version: Version) -> bool {
        self.from.is_some_and(|from| version < from)
    }

    pub fn is_written_for(&self, version: Version) -> bool {
        !self.read_only && !self.comes_after(version) && self.before.is_none_or(|end| version < end)
    }
}

/// The scenario's key for a name that some engine has for it, such as `engine.tp` for `tensor_parallel_size`.
pub fn key_of_flag(name: &str) -> Option<&'static str> {
    let name = name.replace('-', "_");
    let flags = FLAGS.engines.values().flat_map(|dialect| &dialect.flags);
    let mut keys = flags.filter(|flag| flag.names().any(|own| own == name)).map(|flag| match flag.key.as_str() {
        "expert_parallel" => "engine.ep",
        "attention_dp" | "attention_ranks" => "engine.dp",
        "draft_method" | "draft_steps" | "verified_tokens" => "engine.speculation",
        key => key,
    });
    keys.find(|key| key.contains('.'))
}
