//! Traces that are drawn from the stated loads of a benchmark that climbs through several rates.

use std::collections::BTreeMap;
use std::path::Path;

use rand::RngExt;
use rand::seq::SliceRandom;
use serde::Deserialize;
use serde_json::json;
use ttft_sim::rng::{Purpose, Seed};

use ttft_text::error::Error;

const LADDERS: &str = "validation/ladders.toml";

#[derive(Deserialize)]
struct Ladder {
    groups: u64,
    prompts_a_group: u64,
    shared_blocks: u64,
    prompt_tokens: u32,
    output_tokens: u32,
    stages: Vec<[u64; 3]>,
}

/// Writes each ladder's trace into `folder`, under the ladder's name.
pub fn write_traces(root: &Path, folder: &Path) -> Result<(), Error> {
    let ladders: BTreeMap<String, Ladder> = super::read_toml(&root.join(LADDERS))?;
    ladders.iter().try_for_each(|(name, ladder)| super::write(&folder.join(name), ladder.trace()))
}

impl Ladder {
    fn trace(&self) -> String {
        let mut random = Seed::new(1, 0).stream(Purpose::Prompt, 0);
        let mut prompts = Vec::from_iter(0..self.groups * self.prompts_a_group);
        prompts.shuffle(&mut random);
        let mut times_ms = Vec::new();
        for &[start, seconds, rate] in &self.stages {
            times_ms.extend((0..seconds * rate).map(|_| 1000 * start + random.random_range(0..1000 * seconds)));
        }
        times_ms.sort_unstable();
        let line = |(time, &prompt): (u64, &u64)| {
            let shared = (0..self.shared_blocks).map(|block| prompt % self.groups * self.shared_blocks + block);
            let blocks = Vec::from_iter(shared.chain([self.groups * self.shared_blocks + prompt]));
            let (input, output) = (self.prompt_tokens, self.output_tokens);
            json!({ "timestamp": time, "input_length": input, "output_length": output, "hash_ids": blocks }).to_string()
                + "\n"
        };
        times_ms.into_iter().zip(prompts.iter().cycle()).map(line).collect()
    }
}
