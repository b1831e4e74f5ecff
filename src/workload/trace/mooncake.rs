//! Mooncake's JSON Lines: times in milliseconds, and a hash for every 512 tokens of each prompt.

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{Fault, Row};
use crate::kv::{Piece, Text};
use crate::time::Nanos;
use crate::workload::{MAX_TOKENS, Request};

const BLOCK_TOKENS: u32 = 512;
const SHAPE: &str = "a line of a Mooncake trace is like \
                     {\"timestamp\": 0, \"input_length\": 600, \"output_length\": 50, \"hash_ids\": [0, 1]}";

#[derive(Deserialize)]
struct Line {
    timestamp: f64,
    input_length: u32,
    output_length: u32,
    #[serde(default)]
    hash_ids: Vec<i128>,
}

pub(super) fn read(text: &str) -> Result<Vec<Row>, Fault> {
    // A hash stands for shared text only after the same hashes, so a text is named by both.
    let mut texts: FxHashMap<(u64, i128), u64> = FxHashMap::default();
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let rows = lines.map(|(line, number)| {
        let fault = |message: String| Fault::new(number, message, SHAPE);
        let line: Line =
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(line)).map_err(|error| {
                let cause = error.inner().to_string();
                let key = error.path().iter().next().map_or(String::new(), |key| format!("{key}: "));
                fault(key + cause.split(" at line").next().unwrap_or_default())
            })?;
        if !(0.0..Nanos::HORIZON.ms()).contains(&line.timestamp) {
            return Err(fault("timestamp is not a time in milliseconds".to_owned()));
        }
        if line.input_length.max(line.output_length) > MAX_TOKENS {
            return Err(fault("input_length or output_length is more than 100 million tokens".to_owned()));
        }
        // Other traces use these names with smaller blocks and other units of time.
        if line.hash_ids.len() > line.input_length.div_ceil(BLOCK_TOKENS) as usize + 1 && line.input_length > 0 {
            return Err(fault(format!(
                "hash_ids has more than one hash for every {BLOCK_TOKENS} tokens, so this is not Mooncake's format"
            )));
        }
        let mut text = 0;
        let prefix = line.hash_ids.iter().zip(1..).map(|(&hash, blocks): (_, u32)| {
            let fresh = texts.len() as u64 + 1;
            text = *texts.entry((text, hash)).or_insert(fresh);
            Piece { text: Text(text), end: blocks.saturating_mul(BLOCK_TOKENS).min(line.input_length) }
        });
        let request = Request {
            prompt: line.input_length,
            answer: line.output_length,
            prefix: prefix.collect(),
            ..Request::default()
        };
        Ok(Row { arrival: Nanos::from_f64(line.timestamp * 1e6), request })
    });
    rows.collect()
}
