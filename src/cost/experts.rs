//! The routed experts' part of a step, which all the GPUs of a replica share.

use super::constants::soft;
use super::model::Experts;
use super::{Constants, Deployment};

/// Seconds, over all layers.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExpertTime {
    /// If every GPU had the same load.
    pub even: f64,
    /// On the busiest, which the others wait for.
    pub busiest: f64,
}

/// The distinct experts of a layer that `tokens` are routed to. Popular experts are chosen again
/// and again, so this grows more slowly than with even routing.
pub fn touched(experts: Experts, evenness: f64, tokens: f64) -> f64 {
    let spared = 1.0 - f64::from(experts.active) / f64::from(experts.count);
    if spared == 0.0 {
        return experts.count.into();
    }
    let untouched = spared * (1.0 - (tokens - 1.0) * spared.ln() / evenness).powf(-evenness);
    f64::from(experts.count) * (1.0 - untouched)
}

pub fn time(deployment: &Deployment, experts: Experts, constants: &Constants, tokens: f64) -> ExpertTime {
    let Deployment { model, gpu, layout, .. } = deployment;
    let (gpus, ep) = (f64::from(layout.gpus()), f64::from(layout.ep));
    let touched = touched(experts, constants.expert_evenness, tokens);
    let routed = tokens * f64::from(experts.active);
    let params = model.expert_params() / gpus;

    let read = touched * params * model.weights.bytes() / (gpu.memory_bandwidth.0 * constants.expert_bandwidth);
    let multiply = (routed + constants.expert_tile * touched) * 2.0 * params
        / constants.flops(gpu, model.weights, constants.expert_gemm);
    let sorted_bytes = f64::from(experts.layers) * routed / ep * 4.0 * f64::from(model.hidden);
    let sort = constants.routing * sorted_bytes / gpu.memory_bandwidth.0;

    // The largest of `ep` binomial counts lies about sqrt(2 ln ep) deviations above their mean.
    let variance = (1.0 - touched / f64::from(experts.count)) * ep / touched;
    let more_reads = 1.0 + constants.straggler_reads * (2.0 * ep.ln() * variance).sqrt();
    let more_tokens = 1.0 + constants.straggler_tokens * ep.log2();
    ExpertTime {
        even: soft(read, multiply, constants.softness) + sort,
        busiest: soft(read * more_reads, multiply * more_tokens, constants.softness) + sort,
    }
}
