//! The precision of each kind of matrix: the mean of what a quantization says of its modules, layer by layer.

use ttft_sim::cost::layers::{Layer, LayerGroup};
use ttft_sim::cost::{Format, Model, Precision, Weights};

use super::feed_forward::FeedForward;
use super::quantization::Quantization;

/// The names that checkpoints give to a block, and to its first and its last matrices.
const ATTENTION: [&str; 3] = ["self_attn attention mixer", "q_proj q_b_proj qkv_proj", "o_proj"];
const COMPRESSED: [&str; 3] = ["attn self_attn", "wq_b q_b_proj", "wo_b o_proj"];
const RECURRENT: [&str; 3] = ["linear_attn mixer", "in_proj in_proj_qkv in_proj_qkvz", "out_proj"];
const MLP: [&str; 3] = ["mlp feed_forward ffn mixer", "up_proj w3", "down_proj w2"];
const MIXTURE: &str = "mlp feed_forward ffn mixer block_sparse_moe moe";

/// The weights of one kind of matrix, by their precision.
#[derive(Default)]
struct Tally(Vec<(Precision, f64)>);

impl Tally {
    fn add(&mut self, precision: Precision, weights: f64) {
        match self.0.iter_mut().find(|(known, _)| *known == precision) {
            Some((_, sum)) => *sum += weights,
            None => self.0.push((precision, weights)),
        }
    }

    /// The precision that most of the weights have, with the mean bytes of all.
    fn mean(&self) -> Option<Precision> {
        let most = self.0.iter().max_by(|a, b| a.1.total_cmp(&b.1))?.0;
        let total: f64 = self.0.iter().map(|(_, weights)| weights).sum();
        let bytes: f64 = self.0.iter().map(|(precision, weights)| precision.bytes() * weights / total).sum();
        Some(Precision { mean_bytes: ((bytes - most.format.bytes()).abs() > 1e-9).then_some(bytes), ..most })
    }
}

/// `mlp_is_beside_experts` holds for Gemma 4, whose shared expert is called `mlp`.
pub fn read(
    model: &Model,
    layers: &[(Option<LayerGroup>, FeedForward)],
    quantization: &Quantization,
    mlp_is_beside_experts: bool,
) -> Weights {
    let [mut attention, mut mlp, mut experts] = [(); 3].map(|()| Tally::default());
    let inside = |modules: &str| Vec::from_iter(names(MIXTURE, modules)).join(" ");
    let (shared, routed) = match mlp_is_beside_experts {
        true => ("mlp".to_owned(), "experts.0 moe.experts.0".to_owned()),
        false => (inside("shared_expert shared_experts"), inside("experts.0")),
    };
    for (layer, (group, feed_forward)) in layers.iter().enumerate() {
        let count = |tally: &mut Tally, [blocks, first, last]: [&str; 3], weights: f64, in_last: f64| {
            for (matrices, weights) in [(first, weights - in_last), (last, in_last)] {
                let names = Vec::from_iter(names(blocks, matrices).map(|name| format!("layers.{layer}.{name}")));
                tally.add(quantization.of(&names), weights);
            }
        };
        let count_mlp = |tally: &mut Tally, blocks: &str, width: u32| {
            count(tally, [blocks, MLP[1], MLP[2]], model.mlp_matrices() * f64::from(width), width.into());
        };
        if let Some(group) = group {
            let kind = group.kind();
            let names = match group.layer {
                Layer::GatedDeltaNet(_) | Layer::Mamba2(_) => RECURRENT,
                Layer::Compressed(_) => COMPRESSED,
                _ => ATTENTION,
            };
            let weights = kind.params(model.hidden, 1) / f64::from(model.hidden);
            count(&mut attention, names, weights, kind.output_width());
        }
        match (feed_forward, model.experts) {
            (&FeedForward::Mlp { width }, _) => count_mlp(&mut mlp, MLP[0], width),
            (FeedForward::Experts, Some(sizes)) => {
                count_mlp(&mut experts, &routed, sizes.width);
                if sizes.shared_width > 0 {
                    count_mlp(&mut mlp, &shared, sizes.shared_width);
                }
            }
            _ => {}
        }
    }
    let attention = attention.mean().unwrap_or(Format::Bf16.into());
    let mlp = mlp.mean().unwrap_or(attention);
    Weights {
        attention,
        mlp,
        experts: experts.mean().unwrap_or(mlp),
        head: quantization.of_head(),
        wide_drafts: quantization.leaves_drafts,
    }
}

/// Each of some blocks' names, joined with each of some modules'.
fn names<'a>(blocks: &'a str, modules: &'a str) -> impl Iterator<Item = String> {
    blocks.split(' ').flat_map(|block| modules.split(' ').map(move |module| format!("{block}.{module}")))
}
