//! The CUDA graphs that an engine captures.

use ttft_sim::cost::Graphs;

use super::Notes;
use super::batch_limits::BatchLimits;
use crate::spec;
use crate::values::Whole;
use ttft_presets::{Engine, Release};

/// `tags` describe the deployment and its pool.
pub fn resolve(
    given: &spec::Engine,
    (engine, release): (&Engine, &Release),
    limits: &BatchLimits,
    tags: &[String],
    notes: &mut Notes,
) -> Graphs {
    let (is_on, why_not) = (notes.or("engine.cuda_graphs", given.cuda_graphs, true), "engine.cuda_graphs is false");
    let drafts = given.speculation.and_then(|given| given.0).map_or(0, |speculation| speculation.draft_tokens.0);
    let usual = release.graph_tokens(tags, u64::from(limits.max_num_seqs) * (1 + drafts));
    let usual = Whole(usual.min(limits.max_num_batched_tokens.into()));
    let prompt_tokens = notes.or_if(is_on, "engine.graph_tokens", why_not, given.graph_tokens, usual).0;
    notes.unused_unless(is_on, "engine.graph_batch_sizes", why_not);
    if !is_on {
        return Graphs::default();
    }
    let mut batch_sizes = match &given.graph_batch_sizes {
        Some(sizes) => sizes.iter().map(|size| size.u32()).collect(),
        // An operator is assumed to capture graphs up to the largest batch that may run.
        None => engine.graph_sizes(limits.max_num_seqs),
    };
    batch_sizes.sort_unstable();
    Graphs { batch_sizes, prompt_tokens }
}
