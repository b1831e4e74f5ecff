//! The size of a rank's KV pool, and the longest sequence that it holds.

use ttft_sim::cost::{Deployment, Layout, RUNTIME_BYTES};
use ttft_sim::engine::Window;

use super::deployment::possible_tp;
use crate::error::Problem;
use crate::presets::ShareOf;
use crate::units::readable_bytes;

/// How an engine shares out a GPU's memory.
pub struct Allotment {
    pub fraction: f64,
    pub fraction_of: ShareOf,
    pub max_num_batched_tokens: u32,
    pub block_size: u32,
}

impl Allotment {
    /// `model_key` is where to point if the model does not fit.
    pub fn blocks(&self, deployment: &Deployment, model_key: &str) -> Result<u64, Problem> {
        Some(self.blocks_left(deployment))
            .filter(|&blocks| blocks > 0)
            .ok_or_else(|| self.does_not_fit(deployment, model_key))
    }

    fn blocks_left(&self, deployment: &Deployment) -> u64 {
        let memory = deployment.gpu.memory;
        let (weights, work) = (deployment.weight_bytes(), deployment.reserved_bytes(self.max_num_batched_tokens));
        let bytes = match self.fraction_of {
            ShareOf::Everything => self.fraction * memory - weights - work,
            ShareOf::WeightsAndKv => self.fraction * memory - weights - RUNTIME_BYTES,
            ShareOf::Rest => self.fraction * (memory - weights - work),
        };
        (bytes / deployment.block_bytes_per_token() / f64::from(self.block_size)) as u64
    }

    fn does_not_fit(&self, deployment: &Deployment, model_key: &str) -> Problem {
        let message = format!(
            "the model does not fit in GPU memory: at tp = {}, dp = {}, each GPU needs {} for weights and {} to work in, \
             and has {}, with a gpu_memory_utilization of {}",
            deployment.layout.tp,
            deployment.layout.dp,
            readable_bytes(deployment.weight_bytes()),
            readable_bytes(deployment.reserved_bytes(self.max_num_batched_tokens)),
            readable_bytes(deployment.gpu.memory),
            self.fraction,
        );
        let fits =
            |tp| self.blocks_left(&Deployment { layout: Layout { tp, ..deployment.layout }, ..deployment.clone() }) > 0;
        let wider = possible_tp(&deployment.model).find(|&tp| tp > deployment.layout.tp && fits(tp));
        let wider = wider.map_or(String::new(), |tp| format!("set engine.tp = {tp}, or "));
        Problem::new(
            model_key,
            message,
            format!(
                "{wider}use a larger GPU, smaller model.weights, a higher engine.gpu_memory_utilization, or engine.cpu_offload"
            ),
        )
    }
}

pub fn window(deployment: &Deployment, block_size: u32) -> Window {
    let in_window = deployment.kv_bytes_per_token(deployment.layout.tp) / deployment.block_bytes_per_token() - 1.0;
    let state = deployment.model.state_bytes() / f64::from(deployment.layout.tp);
    Window {
        tokens: deployment.model.window_tokens(),
        blocks_per_token: in_window / f64::from(block_size),
        state_blocks: (state / deployment.block_bytes_per_token() / f64::from(block_size)).ceil() as u64,
    }
}

/// The most tokens of one sequence, up to `most`, that a pool holds.
pub fn longest_sequence(blocks: u64, block_size: u32, window: Window, most: u32) -> u32 {
    let fits = |length: u32| u64::from(length.div_ceil(block_size)) + window.blocks(length) <= blocks;
    (0..u32::BITS).rev().fold(0, |length, bit| {
        Some(length | 1 << bit).filter(|&longer| longer <= most && fits(longer)).unwrap_or(length)
    })
}
