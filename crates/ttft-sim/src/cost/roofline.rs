//! A step's time from the model's shape and the GPU's figures. Times are in seconds until they go into a `StepTime`.

use super::collectives::{AllToAll, Kernel, all_reduce, between_stages};
use super::constants::soft;
use super::experts::{self, ExpertTime};
use super::layers::{Device, Reach, Work};
use super::{BatchShape, Constants, Deployment, Format, StepTime};
use crate::time::Nanos;

/// How an engine's CPU drives its GPUs.
#[derive(Clone, Copy, Debug)]
pub struct RuntimeOptions {
    /// Whether the scheduler's time overlaps the GPUs'.
    pub is_overlapped: bool,
    /// A step with prompts is replayed from CUDA graphs if it has no more tokens than this.
    pub graph_tokens: u64,
    pub stream_interval: u32,
    /// The all-to-all kernel. With `None`, each step takes the faster one.
    pub kernel: Option<Kernel>,
    /// Whether a step is cut in two halves, of which one computes while the other's tokens travel.
    pub two_batch_overlap: bool,
}

#[derive(Clone, Debug)]
pub struct Roofline {
    pub deployment: Deployment,
    pub constants: Constants,
    pub runtime: RuntimeOptions,
    /// A factor on every step's time, to see what an error of that size would do.
    pub(super) slower: f64,
    /// The work of all layers, beyond multiplying by their weights.
    layers: Work,
    /// The layers of a plain transformer that has as many blocks.
    depth: f64,
    /// The time to sample one sequence's token.
    pub(super) per_sequence: f64,
    /// The kernels to choose from, if tokens travel to their experts.
    all_to_all: Option<[AllToAll; 2]>,
    imbalance: f64,
}

/// The terms that depend on one rank's count of tokens alone.
#[derive(Clone, Copy, Debug)]
struct RankTerms {
    compute: f64,
    all_reduce: Nanos,
}

/// The terms that depend on the count of tokens on all ranks alone.
#[derive(Clone, Copy, Debug, Default)]
struct ReplicaTerms {
    /// The experts' time if every GPU had the same load, and what the busiest takes beyond that.
    experts: f64,
    straggler: Nanos,
    all_reduce: Nanos,
    offload: Nanos,
}

/// Remembers both kinds of term by the count of tokens. They hold all the powers and logarithms, and counts recur.
#[derive(Debug, Default)]
pub struct Memo {
    rank: Vec<Option<RankTerms>>,
    replica: Vec<Option<ReplicaTerms>>,
}

fn remembered<T: Copy>(table: &mut Vec<Option<T>>, tokens: u64, work_out: impl FnOnce() -> T) -> T {
    const LONGEST: u64 = 1 << 15;
    if tokens >= LONGEST {
        return work_out();
    }
    let tokens = tokens as usize;
    if table.len() <= tokens {
        table.resize(tokens + 1, None);
    }
    *table[tokens].get_or_insert_with(work_out)
}

impl Roofline {
    pub fn new(deployment: Deployment, constants: Constants, runtime: RuntimeOptions) -> Self {
        let Deployment { model, gpu, layout, .. } = &deployment;
        let (device, mut layers) =
            (Device { gpu, constants: &constants, kv: deployment.kv, tp: layout.tp }, Work::default());
        model.layers.iter().for_each(|group| layers.add(group, &device));
        let travelling = model.experts.filter(|_| deployment.dispatches());
        Self {
            layers,
            depth: f64::from(model.blocks()) / 2.0,
            imbalance: experts::imbalance(&deployment, &constants),
            per_sequence: constants.sampling_passes * 4.0 * f64::from(model.vocabulary) / gpu.memory_bandwidth,
            all_to_all: travelling.map(|experts| {
                [Kernel::LowLatency, Kernel::Normal]
                    .map(|kernel| AllToAll::new(&deployment, experts, &constants, runtime.kernel.unwrap_or(kernel)))
            }),
            deployment,
            constants,
            runtime,
            slower: 1.0,
        }
    }

