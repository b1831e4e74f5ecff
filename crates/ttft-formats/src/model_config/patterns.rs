//! The ways in which a quantizer names a checkpoint's modules: by a part of the dotted name, with wildcards, or by a
//! regular expression.

use regex_lite::Regex;
use rustc_hash::FxHashMap;
use wildmatch::WildMatch;

use ttft_text::units::{Complaint, complaint};

/// A name that has one of these before its `layers` is of another network than the language model.
const OTHER_NETWORKS: [&str; 6] = ["mtp", "vis", "audio", "encoder", "projector", "draft"];

/// Patterns, each with what it says of the modules that it matches.
pub struct Patterns<T> {
    parts: FxHashMap<String, T>,
    wildcards: Vec<(WildMatch, T)>,
    expressions: Vec<(Regex, T)>,
}

impl<T: Copy> Patterns<T> {
    pub fn new() -> Self {
        Self { parts: FxHashMap::default(), wildcards: Vec::new(), expressions: Vec::new() }
    }

    pub fn add(&mut self, pattern: &str, meaning: T) -> Result<(), Complaint> {
        let expression = pattern.strip_prefix("re:");
        // Checkpoints differ in what comes before `layers`, so that is left out.
        let (before, pattern) =
            expression.map_or(pattern.find("layers."), |_| None).map_or(("", pattern), |at| pattern.split_at(at));
        if OTHER_NETWORKS.iter().any(|other| before.contains(other)) {
            return Ok(());
        }
        if let Some(expression) = expression {
            let unreadable = |_| {
                complaint(
                    format!("its quantization has the pattern `{expression}`, which cannot be read"),
                    "give the nearest format as model.weights",
                )
            };
            self.expressions.push((Regex::new(&format!("^(?:{expression})")).map_err(unreadable)?, meaning));
        } else if pattern.contains('*') {
            self.wildcards.push((WildMatch::new(&format!("*{pattern}*")), meaning));
        } else {
            self.parts.insert(pattern.to_owned(), meaning);
        }
        Ok(())
    }

    /// What the patterns say of a module that may have any of these names. The names begin with `layers`.
    pub fn find(&self, names: &[String]) -> Option<T> {
        names
            .iter()
            .find_map(|name| self.by_part(name).or_else(|| self.by_wildcard(name)).or_else(|| self.by_expression(name)))
    }

    fn by_part(&self, name: &str) -> Option<T> {
        let dots = || name.match_indices('.').map(|(at, _)| at);
        let from = |start: usize| dots().chain([name.len()]).filter(move |&end| end > start).map(move |end| start..end);
        [0].into_iter()
            .chain(dots().map(|dot| dot + 1))
            .flat_map(from)
            .find_map(|part| self.parts.get(&name[part]).copied())
    }

    fn by_wildcard(&self, name: &str) -> Option<T> {
        self.wildcards.iter().find(|(pattern, _)| pattern.matches(name)).map(|found| found.1)
    }

    fn by_expression(&self, name: &str) -> Option<T> {
        const BEFORE: [&str; 5] = ["", "model.", "model.language_model.", "language_model.model.", "backbone."];
        let matches = |pattern: &Regex| {
            let starts = if pattern.as_str().starts_with("^(?:.*") { &BEFORE[1..2] } else { &BEFORE[..] };
            starts.iter().any(|before| pattern.is_match(&format!("{before}{name}")))
        };
        self.expressions.iter().find(|(pattern, _)| matches(pattern)).map(|found| found.1)
    }
}
