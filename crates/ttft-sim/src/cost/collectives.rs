//! Communication between a replica's GPUs, in seconds for one layer.

use super::constants::soft;
use super::model::Experts;
use super::{Constants, Deployment, Format};

/// DeepEP's two ways to move tokens to their experts and back.
#[derive(Clone, Copy, Debug)]
pub enum Kernel {
    /// A copy of the token goes straight to each of its experts.
    LowLatency,
    /// One copy goes to each node, and from there one to each GPU.
    Normal,
}

/// Summing the 16-bit activations of `tokens` over `gpus`.
pub fn all_reduce(deployment: &Deployment, constants: &Constants, gpus: u32, tokens: f64) -> f64 {
    if gpus == 1 {
        return 0.0;
    }
    let gpu = &deployment.gpu;
    let bytes = 2.0 * tokens * f64::from(deployment.model.hidden);
    let others = |count: u32| 1.0 - f64::from(count).recip();
    let (nodes, local) = (gpu.nodes(gpus), gpus.min(gpu.scale_up_domain));
    let latency = constants.all_reduce_us + constants.all_reduce_mid_us * others(gpus) * (bytes / 1e6).sqrt();
    // Reduce-scatter and all-gather within each node; between nodes, each GPU handles its slice.
    let within = 2.0 * others(local) * bytes / (gpu.link(gpus) * constants.all_reduce_bandwidth);
    let between = 2.0 * others(nodes) * bytes / f64::from(local) / (gpu.nic_bandwidth * constants.nic_bandwidth);
    1e-6 * latency + within + between
}

/// Passing `tokens` through all the boundaries between pipeline stages. A token takes its hidden state and its residual
/// along, in 16 bits, and each of the `tp` GPUs sends a slice.
pub fn between_stages(deployment: &Deployment, constants: &Constants, tokens: f64) -> f64 {
    let Deployment { model, gpu, layout, .. } = deployment;
    let bytes = 4.0 * tokens * f64::from(model.hidden) / f64::from(layout.tp);
    let over_nic = (gpu.nodes(layout.gpus()) - 1).min(layout.pp - 1);
    let time = |boundaries: u32, speed: f64| f64::from(boundaries) * (1e-6 * constants.direct_us + bytes / speed);
    time(over_nic, gpu.nic_bandwidth * constants.nic_bandwidth)
        + time(layout.pp - 1 - over_nic, gpu.link(2) * constants.direct_bandwidth)
}

/// One kernel's dispatch and combine: a latency, and a time for each token that a GPU sends.
#[derive(Clone, Copy, Debug)]
pub struct AllToAll {
    latency: f64,
    per_token: f64,
}

impl AllToAll {
    pub fn new(deployment: &Deployment, experts: Experts, constants: &Constants, kernel: Kernel) -> Self {
        let Deployment { model, gpu, layout, .. } = deployment;
        let (gpus, nodes) = (f64::from(layout.stage_gpus()), f64::from(gpu.nodes(layout.stage_gpus())));
        let local = gpus / nodes;
        // An expert that is cut over several GPUs needs the token on each.
        let copies = f64::from(experts.active) * gpus / f64::from(layout.ep);
        let distinct = |among: f64| among * (1.0 - (1.0 - among.recip()).powf(copies));
        let reach = experts.node_limit.map_or(nodes, |limit| nodes.min(limit.into()));
        let (latency, efficiency, within, between) = match kernel {
            Kernel::LowLatency => (constants.direct_us, constants.direct_bandwidth, copies / nodes, copies),
            Kernel::Normal => (constants.bulk_us, constants.bulk_bandwidth, distinct(reach * local), distinct(reach)),
        };
        // Experts that multiply narrow activations are sent those: FP8 with a 32-bit scale for 128 elements. All combine in 16 bits.
        let dispatch = match model.weights.experts.multiplied() {
            Format::Fp8 => 1.0 + 4.0 / 128.0,
            Format::Nvfp4 if gpu.fp4_tflops.is_some() => Format::Nvfp4.bytes(),
            _ => 2.0,
        };
        let bytes = f64::from(model.expert_input()) * (dispatch + 2.0);
        let within = within * (1.0 - local.recip()) * bytes / (gpu.link(layout.stage_gpus()) * efficiency);
        let between = between * (1.0 - nodes.recip()) * bytes / (gpu.nic_bandwidth * constants.nic_bandwidth);
        Self { latency: 1e-6 * latency, per_token: soft(within, between, constants.link_softness) }
    }

    pub fn time(self, tokens_per_gpu: f64) -> f64 {
        self.latency + self.per_token * tokens_per_gpu
    }
}
