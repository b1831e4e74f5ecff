//! Presets by the names that people type.

use std::collections::BTreeMap;

use ttft_sim::cost::{Gpu, Model};

use super::Engine;

/// Words that name a maker, a tuning or the usual form, and no other shape or speed. `pcie`, `nvl` and `fp8` do.
const NO_MATTER: [&str; 18] = [
    "meta",
    "instruct",
    "it",
    "chat",
    "hf",
    "base",
    "nvidia",
    "amd",
    "geforce",
    "instinct",
    "hgx",
    "sxm",
    "sxm4",
    "sxm5",
    "hbm3",
    "hbm3e",
    "oam",
    "blackwell",
];

pub trait Named {
    /// What else to do about an unknown name.
    const OTHERWISE: &str = "";

    /// The maker's name for the preset.
    fn full_name(&self) -> &str;

    /// Whether this word of a name only repeats what the preset is.
    fn is_described_by(&self, _word: &str) -> bool {
        false
    }
}

impl Named for Model {
    const OTHERWISE: &str = "any other model is read from its config.json, by model.config";

    fn full_name(&self) -> &str {
        &self.source
    }
}

impl Named for Gpu {
    const OTHERWISE: &str = "any other GPU needs hardware.like, or its memory, memory_bandwidth and bf16_tflops";

    fn full_name(&self) -> &str {
        ""
    }

    /// A word may give the GPU's nominal memory, such as `80gb`.
    fn is_described_by(&self, word: &str) -> bool {
        let size = word.strip_suffix("gb").and_then(|size| size.parse::<f64>().ok());
        size.is_some_and(|size| (0.9..=1.0).contains(&(self.memory / f64::from(1 << 30) / size)))
    }
}

impl Named for Engine {
    fn full_name(&self) -> &str {
        &self.name
    }
}

/// The words of a name that matter, in small letters and without its publisher.
pub fn essence(name: &str) -> Vec<String> {
    let name = name.trim_end_matches('/').rsplit('/').next().unwrap_or(name).to_lowercase();
    name.split([' ', '-', '_']).filter(|word| !word.is_empty() && !NO_MATTER.contains(word)).map(String::from).collect()
}

/// Only a gap between two digits counts: Llama-2-7B is not Llama-27B.
fn joined(words: impl IntoIterator<Item = String>) -> String {
    let is_digit = |c: char| c.is_ascii_digit();
    words.into_iter().fold(String::new(), |all, word| {
        let gap = if all.ends_with(is_digit) && word.starts_with(is_digit) { "-" } else { "" };
        all + gap + &word
    })
}

pub fn find<'a, T: Named>(name: &str, presets: &'a BTreeMap<String, T>) -> Option<(&'a str, &'a T)> {
    let is_it = |(own, preset): &(&String, &T)| {
        let plain = |name: &str| joined(essence(name).into_iter().filter(|word| !preset.is_described_by(word)));
        let typed = plain(name);
        !typed.is_empty() && [own, preset.full_name()].into_iter().any(|known| plain(known) == typed)
    };
    presets.get_key_value(name).or_else(|| presets.iter().find(is_it)).map(|(own, preset)| (own.as_str(), preset))
}
