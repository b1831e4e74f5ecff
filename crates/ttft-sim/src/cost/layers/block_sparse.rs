//! Block-sparse attention, as in MiniMax-M3. A small index branch scores the whole context, and grouped attention then
//! reads only the best blocks. No timing of its kernels is known, so both take the efficiencies of grouped attention.

use serde::{Deserialize, Serialize};

use super::{Attention, Device, Evidence, Gqa, Heads, LayerKind, Reach, Work};
use crate::cost::KvFormat;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct BlockSparse {
    pub grouped: Gqa,
    /// The tokens in all the blocks that a query attends to.
    pub top_k: u32,
    /// The index branch has so many queries, and one 16-bit key that they share.
    pub index_heads: u32,
    pub index_dim: u32,
}

impl BlockSparse {
    fn index_bytes(&self) -> f64 {
        2.0 * f64::from(self.index_dim)
    }

    /// The elements of a token's index queries on each of `tp` GPUs.
    fn index_width(&self, tp: u32) -> f64 {
        f64::from(self.index_heads.div_ceil(tp)) * f64::from(self.index_dim)
    }
}

impl LayerKind for BlockSparse {
    fn name(&self) -> &'static str {
        "block-sparse attention"
    }

    fn evidence(&self) -> Evidence {
        Evidence::Borrowed
    }

    fn heads(&self) -> Option<Heads> {
        self.grouped.heads()
    }

    fn params(&self, hidden: u32, tp: u32) -> f64 {
        self.grouped.params(hidden, tp) + f64::from(hidden) * (self.index_width(tp) + f64::from(self.index_dim))
    }

    fn output_width(&self) -> f64 {
        self.grouped.output_width()
    }

    fn activation_width(&self) -> f64 {
        self.grouped.activation_width()
    }

    fn kv_bytes(&self, format: KvFormat, tp: u32) -> f64 {
        self.grouped.kv_bytes(format, tp) + self.index_bytes()
    }

    fn work(&self, device: &Device) -> Work {
        let full = self.grouped.attention(device);
        let per_pair = device.compute(2.0 * self.index_width(device.tp) * f64::from(device.tp));
        let scanning =
            Attention { per_pair, kv_read: device.read(self.index_bytes(), 0.0), per_query: per_pair, ..full };
        Work { attention: vec![scanning, Attention { reach: Reach::AtMost(self.top_k), ..full }], ..Work::default() }
    }
}
