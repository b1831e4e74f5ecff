//! Number formats, and which of a model's weights have which.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Bf16,
    Fp16,
    Fp8,
    Int8,
    Int4,
    #[serde(rename = "q4_k_m")]
    Q4KM,
    Nvfp4,
    Mxfp4,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum KvFormat {
    #[default]
    Bf16,
    Fp16,
    Fp8,
}

/// How one kind of matrix is stored, over all layers.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Precision {
    /// The format that most of these weights have.
    pub format: Format,
    /// The mean bytes of a weight, if a checkpoint mixes formats or has scales of another size than usual.
    pub mean_bytes: Option<f64>,
    /// Whether the activations keep 16 bits, so that the weights are unpacked on any GPU.
    #[serde(default)]
    pub weight_only: bool,
    /// Whether FP8 has a scale for each block of a matrix, and not for each row or for the whole.
    #[serde(default)]
    pub by_block: bool,
}

/// The precision of each kind of matrix in a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Weights {
    pub attention: Precision,
    /// The dense MLPs, and the experts that every token goes through.
    pub mlp: Precision,
    pub experts: Precision,
    pub head: Precision,
    /// Whether the checkpoint leaves its draft layers in 16 bits.
    #[serde(default)]
    pub wide_drafts: bool,
}

impl Format {
    pub const ALL: [Self; 8] =
        [Self::Bf16, Self::Fp16, Self::Fp8, Self::Int8, Self::Int4, Self::Q4KM, Self::Nvfp4, Self::Mxfp4];

    pub fn name(self) -> &'static str {
        ["bf16", "fp16", "fp8", "int8", "int4", "q4_k_m", "nvfp4", "mxfp4"][self as usize]
    }

    /// The bytes of a weight, with its share of the scales.
    pub fn bytes(self) -> f64 {
        match self {
            Self::Bf16 | Self::Fp16 => 2.0,
            Self::Fp8 | Self::Int8 => 1.0,
            // AWQ and GPTQ keep a 16-bit scale and a 4-bit zero for every 128 weights.
            Self::Int4 => 0.5 + 2.5 / 128.0,
            // This is GGUF's mix of 4- and 6-bit blocks, over a whole file of Llama-3.1-8B (llama.cpp, tools/quantize).
            Self::Q4KM => 4.8944 / 8.0,
            // These have an 8-bit scale for every 16 weights, and for every 32.
            Self::Nvfp4 => 0.5 + 1.0 / 16.0,
            Self::Mxfp4 => 0.5 + 1.0 / 32.0,
        }
    }

    /// The two 16-bit formats take the same time.
    pub fn as_timed(self) -> Self {
        if self == Self::Fp16 { Self::Bf16 } else { self }
    }

    pub fn is_4_bit(self) -> bool {
        self.bytes() < 1.0
    }
}

impl KvFormat {
    pub const ALL: [Self; 3] = [Self::Bf16, Self::Fp16, Self::Fp8];

    pub fn format(self) -> Format {
        if self == Self::Fp8 { Format::Fp8 } else { Format::Bf16 }
    }

    pub fn bytes(self) -> f64 {
        self.format().bytes()
    }
}

impl Precision {
    pub fn bytes(self) -> f64 {
        self.mean_bytes.unwrap_or(self.format.bytes())
    }

    /// The format that the kernels multiply. No GPU multiplies INT4 as it is, so it stands for any weights that are unpacked.
    pub fn multiplied(self) -> Format {
        if self.weight_only { Format::Int4 } else { self.format }
    }
}

impl From<Format> for Precision {
    fn from(format: Format) -> Self {
        Self { format, mean_bytes: None, weight_only: false, by_block: false }
    }
}

impl Weights {
    /// The usual checkpoint of this format. A 4-bit mixture keeps all but its routed experts in 16 bits, and only GGUF
    /// quantizes the head.
    pub fn usual(format: Format, has_experts: bool) -> Self {
        let head = Precision::from(if format == Format::Q4KM { format } else { Format::Bf16 });
        let dense = if format.is_4_bit() && has_experts { head } else { format.into() };
        Self { attention: dense, mlp: dense, experts: format.into(), head, wide_drafts: false }
    }

    /// The bytes of one weight of the embedding, a router or a vision tower. Only GGUF quantizes those.
    pub fn other_bytes(&self) -> f64 {
        if self.head.format == Format::Q4KM { self.head.bytes() } else { Format::Bf16.bytes() }
    }
}
