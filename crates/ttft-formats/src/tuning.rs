//! What a profile changes: a few factors on groups of constants, or the times of `[timing]`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use ttft_sim::cost::{Constants, Timing};

#[derive(Clone, Debug)]
pub enum Tuning {
    Factors(BTreeMap<Factor, f64>),
    Timing(Timing),
}

/// A factor on one kind of time. Profiles store the names of these variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Factor {
    Step,
    Sequence,
    Experts,
    Compute,
    Launch,
    FrontEnd,
}

impl Factor {
    pub const ALL: [Self; 6] = [Self::Step, Self::Sequence, Self::Experts, Self::Compute, Self::Launch, Self::FrontEnd];

    pub fn name_and_meaning(self) -> (&'static str, &'static str) {
        match self {
            Self::Step => ("step", "what every step takes: dense weights, kernels, latencies"),
            Self::Sequence => ("sequence", "what each sequence adds: its KV, sampling, the scheduler"),
            Self::Experts => ("experts", "reading the experts that a step touches"),
            Self::Compute => ("compute", "what each token adds: arithmetic and traffic"),
            Self::Launch => ("launch", "launching the kernels of a step with prompts"),
            Self::FrontEnd => ("front_end", "tokenizing, and sending tokens"),
        }
    }

    pub fn apply(self, factor: f64, constants: &mut Constants) {
        macro_rules! slow_down {
            (times: $($time:ident),*; speeds: $($speed:ident),*) => {{
                $(constants.$time *= factor;)*
                $(constants.$speed /= factor;)*
            }};
        }
        match self {
            Self::Step => slow_down! {
                times: layer_us, gemm_floor_us, attention_floor_us, expert_floor_us, draft_us, step_us, cpu_us, dp_layer_us, all_reduce_us, direct_us, bulk_us;
                speeds: bandwidth
            },
            Self::Sequence => slow_down! {
                times: sampling_passes, cpu_per_sequence_us, cpu_per_chunk_us, all_reduce_mid_us;
                speeds: kv_bandwidth, kv_flops
            },
            Self::Experts => slow_down! { times: ; speeds: expert_bandwidth },
            Self::Compute => slow_down! {
                times: input_passes, hidden_passes, wide_passes, routing;
                speeds: gemm, expert_gemm, attention_flops, all_reduce_bandwidth, direct_bandwidth, bulk_bandwidth, nic_bandwidth
            },
            Self::Launch => slow_down! { times: launch_us, graph_launch_us, prompt_layer_us; speeds: },
            Self::FrontEnd => slow_down! {
                times: intake_us, intake_per_token_us, delivery_us, delivery_per_sequence_us, delivery_noise_us, handover_us;
                speeds:
            },
        }
    }
}
