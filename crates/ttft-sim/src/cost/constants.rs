//! The fitted constants of the step-time model.

use serde::Deserialize;

use super::{Format, Gpu};

/// Efficiencies are shares of the datasheet's peak. Names that end in `_us` are microseconds.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Constants {
    /// Efficiency of reading dense weights.
    pub bandwidth: f64,
    /// Efficiency of multiplying by them.
    pub gemm: f64,
    /// What each halving of a weight's bits leaves of the first, and each doubling of the peak of the second.
    pub narrow_bandwidth: f64,
    pub narrow_gemm: f64,
    /// What unpacking weights to 16 bits leaves of the second.
    pub dequantization: f64,
    /// Efficiency of reading weights from CPU memory.
    pub host_bandwidth: f64,
    /// The exponent of `soft`: how well reading and computing overlap.
    pub softness: f64,
    pub attention_flops: f64,
    pub kv_bandwidth: f64,
    /// The KV heads in a batch, on one GPU, at which reading them reaches half that speed.
    pub kv_ramp: f64,
    /// Passes over the hidden states, by norms and residuals, and over the wide ones between a layer's multiplications.
    pub hidden_passes: f64,
    pub wide_passes: f64,

    pub expert_bandwidth: f64,
    pub expert_gemm: f64,
    /// Tokens' worth of padding in each expert that a step touches.
    pub expert_tile: f64,
    /// The shape of the gamma distribution of experts' popularity: lower is more skewed.
    pub expert_evenness: f64,
    /// Scales how many more experts the busiest rank reads than the mean one.
    pub straggler_reads: f64,
    /// How many more tokens it gets, for each doubling of `ep`.
    pub straggler_tokens: f64,
    /// What is left of that when a load balancer places the experts, beside what its copies take away.
    pub placement: f64,
    /// Passes over the tokens to sort them by expert and back.
    pub routing: f64,

    /// For each expert layer under data parallelism: padding the ranks alike, and meeting.
    pub dp_layer_us: f64,
    /// The least that a layer's kernels take.
    pub layer_us: f64,
    /// What they take beyond that in a step with prompts, which has more of them and gaps between.
    pub prompt_layer_us: f64,
    pub step_us: f64,
    /// Passes over each sequence's 32-bit logits.
    pub sampling_passes: f64,
    /// The CPU's time to launch one layer of a step that holds prompt tokens.
    pub launch_us: f64,
    /// The same where the step is small enough to be replayed from a CUDA graph.
    pub graph_launch_us: f64,
    /// The scheduler's time for a step.
    pub cpu_us: f64,
    pub cpu_per_sequence_us: f64,
    /// For each chunk of output that it hands on.
    pub cpu_per_chunk_us: f64,

    /// Latency for each doubling of the GPUs.
    pub all_reduce_us: f64,
    /// What a message of 1 MB loses between the latency-bound and the bandwidth-bound protocol.
    pub all_reduce_mid_us: f64,
    pub all_reduce_bandwidth: f64,

    /// Latency of a dispatch and a combine, and efficiency within a node, of the two all-to-all
    /// kernels (see `collectives`).
    pub direct_us: f64,
    pub direct_bandwidth: f64,
    pub bulk_us: f64,
    pub bulk_bandwidth: f64,
    pub nic_bandwidth: f64,
    /// The exponent of `soft` for the links within a node and between nodes.
    pub link_softness: f64,
    /// The same for one micro-batch's computing and the other's all-to-all.
    pub overlap_softness: f64,

    /// Parsing and tokenizing a request, one at a time.
    pub intake_us: f64,
    pub intake_per_token_us: f64,
    /// Detokenizing and sending a token.
    pub delivery_us: f64,
    pub delivery_per_sequence_us: f64,
    /// The mean of an exponential delay on top.
    pub delivery_noise_us: f64,
}

impl Constants {
    /// FLOP/s at an `efficiency` that is stated for 16 bits. Weights that the GPU cannot multiply
    /// as they are get unpacked to 16 bits, anew for each tile of tokens.
    pub fn flops(&self, gpu: &Gpu, format: Format, efficiency: f64) -> f64 {
        let wide = 1e12 * gpu.bf16_tflops;
        efficiency
            * gpu
                .peak(format)
                .filter(|&peak| peak >= wide)
                .map_or(wide * self.dequantization, |peak| peak * self.narrow_gemm.powf((peak / wide).log2()))
    }
}

/// The time of two things that overlap, but not perfectly: between their maximum and their sum.
pub fn soft(a: f64, b: f64, softness: f64) -> f64 {
    (a.powf(softness) + b.powf(softness)).powf(softness.recip())
}
