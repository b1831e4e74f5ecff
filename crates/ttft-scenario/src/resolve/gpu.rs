//! `[hardware]`: a preset with any of its figures changed, or a GPU of the user's own.

use ttft_sim::cost::{Format, Gpu, Layout, Weights};

use super::{Notes, preset};
use crate::spec::Hardware;
use crate::values::{Positive, Whole};
use ttft_presets::GPUS;
use ttft_text::error::{Problem, suggest};
use ttft_text::units::{Bytes, Speed};

/// Returns the GPU's name, and its figures. `not_on` is the tag of the GPUs that the engine does not run on.
pub fn resolve(
    given: &Hardware,
    weights: &Weights,
    layout: Layout,
    not_on: Option<&str>,
    notes: &mut Notes,
) -> Result<(String, Gpu), Problem> {
    let name = given.gpu.as_deref().unwrap_or("custom");
    let has_figures = given.memory.is_some() || given.memory_bandwidth.is_some() || given.bf16_tflops.is_some();
    let (name, start) = match (preset("hardware.gpu", name, &GPUS), &given.like) {
        (Ok((name, preset)), _) => {
            notes.unused_unless(false, "hardware.like", "hardware.gpu is a preset itself");
            (name, preset.clone())
        }
        (Err(_), Some(like)) => {
            let (like, preset) = preset("hardware.like", like, &GPUS)?;
            // The peaks of narrow formats keep their ratio to that of 16 bits.
            let faster = given.bf16_tflops.map_or(1.0, |tflops| tflops.0 / preset.bf16_tflops);
            let [fp8_tflops, fp4_tflops, int8_tflops] =
                [preset.fp8_tflops, preset.fp4_tflops, preset.int8_tflops].map(|peak| Some(faster * peak?));
            let source = format!("{name}, timed as the preset {like}");
            (name, Gpu { source, fp8_tflops, fp4_tflops, int8_tflops, ..preset.clone() })
        }
        (Err(_), None) if has_figures => (name, own(name, given, layout, not_on, notes)?),
        (Err(unknown), None) if given.gpu.is_some() => return Err(unknown),
        (Err(_), None) => {
            return Err(Problem::new(
                "hardware.gpu",
                "this key is missing",
                "add gpu = \"h100\"; `ttft list` has the names",
            ));
        }
    };
    Ok((name.to_owned(), changed(given, start, weights, layout, notes)))
}

/// A GPU that the scenario describes in full. It takes its kernels' efficiencies from the preset with the nearest figures.
fn own(name: &str, given: &Hardware, layout: Layout, not_on: Option<&str>, notes: &mut Notes) -> Result<Gpu, Problem> {
    let missing = |key: &str| {
        let presets = suggest(name, GPUS.keys().map(String::as_str));
        let remedy =
            format!("add it from the datasheet, or name a similar preset as hardware.like; or use a preset: {presets}");
        Problem::new(format!("hardware.{key}"), format!("this figure is missing, and `{name}` is not a preset"), remedy)
    };
    let memory = given.memory.ok_or_else(|| missing("memory"))?.0;
    let memory_bandwidth = given.memory_bandwidth.ok_or_else(|| missing("memory_bandwidth"))?.0;
    let bf16_tflops = given.bf16_tflops.ok_or_else(|| missing("bf16_tflops"))?.0;
    let link = given.scale_up_bandwidth.or((layout.gpus() == 1).then_some(Speed(1.0)));
    // The memory's size says less of a GPU's kind than its speeds do.
    let distance = |gpu: &Gpu| {
        let apart = |own: f64, other: f64| (own / other).ln().abs();
        apart(memory_bandwidth, gpu.memory_bandwidth)
            + apart(bf16_tflops, gpu.bf16_tflops)
            + 0.1 * apart(memory, gpu.memory)
    };
    let usable = GPUS.iter().filter(|(_, gpu)| gpu.tags.iter().all(|tag| Some(tag.as_str()) != not_on));
    let (like, nearest) = usable.min_by(|a, b| distance(a.1).total_cmp(&distance(b.1))).expect("there are presets");
    notes
        .assumptions
        .push("a GPU of your own has the kernels, node, NIC and host link of the nearest preset (see hardware.like)");
    Ok(Gpu {
        source: format!("{name}, from the scenario's figures, timed as the preset {like}"),
        memory,
        memory_bandwidth,
        bf16_tflops,
        fp8_tflops: None,
        fp4_tflops: None,
        int8_tflops: None,
        scale_up_bandwidth: link.ok_or_else(|| missing("scale_up_bandwidth"))?.0,
        ..nearest.clone()
    })
}

fn changed(given: &Hardware, preset: Gpu, weights: &Weights, layout: Layout, notes: &mut Notes) -> Gpu {
    let (alone, other_format) = ("a replica has one GPU", "the weights have another format");
    let is_shared = layout.gpus() > 1;
    let domain = Whole(preset.scale_up_domain.into());
    let scale_up_domain =
        notes.or_if(is_shared, "hardware.scale_up_domain", alone, given.scale_up_domain, domain).u32();
    let is_wide = layout.gpus() > scale_up_domain;
    let has =
        |format: Format| [weights.attention, weights.mlp, weights.experts].iter().any(|part| part.format == format);
    let is_fp4 = has(Format::Nvfp4) || has(Format::Mxfp4);
    let mut tflops = |applies, key, given: Option<Positive>, preset: Option<f64>| {
        notes.or_if(applies, key, other_format, given.map(|tflops| Some(tflops.0)), preset)
    };
    Gpu {
        fp8_tflops: tflops(has(Format::Fp8), "hardware.fp8_tflops", given.fp8_tflops, preset.fp8_tflops),
        fp4_tflops: tflops(is_fp4, "hardware.fp4_tflops", given.fp4_tflops, preset.fp4_tflops),
        int8_tflops: tflops(has(Format::Int8), "hardware.int8_tflops", given.int8_tflops, preset.int8_tflops),
        bf16_tflops: notes.or("hardware.bf16_tflops", given.bf16_tflops, Positive(preset.bf16_tflops)).0,
        memory: notes.or("hardware.memory", given.memory, Bytes(preset.memory)).0,
        memory_bandwidth: notes
            .or("hardware.memory_bandwidth", given.memory_bandwidth, Speed(preset.memory_bandwidth))
            .0,
        scale_up_bandwidth: notes
            .or_if(
                is_shared,
                "hardware.scale_up_bandwidth",
                alone,
                given.scale_up_bandwidth,
                Speed(preset.scale_up_bandwidth),
            )
            .0,
        nic_bandwidth: notes
            .or_if(
                is_wide,
                "hardware.nic_bandwidth",
                "a replica fits in one node",
                given.nic_bandwidth,
                Speed(preset.nic_bandwidth),
            )
            .0,
        scale_up_domain,
        ..preset
    }
}
