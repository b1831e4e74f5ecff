//! The routed experts' part of a step, which all the GPUs of a replica share.

use super::constants::soft;
use super::model::Experts;
use super::{Constants, Deployment};

/// The exponent of `soft` for the experts' kernels, which overlap reading and computing less well than others.
const SOFTNESS: f64 = 1.5;

/// Seconds, over all layers.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExpertTime {
    /// The time if every GPU had the same load.
    pub even: f64,
    /// The time on the busiest GPU, which the others wait for.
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

/// The shape of the experts' popularity, at a deployment's skew.
pub fn evenness(deployment: &Deployment, constants: &Constants) -> f64 {
    constants.expert_evenness / deployment.expert_skew.powi(2).max(1e-6)
}

/// The tokens of the busiest expert rank over those of the mean one.
pub fn imbalance(deployment: &Deployment, constants: &Constants) -> f64 {
    let (ep, redundant) = (f64::from(deployment.layout.ep), deployment.redundant_experts);
    let left = match deployment.model.experts {
        Some(experts) if redundant > 0 => {
            constants.placement * scatter(experts.count, redundant) / scatter(experts.count, 0)
        }
        _ => 1.0,
    };
    (1.0 + constants.straggler_tokens * ep.log2() * deployment.expert_skew * left).min(ep)
}

/// The coefficient of variation of the load on experts of exponential popularity, once each of
/// `redundant` copies has gone to the one whose copies were busiest, as DeepSeek's EPLB gives them.
fn scatter(count: u32, redundant: u32) -> f64 {
    let popularity = |at: u32| -((f64::from(at) + 0.5) / f64::from(count)).ln();
    let mut experts: Vec<(f64, f64)> = (0..count).map(|at| (popularity(at), 1.0)).collect();
    for _ in 0..redundant {
        experts
            .iter_mut()
            .max_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)))
            .into_iter()
            .for_each(|most| most.1 += 1.0);
    }
    let total: f64 = experts.iter().map(|(shape, _)| shape).sum();
    let squares: f64 = experts.iter().map(|(shape, copies)| shape * shape / copies).sum();
    (squares * f64::from(count + redundant) / (total * total) - 1.0).max(1e-12).sqrt()
}

pub fn time(
    deployment: &Deployment,
    experts: Experts,
    constants: &Constants,
    imbalance: f64,
    tokens: f64,
) -> ExpertTime {
    let Deployment { model, gpu, layout, .. } = deployment;
    let (gpus, ep) = (f64::from(layout.stage_gpus()), f64::from(layout.ep));
    let share = touched(experts, evenness(deployment, constants), tokens) / f64::from(experts.count);
    let touched = share * f64::from(experts.count + deployment.redundant_experts);
    let routed = tokens * f64::from(experts.active);
    let params = model.expert_params() / gpus;

    let read = touched * params * model.weights.experts.bytes() / (gpu.memory_bandwidth * constants.expert_bandwidth);
    let multiply = routed * 2.0 * params / (gpu.flops(model.weights.experts.multiplied()) * constants.expert_gemm);
    let sorted_bytes = f64::from(experts.layers) * routed / ep * 4.0 * f64::from(model.expert_input());
    let floor = 1e-6 * f64::from(experts.layers) * constants.expert_floor_us;
    let rest = floor + constants.routing * sorted_bytes / gpu.memory_bandwidth;

    // The largest of `ep` binomial counts lies about sqrt(2 ln ep) deviations above their mean.
    let variance = (1.0 - share) * ep / touched;
    let more_reads = 1.0 + constants.straggler_reads * (2.0 * ep.ln() * variance).sqrt();
    ExpertTime {
        even: soft(read, multiply, SOFTNESS) + rest,
        busiest: soft(read * more_reads, multiply * imbalance, SOFTNESS) + rest,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_token_touches_its_own_experts_and_very_many_touch_all() {
        let routed =
            Experts { count: 256, active: 8, width: 1, shared_width: 0, layers: 1, node_limit: None, latent: None };
        // With equal popularity, 16 tokens miss an expert with probability (31/32)^16.
        let evenly = 256.0 * (1.0 - (31.0_f64 / 32.0).powi(16));
        for (evenness, tokens, want, within) in
            [(0.45, 1.0, 8.0, 1e-9), (0.45, 1e9, 256.0, 1e-3), (1e9, 16.0, evenly, 1e-6)]
        {
            assert!((touched(routed, evenness, tokens) / want - 1.0).abs() <= within, "{tokens}");
        }
    }
}
