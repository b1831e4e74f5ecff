//! What a `quantization_config` or a `hf_quant_config.json` says of each module, and of the KV cache.

use serde_json::Value;
use ttft_sim::cost::{Format, KvFormat, Precision};

use super::patterns::Patterns;
use ttft_text::units::{Complaint, complaint};

/// The keys under which quantizers list the modules that they have left alone.
const LEFT_ALONE: [&str; 6] =
    ["ignore", "exclude", "exclude_modules", "ignored_layers", "modules_to_not_convert", "llm_int8_skip_modules"];

pub struct Quantization {
    left_alone: Patterns<()>,
    named: Patterns<Precision>,
    /// The precision of the modules that are left alone, and that of the modules that no pattern names.
    original: Precision,
    usual: Precision,
    pub leaves_drafts: bool,
}

impl Quantization {
    /// `unquantized` is the format of a checkpoint that is not quantized.
    pub fn read(given: &Value, unquantized: Format) -> Result<Self, Complaint> {
        let (mut left_alone, mut named) = (Patterns::new(), Patterns::new());
        let listed = || LEFT_ALONE.iter().flat_map(|key| texts(&given[key]));
        listed().try_for_each(|pattern| left_alone.add(pattern, ()))?;
        // GPTQModel begins the expressions for such modules with "-:". Any other expression has settings of its own.
        for (name, own) in entries(&given["dynamic"]) {
            let expression = format!("re:{}", name.trim_start_matches("+:").trim_start_matches("-:"));
            if name.starts_with("-:") {
                left_alone.add(&expression, ())?;
            } else if !own["bits"].is_null() {
                named.add(&expression, scheme(own)?)?;
            }
        }
        // AutoRound lists the modules whose bits differ from the usual ones.
        for (name, own) in entries(&given["extra_config"]) {
            match own["bits"].as_u64() {
                Some(16..) => left_alone.add(name, ())?,
                Some(bits) => named.add(name, integers(Some(bits), own["group_size"].as_f64())?)?,
                None => {}
            }
        }

        // NVIDIA quantizes DeepSeek's FP8 checkpoints further, and what it leaves alone stays in FP8.
        let was_fp8 = given["quant_method"] == "fp8" && !given["quant_algo"].is_null();
        let original = if was_fp8 { by_name("fp8", given)? } else { unquantized.into() };
        let mut usual = None;
        for (name, own) in entries(&given["quantized_layers"]).chain(entries(&given["layer_quant_config"])) {
            named.add(name, scheme(own)?)?;
        }
        for (_, group) in entries(&given["config_groups"]).filter(|_| given["quantized_layers"].is_null()) {
            let precision = scheme(group)?;
            let (classes, modules): (Vec<_>, _) =
                texts(&group["targets"]).partition(|target| target.starts_with(char::is_uppercase));
            usual = usual.or((modules.is_empty() || classes.contains(&"Linear")).then_some(precision));
            modules.into_iter().try_for_each(|module| named.add(module, precision))?;
        }
        let is_only_for_kv = entries(given)
            .all(|(key, value)| value.is_null() || key.starts_with("kv_") || LEFT_ALONE.contains(&key.as_str()));
        let usual = match usual {
            Some(usual) => usual,
            None if is_only_for_kv || !given["quantized_layers"].is_null() || !given["config_groups"].is_null() => {
                original
            }
            None => scheme(given.get("global_quant_config").unwrap_or(given))?,
        };
        let leaves_drafts = !was_fp8 && listed().any(|pattern| pattern.trim_start_matches("re:").starts_with("mtp"));
        Ok(Self { left_alone, named, original, usual, leaves_drafts })
    }

    /// The precision of a module in a layer, which may have any of these names.
    pub fn of(&self, names: &[String]) -> Precision {
        if self.left_alone.find(names).is_some() { self.original } else { self.named.find(names).unwrap_or(self.usual) }
    }

