//! The limits of `[engine]` whose defaults depend on the model and the GPU.

use ttft_sim::cost::Deployment;
use ttft_sim::engine::{UNLIMITED, UNLIMITED_BLOCKS, Window};

use super::Notes;
use super::memory::{Allotment, KvPool};
use crate::spec;
use crate::values::{Fraction, Whole};
use ttft_presets::{Engine, Release};
use ttft_text::error::Problem;
use ttft_text::units::grouped;
use ttft_text::warning::{Code, Warning};

pub struct BatchLimits {
    pub max_num_seqs: u32,
    pub max_num_batched_tokens: u32,
    pub max_model_len: u32,
    pub pool: KvPool,
}

impl BatchLimits {
    /// The limits under `[timing]`, where nothing is limited unless the scenario says so.
    pub fn stated(given: &spec::Engine, block_size: u32) -> Self {
        Self {
            max_num_seqs: given.max_num_seqs.map_or(UNLIMITED, Whole::u32),
            max_num_batched_tokens: given.max_num_batched_tokens.map_or(UNLIMITED, Whole::u32),
            max_model_len: given.max_model_len.map_or(UNLIMITED, Whole::u32),
            pool: KvPool {
                blocks: kv_blocks(given).unwrap_or(UNLIMITED_BLOCKS),
                block_size,
                window: Window::default(),
                most_sequences: UNLIMITED,
                bytes: f64::NAN,
                reserved_bytes: f64::NAN,
            },
        }
    }

    pub fn on_gpus(
        given: &spec::Engine,
        engine: &Engine,
        release: &Release,
        deployment: &Deployment,
        block_size: u32,
        notes: &mut Notes,
    ) -> Result<Self, Problem> {
        let defaults = release.limits(&deployment.gpu);
        let shares_limits = engine.divides_limits_by_dp && deployment.model.experts.is_some();
        let share = |limit: u32| u64::from(limit.div_ceil(if shares_limits { deployment.layout.dp } else { 1 }));
        let usual_batch =
            engine.drafting_num_seqs.filter(|_| deployment.draft_tokens > 0).unwrap_or(defaults.max_num_seqs);
        let max_model_len = max_model_len(given, deployment.model.context, notes);
        // An engine that is told not to chunk makes room for any prompt.
        let is_unchunked = engine.chunked_prefill && given.chunked_prefill == Some(false);
        let budget =
            Whole(share(defaults.max_num_batched_tokens).max(if is_unchunked { max_model_len.into() } else { 0 }));
        let max_num_batched_tokens =
            notes.or("engine.max_num_batched_tokens", given.max_num_batched_tokens, budget).u32();
        let (key, why_not) = ("engine.gpu_memory_utilization", "engine.kv_blocks gives the pool's size");
        let usual = Fraction(release.memory_fraction(&deployment.gpu, deployment.layout.dp));
        let fraction = notes.or_if(kv_blocks(given).is_none(), key, why_not, given.gpu_memory_utilization, usual).0;

        let allotment = Allotment {
            engine,
            overhead: release.overhead,
            fraction: if kv_blocks(given).is_some() { 1.0 } else { fraction },
            max_num_batched_tokens,
            max_num_seqs: given.max_num_seqs.unwrap_or(Whole(share(usual_batch))).u32(),
            is_batch_given: given.max_num_seqs.is_some(),
            prefix_caching: given.prefix_caching != Some(false),
            block_size,
            kv_blocks: kv_blocks(given),
        };
        let pool =
            allotment.pool(deployment, if notes.has("model.config") { "model.config" } else { "model.preset" })?;
        if pool.longest_sequence(2) < 2 && pool.window.state_blocks > 0 {
            let message = format!("one request's state alone takes {} blocks", grouped(pool.window.state_blocks));
            return Err(Problem::new("engine.kv_blocks", message, "raise this value, or remove the key"));
        }
        let max_num_seqs = allotment.max_num_seqs.min(pool.most_sequences);
        if given.max_num_seqs.is_some() && max_num_seqs < allotment.max_num_seqs {
            notes
                .assumptions
                .push("SGLang lowers engine.max_num_seqs to what its pool of states serves, which `ttft show` prints");
        }
        if pool.bytes + deployment.weight_bytes() > deployment.gpu.memory {
            notes.assumptions.push(
                "the GPU holds engine.kv_blocks, although they are larger than the memory that the weights leave",
            );
        }
        notes.or("engine.max_num_seqs", given.max_num_seqs, Whole(max_num_seqs.into()));
        Ok(Self { max_num_seqs, max_num_batched_tokens, max_model_len, pool })
    }
}

fn kv_blocks(given: &spec::Engine) -> Option<u64> {
    Some(given.kv_blocks?.0?.0)
}

fn max_model_len(given: &spec::Engine, context: u32, notes: &mut Notes) -> u32 {
    let tokens = notes.or("engine.max_model_len", given.max_model_len, Whole(context.into())).u32();
    if tokens > context {
        let message = format!(
            "engine.max_model_len is above the model's own {} tokens. An engine serves that only if the model's \
             positions are scaled: check that yours are, or lower it.",
            grouped(context)
        );
        notes.warnings.push(Warning::new(Code::BeyondContext, message));
    }
    tokens
}
