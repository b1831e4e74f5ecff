//! Models by the names of their checkpoints: the presets of `models.toml`, and other checkpoints of the same shapes.

use std::collections::BTreeMap;

use toml::{Table, Value};
use ttft_sim::cost::{Format, KvFormat, Model, Weights};

use super::{CHECKPOINTS, MODELS, essence, find};

/// The words with which a checkpoint's name gives its format. Where a name has several, the first here holds.
const FORMATS: [(&str, Format); 7] = [
    ("mxfp4", Format::Mxfp4),
    ("nvfp4 fp4", Format::Nvfp4),
    ("fp8 mxfp8", Format::Fp8),
    ("int8 w8a8 quantized.w8a8 w8a16 quantized.w8a16", Format::Int8),
    ("int4 awq gptq 4bit w4a16 quantized.w4a16", Format::Int4),
    ("bf16", Format::Bf16),
    ("fp16", Format::Fp16),
];
/// The words that only say more of such a format.
const DETAILS: [&str; 6] = ["dynamic", "static", "block", "quantized", "v2", "preview"];

/// A model that a name stands for.
pub struct Checkpoint {
    pub model: Model,
    /// Whether its formats are only inferred from the name.
    pub is_inferred: bool,
}

pub fn checkpoint(name: &str) -> Option<Checkpoint> {
    let known = |name: &str| find(name, &MODELS).or_else(|| find(name, &CHECKPOINTS)).map(|found| found.1.clone());
    let is_published_by =
        |publisher: &str, name: &str| name.to_lowercase().starts_with(&format!("{}/", publisher.to_lowercase()));
    // Two publishers' checkpoints of one name may differ, so the formats are known only for the listed one.
    let is_same = |model: &Model| {
        !name.contains('/') || model.source.split('/').next().is_some_and(|publisher| is_published_by(publisher, name))
    };
    let words = essence(name);
    let is_among = |names: &str, word: &String| names.split(' ').any(|name| name == word);
    let format = FORMATS.iter().find(|(names, _)| words.iter().any(|word| is_among(names, word))).map(|found| found.1);
    if let Some(model) = known(name).filter(|model| format.is_none() || is_same(model)) {
        return Some(Checkpoint { model, is_inferred: false });
    }
    let is_format = |word: &String| FORMATS.iter().any(|(names, _)| is_among(names, word));
    let (base, rest) = words.split_at(words.iter().position(is_format)?);
    rest.iter().all(|word| is_format(word) || DETAILS.contains(&word.as_str())).then_some(())?;
    let mut model = Model { source: name.to_owned(), ..known(&base.join("-"))? };
    model.convert(format?);
    // GPTQ keeps the activations in 16 bits.
    if model.format() == Format::Int8 && words.iter().any(|word| is_among("gptq w8a16 quantized.w8a16", word)) {
        let Weights { attention, mlp, experts, .. } = &mut model.weights;
        [attention, mlp, experts].into_iter().for_each(|precision| precision.weight_only = true);
    }
    // NVIDIA's Model Optimizer quantizes the KV cache along with the weights.
    if is_published_by("nvidia", name) && model.format().bytes() < 2.0 {
        model.kv = KvFormat::Fp8;
    }
    Some(Checkpoint { model, is_inferred: true })
}

/// Reads presets. A table with `like` has the keys of that preset, but for those that it gives.
pub(super) fn read(tables: BTreeMap<String, Table>, presets: &BTreeMap<String, Table>) -> BTreeMap<String, Model> {
    let model = |mut own: Table| {
        let mut table = own.remove("like").and_then(|like| presets.get(like.as_str()?).cloned()).unwrap_or_default();
        table.extend(own);
        table["weights"] = weights(&table);
        table.try_into().expect("a compiled-in preset is valid")
    };
    tables.into_iter().map(|(name, table)| (name, model(table))).collect()
}

/// A format's name stands for the usual checkpoint of that format. A table gives the matrices that are quantized.
fn weights(model: &Table) -> Value {
    let usual =
        |format, has_experts| Table::try_from(Weights::usual(format, has_experts)).expect("weights are a table");
    let Value::Table(own) = &model["weights"] else {
        let format = model["weights"].clone().try_into().expect("a compiled-in format is known");
        return usual(format, model.contains_key("experts")).into();
    };
    let mut table = usual(Format::Bf16, false);
    table.extend(own.clone());
    table.into()
}