    /// The output head is quantized only if it is named.
    pub fn of_head(&self) -> Precision {
        self.named.find(&["lm_head".to_owned()]).unwrap_or(Format::Bf16.into())
    }
}

/// The format that a quantization declares for the KV cache. A 4-bit cache is not modelled, and is taken as FP8.
pub fn declared_kv(given: &Value) -> Option<KvFormat> {
    let scheme = &given["kv_cache_scheme"];
    let is_named = ["kv_cache_quant_algo", "kv_cache_scheme"]
        .iter()
        .any(|key| given[key].as_str().is_some_and(|name| name.contains("FP")));
    let is_described = scheme["type"] == "float" || entries(&given["kv_cache_quant_config"]).next().is_some();
    (is_named || is_described).then_some(KvFormat::Fp8)
}

/// The precision that one table describes, in the words of any quantizer.
fn scheme(given: &Value) -> Result<Precision, Complaint> {
    let weights = &given["weights"];
    let Some(bits) = weights["num_bits"].as_u64() else {
        let names = [&given["weight"]["dtype"], &given["quant_algo"], &given["quant_method"]];
        return by_name(&names.into_iter().find_map(Value::as_str).unwrap_or_default().to_lowercase(), given);
    };
    let group = weights["group_size"].as_f64();
    let precision = match (bits, weights["type"] == "float") {
        (4, true) if group == Some(32.0) => Format::Mxfp4.into(),
        (4, true) => Format::Nvfp4.into(),
        (8, true) => Precision { by_block: weights["strategy"] == "block", ..Format::Fp8.into() },
        _ => integers(Some(bits), group)?,
    };
    // Engines choose the activations' format for MXFP4 themselves.
    let weight_only =
        given["input_activations"].is_null() && ![Format::Mxfp4, Format::Int4].contains(&precision.format);
    Ok(Precision { weight_only, ..precision })
}

fn by_name(name: &str, given: &Value) -> Result<Precision, Complaint> {
    let group = given["group_size"].as_f64();
    Ok(match name {
        "mxfp4" | "fp4" | "w4a8_mxfp4_fp8" | "w4a8_mxfp4_mxfp8" => Format::Mxfp4.into(),
        "nvfp4" | "nvfp4_awq" | "w4a8_nvfp4_fp8" => Format::Nvfp4.into(),
        "w4a16_nvfp4" => Precision { weight_only: true, ..Format::Nvfp4.into() },
        "mxfp8" => Precision { mean_bytes: Some(1.0 + 1.0 / 32.0), by_block: true, ..Format::Fp8.into() },
        _ if name.contains("fp8") => {
            Precision { by_block: name == "fp8_pb_wo" || given["weight_block_size"].is_array(), ..Format::Fp8.into() }
        }
        _ if name.starts_with("w4a") || name == "int4" || given["load_in_4bit"] == true => integers(Some(4), group)?,
        _ if name.starts_with("w8a8") || name == "int8" || given["load_in_8bit"] == true => Format::Int8.into(),
        _ if !given["bits"].is_null() || !given["w_bit"].is_null() => {
            let precision = integers(given["bits"].as_u64().or(given["w_bit"].as_u64()), group)?;
            Precision { weight_only: precision.format == Format::Int8, ..precision }
        }
        _ => return Err(unknown(name)),
    })
}

/// Whole numbers of so many bits. Each `group` of weights has a 16-bit scale and a zero.
fn integers(bits: Option<u64>, group: Option<f64>) -> Result<Precision, Complaint> {
    let (format, bytes) = match bits {
        Some(4) => (Format::Int4, 0.5),
        Some(8) => (Format::Int8, 1.0),
        _ => return Err(unknown(&format!("{} bits", bits.unwrap_or(0)))),
    };
    let mean_bytes = group.filter(|&group| group >= 1.0).map(|group| bytes + (2.0 + bytes) / group);
    Ok(Precision { mean_bytes, ..format.into() })
}

fn unknown(name: &str) -> Complaint {
    complaint(format!("its quantization ({name}) is not known"), "give the nearest format as model.weights")
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}
