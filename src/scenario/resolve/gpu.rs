//! `[hardware]`: a preset with any of its figures changed, or a GPU of the user's own.

use ttft_sim::cost::{Format, Gpu, Layout};

use super::{Notes, preset};
use crate::error::{Problem, suggest};
use crate::presets::GPUS;
use crate::scenario::spec::Hardware;
use crate::scenario::values::{Positive, Whole};
use crate::units::{Bytes, Speed};

/// Its name, and its figures.
pub fn resolve(given: &Hardware, weights: Format, layout: Layout, notes: &mut Notes) -> Result<(String, Gpu), Problem> {
    let name = given.gpu.as_deref().unwrap_or("custom");
    let (name, start) = match preset("hardware.gpu", name, &GPUS) {
        Ok((name, preset)) => (name, preset.clone()),
        Err(_) if given.memory.is_some() || given.memory_bandwidth.is_some() || given.bf16_tflops.is_some() => {
            (name, own(name, given, layout, notes)?)
        }
        Err(unknown) if given.gpu.is_some() => return Err(unknown),
        Err(_) => {
            return Err(Problem::new("hardware.gpu", "it is missing", "add gpu = \"h100\"; `ttft list` has the names"));
        }
    };
    Ok((name.to_owned(), changed(given, start, weights, layout, notes)))
}

/// It has no tags, and so the efficiencies that are common to all GPUs.
fn own(name: &str, given: &Hardware, layout: Layout, notes: &mut Notes) -> Result<Gpu, Problem> {
    let missing = |key: &str| {
        let remedy =
            format!("add it from the datasheet; or use a preset: {}", suggest(name, GPUS.keys().map(String::as_str)));
        Problem::new(format!("hardware.{key}"), format!("it is missing, and `{name}` is no preset"), remedy)
    };
    let usual = &GPUS["h100"];
    notes.assumptions.push("a GPU of your own reaches the usual shares of its datasheet's peaks, and has an H100's node, NIC and host link unless they are given");
    Ok(Gpu {
        source: format!("{name}, from the scenario's figures"),
        tags: Vec::new(),
        memory: given.memory.ok_or_else(|| missing("memory"))?.0,
        memory_bandwidth: given.memory_bandwidth.ok_or_else(|| missing("memory_bandwidth"))?.0,
        bf16_tflops: given.bf16_tflops.ok_or_else(|| missing("bf16_tflops"))?.0,
        fp8_tflops: None,
        fp4_tflops: None,
        scale_up_bandwidth: given
            .scale_up_bandwidth
            .or((layout.gpus() == 1).then_some(Speed(1.0)))
            .ok_or_else(|| missing("scale_up_bandwidth"))?
            .0,
        ..usual.clone()
    })
}

fn changed(given: &Hardware, preset: Gpu, weights: Format, layout: Layout, notes: &mut Notes) -> Gpu {
    let (alone, other_format) = ("a replica has one GPU", "the weights have another format");
    let is_shared = layout.gpus() > 1;
    let domain = Whole(preset.scale_up_domain.into());
    let scale_up_domain =
        notes.or_if(is_shared, "hardware.scale_up_domain", alone, given.scale_up_domain, domain).u32();
    let is_wide = layout.gpus() > scale_up_domain;
    let is_fp4 = matches!(weights, Format::Nvfp4 | Format::Mxfp4);
    let mut tflops = |applies, key, given: Option<Positive>, preset: Option<f64>| {
        notes.or_if(applies, key, other_format, given.map(|tflops| Some(tflops.0)), preset)
    };
    Gpu {
        fp8_tflops: tflops(weights == Format::Fp8, "hardware.fp8_tflops", given.fp8_tflops, preset.fp8_tflops),
        fp4_tflops: tflops(is_fp4, "hardware.fp4_tflops", given.fp4_tflops, preset.fp4_tflops),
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
