//! A prompt as the simulator needs it: its length, and which other prompts it begins like.

use std::hash::{DefaultHasher, Hasher};

const CHARACTERS_PER_TOKEN: u32 = 4;

/// A token id is one token, and so are four characters of text.
pub struct Prompt {
    characters: u32,
    block_characters: u32,
    hasher: DefaultHasher,
    /// For each full block, a hash of the prompt up to that block's end.
    pub blocks: Vec<u64>,
}

impl Prompt {
    pub fn new(block_size: u32) -> Self {
        let block_characters = block_size.saturating_mul(CHARACTERS_PER_TOKEN);
        Self { characters: 0, block_characters, hasher: DefaultHasher::new(), blocks: Vec::new() }
    }

    /// The prompt's length. An engine computes at least one token, even for an empty text.
    pub fn tokens(&self) -> u32 {
        self.characters.div_ceil(CHARACTERS_PER_TOKEN).max(1)
    }

    pub fn add_text(&mut self, text: &str) {
        text.chars().for_each(|character| self.add(character.into(), 1));
    }

    pub fn add_ids(&mut self, ids: &[u32]) {
        ids.iter().for_each(|&id| self.add(id, CHARACTERS_PER_TOKEN));
    }

    /// Adds something that takes no tokens, but sets the rest of the prompt apart from prompts without it.
    pub fn add_mark(&mut self, mark: &str) {
        self.hasher.write(mark.as_bytes());
    }

    fn add(&mut self, symbol: u32, characters: u32) {
        self.hasher.write_u32(symbol);
        self.characters += characters;
        if self.characters.is_multiple_of(self.block_characters) {
            self.blocks.push(self.hasher.finish());
        }
    }
}