    pub fn time(&self, shapes: &[BatchShape], memo: &mut Memo, step: &mut StepTime) {
        let (constants, model) = (&self.constants, &self.deployment.model);
        step.reset();
        let (mut tokens, mut most_tokens, mut most_sequences, mut prompts, mut drafts) = (0, 0, 0, false, false);
        for shape in shapes {
            let terms = remembered(&mut memo.rank, shape.tokens(), || self.rank_terms(shape.tokens() as f64));
            let per_sequence = self.per_sequence + self.layers.per_sequence;
            let mut compute =
                terms.compute + self.prompt_attention(shape) + per_sequence * f64::from(shape.sequences());
            if shape.drafts > 0 {
                (compute, drafts) = (compute + self.drafting(shape), true);
            }
            step.push_rank(Nanos::from_secs(compute), terms.all_reduce, self.decode_attention(shape));
            tokens += shape.tokens();
            most_tokens = most_tokens.max(shape.tokens());
            most_sequences = most_sequences.max(shape.sequences());
            prompts |= shape.chunks > 0;
        }

        let terms = remembered(&mut memo.replica, tokens, || self.replica_terms(tokens as f64));
        (step.all_reduce, step.offload, step.straggler) = (terms.all_reduce, terms.offload, terms.straggler);
        if let Some([low_latency, normal]) = self.all_to_all {
            // Every rank waits for the one that sends most, or receives most.
            let most = (most_tokens as f64).max(self.imbalance * tokens as f64 / shapes.len() as f64);
            let moved = most / f64::from(self.deployment.layout.tp) / self.halves();
            let exchanges = f64::from(model.expert_layers()) * self.halves();
            step.all_to_all = Nanos::from_secs(exchanges * low_latency.time(moved).min(normal.time(moved)));
        }

        let layers = self.depth;
        let launch_us = match (prompts, most_tokens <= self.runtime.graph_tokens) {
            (false, _) => 0.0,
            (true, true) => layers * constants.graph_launch_us,
            (true, false) => layers * constants.launch_us,
        };
        let per_sequence_us =
            constants.cpu_per_sequence_us + constants.cpu_per_chunk_us / f64::from(self.runtime.stream_interval);
        let cpu_us = constants.cpu_us + per_sequence_us * f64::from(most_sequences);
        let (serial_us, floor_us) =
            if self.runtime.is_overlapped { (0.0, launch_us.max(cpu_us)) } else { (cpu_us, launch_us + cpu_us) };
        let layer_us = constants.layer_us + if prompts { constants.prompt_layer_us } else { 0.0 };
        let meetings = if shapes.len() > 1 { f64::from(model.expert_layers()) } else { 0.0 };
        let fixed_us =
            self.halves() * layers * layer_us + meetings * constants.dp_layer_us + constants.step_us + serial_us;
        step.shared = Nanos::from_secs(terms.experts + self.halves() * self.layers.per_step + 1e-6 * fixed_us)
            + step.straggler
            + step.all_to_all
            + step.all_reduce
            + step.offload;
        step.floor = Nanos::from_secs(1e-6 * floor_us);
        step.least_floor = Nanos::from_secs(1e-6 * if self.runtime.is_overlapped { cpu_us } else { floor_us });
        if self.runtime.two_batch_overlap {
            self.overlap(shapes, step);
        }
        // Each drafted token is one more pass through a layer like the model's own.
        let passes = if drafts { 1.0 + f64::from(self.deployment.draft_tokens) / layers } else { 1.0 };
        if self.slower * passes != 1.0 {
            step.scale(self.slower * passes);
        }
    }

    fn prompt_attention(&self, shape: &BatchShape) -> f64 {
        let of_layers = self.layers.attention.iter().filter(|_| shape.chunks > 0).map(|attention| {
            let earlier = if attention.reach == Reach::All { shape.prompt_context as f64 } else { 0.0 };
            attention.per_pair * attention.reach.pairs(shape) + attention.kv_read.max(attention.per_query) * earlier
        });
        of_layers.sum()
    }

    /// The nanoseconds that a batch's decodes take for each token that they attend to.
    fn decode_attention(&self, shape: &BatchShape) -> impl Iterator<Item = (Reach, f64)> {
        let decodes = f64::from(shape.decodes.max(1));
        // The drafts share their sequence's read of the KV, but not its arithmetic.
        let queries = 1.0 + f64::from(shape.drafts) / decodes;
        self.layers.attention.iter().map(move |attention| {
            let seconds = attention.kv_read.max(attention.per_query * queries);
            (attention.reach, 1e9 * seconds * (1.0 + attention.ramp / decodes))
        })
    }

    /// The micro-batches of a step. Each reads the weights, and launches kernels, of its own.
    fn halves(&self) -> f64 {
        if self.runtime.two_batch_overlap { 2.0 } else { 1.0 }
    }

