//! A step's time from the model's shape and the GPU's figures. Times are in seconds until quoted.

use super::collectives::{AllToAll, Kernel, all_reduce};
use super::constants::soft;
use super::experts::{self, ExpertTime};
use super::{Attention, Constants, Deployment, Format, KvFormat, Load, Quote};
use crate::time::Nanos;

/// How an engine's CPU drives its GPUs.
#[derive(Clone, Copy, Debug)]
pub struct Driving {
    /// Whether the scheduler's time overlaps the GPUs'.
    pub is_overlapped: bool,
    /// A step with prompts is replayed from CUDA graphs if it has no more tokens than this.
    pub graph_tokens: u64,
    pub stream_interval: u32,
    /// Nothing lets each step take the faster.
    pub kernel: Option<Kernel>,
    /// Whether a step is cut in two halves, of which one computes while the other's tokens travel.
    pub two_batch_overlap: bool,
}

#[derive(Clone, Debug)]
pub struct Roofline {
    pub deployment: Deployment,
    pub constants: Constants,
    pub driving: Driving,
    /// A factor on every step's time, to see what an error of that size would do.
    pub(super) slower: f64,
    /// For each token of a context, each query-key pair of a prompt, and each sequence.
    kv_read: f64,
    per_pair: f64,
    /// The arithmetic of one decoded or drafted token, for each token of its context.
    per_query: f64,
    /// The sequences at which a rank reads their KV at half its speed.
    kv_ramp: f64,
    pub(super) per_sequence: f64,
    /// Reading and writing a sequence's state in the linear layers.
    per_state: f64,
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
    /// If every GPU had the same load, and what the busiest takes beyond that.
    experts: f64,
    straggler: Nanos,
    all_reduce: Nanos,
    offload: Nanos,
}