    /// Leaves of the all-to-all what computing does not hide.
    fn overlap(&self, shapes: &[BatchShape], step: &mut StepTime) {
        let rest = step.shared - step.all_to_all;
        let computing = (step.slowest(shapes, 0) + rest).secs();
        let both = soft(computing, step.all_to_all.secs(), self.constants.overlap_softness);
        step.all_to_all = Nanos::from_secs((both - computing).max(0.0));
        (step.shared, step.is_single_use) = (rest + step.all_to_all, true);
    }

    /// The time to read the output head once for each draft of a row, and to sample each draft.
    fn drafting(&self, shape: &BatchShape) -> f64 {
        let Deployment { model, gpu, layout, draft_tokens, .. } = &self.deployment;
        let head = model.head_bytes() / f64::from(layout.tp);
        f64::from(*draft_tokens) * head / (gpu.memory_bandwidth * self.constants.bandwidth)
            + self.per_sequence * f64::from(shape.drafts)
    }

    fn rank_terms(&self, tokens: f64) -> RankTerms {
        let (halves, tokens) = (self.halves(), tokens / self.halves());
        let (constants, Deployment { model, gpu, layout, .. }) = (&self.constants, &self.deployment);
        let (tp, layers) = (f64::from(layout.tp), self.depth);
        let dense_bytes = model.dense_bytes(layout.tp);
        let halvings = (Format::Bf16.bytes() * model.dense_params(layout.tp) / dense_bytes).log2();
        let bandwidth = gpu.memory_bandwidth * constants.bandwidth * constants.narrow_bandwidth.powf(halvings);
        let multiplying = model.dense_parts(layout.tp).map(|(params, precision)| {
            tokens * 2.0 * params / constants.flops(gpu, precision.multiplied(), constants.gemm)
        });
        let reading = (dense_bytes + model.head_bytes() / tp) / bandwidth;
        let weights = soft(reading, multiplying.iter().sum(), constants.softness);

        let routed_width = model
            .experts
            .map_or(0.0, |experts| [experts.active, experts.layers, experts.width].map(f64::from).iter().product());
        let hidden = layers * 8.0 * f64::from(model.hidden);
        let attention = model.sum(|group| group.kind().activation_width());
        let wide = (attention + model.mlp_matrices() * (model.dense_mlp_width() + routed_width)) / tp;
        let elements = constants.hidden_passes * hidden + constants.wide_passes * wide;
        let activations = tokens * 2.0 * elements / gpu.memory_bandwidth;

        // Each block ends with a sum. Experts that serve several ranks have their own exchange.
        let sums = model.blocks() - if layout.dp > 1 { model.expert_layers() } else { 0 };
        RankTerms {
            compute: halves * (weights + activations + tokens * self.layers.per_token),
            all_reduce: Nanos::from_secs(
                halves * f64::from(sums) * all_reduce(&self.deployment, constants, layout.tp, tokens)
                    + between_stages(&self.deployment, constants, halves * tokens),
            ),
        }
    }

    fn replica_terms(&self, tokens: f64) -> ReplicaTerms {
        let Deployment { model, layout, .. } = &self.deployment;
        let Some(experts) = model.experts.filter(|_| tokens > 0.0) else {
            return ReplicaTerms { offload: self.offload(0.0), ..ReplicaTerms::default() };
        };
        // Without expert parallelism every GPU holds a slice of every expert and needs every token:
        // gathering and scattering them moves as much as an all-reduce.
        let gathering = if layout.dp > 1 && layout.ep == 1 { layout.stage_gpus() } else { 1 };
        let (halves, half) = (self.halves(), (tokens / self.halves()).max(1.0));
        let ExpertTime { even, busiest } =
            experts::time(&self.deployment, experts, &self.constants, self.imbalance, half);
        let touched = experts::touched(experts, experts::evenness(&self.deployment, &self.constants), half);
        let all_reduce = f64::from(experts.layers) * all_reduce(&self.deployment, &self.constants, gathering, tokens);
        ReplicaTerms {
            experts: halves * even,
            straggler: Nanos::from_secs(halves * (busiest - even)),
            all_reduce: Nanos::from_secs(all_reduce),
            offload: self.offload(touched / f64::from(experts.count)),
        }
    }

    /// Whole layers are offloaded, and kernels read what they need of them in place, as under vLLM.
    /// So an expert that a step does not touch costs nothing.
    fn offload(&self, experts_touched: f64) -> Nanos {
        let deployment = &self.deployment;
        let bytes = deployment.offloaded * f64::from(deployment.layout.pp) * deployment.layer_bytes(experts_touched)
            / deployment.layer_bytes(1.0);
        Nanos::from_secs(self.halves() * bytes / (deployment.gpu.host_bandwidth * self.constants.host_bandwidth))
    }
}