/// Those terms by count of tokens: they hold all the powers and logarithms, and counts recur.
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
    pub fn new(deployment: Deployment, constants: Constants, driving: Driving) -> Self {
        let Deployment { model, gpu, layout, .. } = &deployment;
        // Grouped attention multiplies an 8-bit KV as it is; a latent one is unpacked first.
        let is_narrow = deployment.kv == KvFormat::Fp8
            && gpu.fp8_tflops.is_some()
            && matches!(model.attention, Attention::Grouped { .. });
        let attention_peak =
            constants.flops(gpu, if is_narrow { Format::Fp8 } else { Format::Bf16 }, constants.attention_flops);
        let per_pair =
            |width: f64| 2.0 * f64::from(model.attention_layers()) * width / f64::from(layout.tp) / attention_peak;
        let kv_read = deployment.kv_bytes_per_token(layout.tp) / (gpu.memory_bandwidth.0 * constants.kv_bandwidth);
        let travelling = model.experts.filter(|_| deployment.dispatches());
        Self {
            kv_read: kv_read.max(per_pair(model.attention.decode_width())),
            per_query: per_pair(model.attention.decode_width()),
            imbalance: experts::imbalance(&deployment, &constants),
            kv_ramp: constants.kv_ramp / f64::from(model.attention.kv_heads().div_ceil(layout.tp)),
            per_pair: per_pair(model.attention.prefill_width()),
            per_sequence: constants.sampling_passes * 4.0 * f64::from(model.vocabulary) / gpu.memory_bandwidth.0,
            per_state: 2.0 * model.state_bytes()
                / f64::from(layout.tp)
                / (gpu.memory_bandwidth.0 * constants.kv_bandwidth),
            all_to_all: travelling.map(|experts| {
                [Kernel::Direct, Kernel::Bulk]
                    .map(|kernel| AllToAll::new(&deployment, experts, &constants, driving.kernel.unwrap_or(kernel)))
            }),
            deployment,
            constants,
            driving,
            slower: 1.0,
        }
    }

    pub fn quote(&self, loads: &[Load], memo: &mut Memo, quote: &mut Quote) {
        let (constants, model) = (&self.constants, &self.deployment.model);
        quote.reset();
        let (windowed, window) = (model.window_share(), model.window.map_or(0, |window| window.tokens));
        let is_chunked = model.window.is_some_and(|window| window.chunked);
        (quote.window, quote.windowed, quote.is_chunked) = (window.into(), windowed, is_chunked);
        // Steps grow shorter as a context passes into its next chunk, and only steps that grow longer can be leapt over.
        quote.is_single_use = is_chunked;
        let (mut tokens, mut most_tokens, mut most_sequences, mut prompts, mut drafts) = (0, 0, 0, false, false);
        for load in loads {
            let terms = remembered(&mut memo.rank, load.tokens(), || self.rank_terms(load.tokens() as f64));
            let pairs_in_window = match is_chunked {
                true => load.pairs_within_chunks(window),
                false => load.pairs.min(f64::from(window) * load.prompt_tokens as f64),
            };
            let attention = self.per_pair * (load.pairs * (1.0 - windowed) + pairs_in_window * windowed)
                + self.kv_read * (1.0 - windowed) * load.prompt_context as f64;
            let (mut compute, mut kv_read) = (
                terms.compute + attention + (self.per_sequence + self.per_state) * f64::from(load.sequences()),
                self.kv_read,
            );
            if load.drafts > 0 {
                // The drafts share their sequence's read of the KV, but not its arithmetic.
                kv_read = kv_read.max(self.per_query * (1.0 + f64::from(load.drafts) / f64::from(load.decodes)));
                (compute, drafts) = (compute + self.drafting(load), true);
            }
            let kv_read = 1e9 * kv_read * (1.0 + self.kv_ramp / f64::from(load.decodes.max(1)));
            quote.push_rank(Nanos::from_secs(compute), terms.all_reduce, kv_read);
            tokens += load.tokens();
            most_tokens = most_tokens.max(load.tokens());
            most_sequences = most_sequences.max(load.sequences());
            prompts |= load.chunks > 0;
        }

        let terms = remembered(&mut memo.replica, tokens, || self.replica_terms(tokens as f64));
        (quote.all_reduce, quote.offload, quote.straggler) = (terms.all_reduce, terms.offload, terms.straggler);
        if let Some([direct, bulk]) = self.all_to_all {
            // Every rank waits for the one that sends most, or receives most.
            let most = (most_tokens as f64).max(self.imbalance * tokens as f64 / loads.len() as f64);
            let moved = most / f64::from(self.deployment.layout.tp) / self.halves();
            let exchanges = f64::from(model.expert_layers()) * self.halves();
            quote.all_to_all = Nanos::from_secs(exchanges * direct.time(moved).min(bulk.time(moved)));
        }

        let layers = f64::from(model.layers);
        let launch_us = match (prompts, most_tokens <= self.driving.graph_tokens) {
            (false, _) => 0.0,
            (true, true) => layers * constants.graph_launch_us,
            (true, false) => layers * constants.launch_us,
        };
        let per_sequence_us =
            constants.cpu_per_sequence_us + constants.cpu_per_chunk_us / f64::from(self.driving.stream_interval);
        let cpu_us = constants.cpu_us + per_sequence_us * f64::from(most_sequences);
        let (serial_us, floor_us) =
            if self.driving.is_overlapped { (0.0, launch_us.max(cpu_us)) } else { (cpu_us, launch_us + cpu_us) };
        let layer_us = constants.layer_us + if prompts { constants.prompt_layer_us } else { 0.0 };
        let meetings = if loads.len() > 1 { f64::from(model.expert_layers()) } else { 0.0 };
        let fixed_us =
            self.halves() * layers * layer_us + meetings * constants.dp_layer_us + constants.step_us + serial_us;
        quote.shared = Nanos::from_secs(terms.experts + 1e-6 * fixed_us)
            + quote.straggler
            + quote.all_to_all
            + quote.all_reduce
            + quote.offload;
        quote.floor = Nanos::from_secs(1e-6 * floor_us);
        quote.least_floor = Nanos::from_secs(1e-6 * if self.driving.is_overlapped { cpu_us } else { floor_us });
        if self.driving.two_batch_overlap {
            self.overlap(loads, quote);
        }
        // Each drafted token is one more pass through a layer like the model's own.
        let passes = if drafts { 1.0 + f64::from(self.deployment.draft_tokens) / layers } else { 1.0 };
        if self.slower * passes != 1.0 {
            quote.scale(self.slower * passes);
        }
    }

    /// The micro-batches of a step. Each reads the weights, and launches kernels, of its own.
    fn halves(&self) -> f64 {
        if self.driving.two_batch_overlap { 2.0 } else { 1.0 }
    }

    /// Leaves of the all-to-all what computing does not hide.
    fn overlap(&self, loads: &[Load], quote: &mut Quote) {
        let rest = quote.shared - quote.all_to_all;
        let computing = (quote.slowest(loads, 0) + rest).secs();
        let both = soft(computing, quote.all_to_all.secs(), self.constants.overlap_softness);
        quote.all_to_all = Nanos::from_secs((both - computing).max(0.0));
        (quote.shared, quote.is_single_use) = (rest + quote.all_to_all, true);
    }

    /// The output head, read once for each draft of a row; and each draft's logits.
    fn drafting(&self, load: &Load) -> f64 {
        let Deployment { model, gpu, layout, draft_tokens, .. } = &self.deployment;
        let head = model.head_params() / f64::from(layout.tp) * model.embedding_format().bytes();
        f64::from(*draft_tokens) * head / (gpu.memory_bandwidth.0 * self.constants.bandwidth)
            + self.per_sequence * f64::from(load.drafts)
    }

    fn rank_terms(&self, tokens: f64) -> RankTerms {
        let (halves, tokens) = (self.halves(), tokens / self.halves());
        let (constants, Deployment { model, gpu, layout, .. }) = (&self.constants, &self.deployment);
        let (tp, layers, format) = (f64::from(layout.tp), f64::from(model.layers), model.dense_format());
        let params = model.dense_params(layout.tp);
        let bytes = params * format.bytes() + model.head_params() / tp * model.embedding_format().bytes();
        let halvings = (Format::Bf16.bytes() / format.bytes()).log2();
        let weights = soft(
            bytes / (gpu.memory_bandwidth.0 * constants.bandwidth * constants.narrow_bandwidth.powf(halvings)),
            tokens * 2.0 * params / constants.flops(gpu, format, constants.gemm),
            constants.softness,
        );

        let routed_width = model.experts.map_or(0.0, |experts| f64::from(experts.active) * model.expert_params())
            / (3.0 * f64::from(model.hidden));
        let hidden = layers * 8.0 * f64::from(model.hidden);
        let attention = f64::from(model.attention_layers()) * model.attention.prefill_width() + model.linear_width();
        let wide = (attention + 3.0 * (model.dense_mlp_width() + routed_width)) / tp;
        let elements = constants.hidden_passes * hidden + constants.wide_passes * wide;
        let activations = tokens * 2.0 * elements / gpu.memory_bandwidth.0;

        // The delta rule multiplies by each matrix three times: to recall, to update and to read.
        let recurrence = model.linear.map_or(0.0, |linear| tokens * 6.0 * linear.matrices() / tp)
            / constants.flops(gpu, Format::Bf16, constants.attention_flops);

        // One sum after attention and one after the MLP. Experts that serve several ranks have their own exchange.
        let sums = 2 * model.layers - if layout.dp > 1 { model.expert_layers() } else { 0 };
        RankTerms {
            compute: halves * (weights + activations + recurrence),
            all_reduce: Nanos::from_secs(
                halves * f64::from(sums) * all_reduce(&self.deployment, constants, layout.tp, tokens),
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
        let gathering = if layout.dp > 1 && layout.ep == 1 { layout.gpus() } else { 1 };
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
        let bytes = deployment.offloaded * deployment.layer_bytes(experts_touched) / deployment.layer_bytes(1.0);
        Nanos::from_secs(self.halves() * bytes / (deployment.gpu.host_bandwidth.0 * self.constants.host_bandwidth))
    }
}
