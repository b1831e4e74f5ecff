//! Holds the simulator against published measurements, and fits its constants to them.

mod calibration;
mod fit;
mod measurement;
mod page;
mod score;
#[cfg(test)]
mod tests;
mod throughput;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use fit::Slopes;
use measurement::{Figures, Measurement};
use rayon::prelude::*;

use crate::error::Error;
use crate::presets::{Calibration, Coverage, Field, Version};
use crate::scenario::Deployed;

const POINTS: &str = "validation/points.jsonl";
const CONSTANTS: &str = "src/presets/constants.toml";
const COVERAGE: &str = "src/presets/coverage.toml";
const FIT_ROUNDS: usize = 2;
const STEPS: usize = 6;
const SERIES_FOLDS: usize = 8;

/// Every point as predicted by constants that were fitted with it, and without.
pub struct Predictions {
    fitted: Vec<Figures>,
    without_series: Vec<Figures>,
    without_model: Vec<Figures>,
    without_gpu: Vec<Figures>,
}

/// Rewrites `coverage.toml`, and the figures in the pages on accuracy and calibration.
/// With `refit`, the constants are fitted again first.
pub fn validate(root: &Path, refit: bool) -> Result<String, Error> {
    let (points, rows) = (measurements(root)?, throughput::read(root)?);
    let text = read(&root.join(CONSTANTS))?;
    let mut calibration: Calibration =
        toml::from_str(&text).map_err(|cause| Error::io("read", &root.join(CONSTANTS), cause))?;
    if refit {
        let all: Vec<usize> = (0..points.len()).collect();
        for _ in 0..FIT_ROUNDS {
            calibration = Slopes::measure(&points, &calibration)?.descend(&points, &all, &calibration, STEPS)?;
        }
        write(&root.join(CONSTANTS), with_values(&text, &calibration))?;
        return validate(root, false);
    }

    let slopes = Slopes::measure(&points, &calibration)?;
    let series: BTreeSet<&str> = points.iter().map(|point| point.series.as_str()).collect();
    let fold = |point: &Measurement| (series.range(..point.series.as_str()).count() % SERIES_FOLDS).to_string();
    let fits_without = |part: &dyn Fn(&Measurement) -> String| left_out(&points, &slopes, &calibration, part);
    let as_built = for_all(&points, &calibration);
    let without_gpu = fits_without(&|point| point.word("hardware", "gpu").to_owned())?;
    let predictions = Predictions {
        fitted: predict(&points, &as_built)?,
        without_series: predict(&points, &fits_without(&fold)?)?,
        without_model: predict(&points, &fits_without(&|point| point.word("model", "preset").to_owned())?)?,
        without_gpu: predict(&points, &without_gpu)?,
    };
    let coverage = coverage(&points, &predictions, &calibration)?;
    let header = "# What has been measured. `cargo run --release --features validation --example validate` writes this file.\n\n";
    write(&root.join(COVERAGE), header.to_owned() + &toml::to_string(&coverage).expect("coverage is plain data"))?;
    let rows = rows.into_iter().map(|row| Ok((row.predict(&calibration)?, row))).collect::<Result<Vec<_>, Error>>()?;
    let starts = [("this series", as_built.as_slice()), ("no run on this GPU", &without_gpu)];
    page::fill(&root.join("docs/calibration.md"), &[("predictions", calibration::table(&points, starts)?)])?;
    page::rewrite(root, &points, &predictions, &coverage, &rows)
}

fn measurements(root: &Path) -> Result<Vec<Measurement>, Error> {
    let mut points = measurement::read(&root.join(POINTS))?;
    for row in throughput::read(root)? {
        points.extend(row.measurement()?);
    }
    Ok(points)
}

fn for_all(points: &[Measurement], calibration: &Calibration) -> Vec<Arc<Calibration>> {
    std::iter::repeat_n(Arc::new(calibration.clone()), points.len()).collect()
}

/// Predicts each point with its own set of constants.
fn predict(points: &[Measurement], calibrations: &[Arc<Calibration>]) -> Result<Vec<Figures>, Error> {
    points.par_iter().zip(calibrations).map(|(point, calibration)| point.predict(calibration)).collect()
}

/// For each point, the constants that are fitted without any point of the same `part`.
fn left_out(
    points: &[Measurement],
    slopes: &Slopes,
    start: &Calibration,
    part: &dyn Fn(&Measurement) -> String,
) -> Result<Vec<Arc<Calibration>>, Error> {
    let (parts, mut fits): (Vec<String>, _) = (points.iter().map(part).collect(), BTreeMap::new());
    for absent in parts.iter().collect::<BTreeSet<_>>() {
        let chosen: Vec<usize> = (0..points.len()).filter(|&at| parts[at] != *absent).collect();
        fits.insert(absent, Arc::new(slopes.descend(points, &chosen, start, STEPS)?));
    }
    Ok(parts.iter().map(|part| Arc::clone(&fits[part])).collect())
}

fn coverage(points: &[Measurement], predictions: &Predictions, calibration: &Calibration) -> Result<Coverage, Error> {
    let mut by_field = BTreeMap::<_, Vec<_>>::new();
    for (at, point) in points.iter().enumerate().filter(|(_, point)| point.step.is_none()) {
        let subject = point.resolve(calibration)?.1.subjects.remove(0);
        let deployed = subject.deployed.expect("a measurement has a GPU");
        by_field
            .entry((deployed.kind, deployed.gpu.clone(), subject.engine, subject.prefill.is_some()))
            .or_default()
            .push((at, subject.version, deployed));
    }
    let field = |((kind, gpu, engine, has_prefill_pool), members): (_, Vec<(usize, Version, Deployed)>)| {
        let versions: BTreeSet<_> = members.iter().map(|member| member.1).collect();
        let workloads = || members.iter().map(|member| &points[member.0].scenario["workload"]);
        let longest = |lengths: &toml::Value| lengths.get("max").unwrap_or(lengths).as_integer();
        let mut prompts: Vec<i64> = workloads().filter_map(|workload| longest(&workload["prompt_tokens"])).collect();
        prompts.sort_unstable();
        let errors = |predicted: &[Figures]| {
            score::errors(members.iter().map(|member| (&points[member.0], &predicted[member.0])))
        };
        Field {
            gpu,
            engine,
            kind,
            has_prefill_pool,
            measurements: members.len(),
            versions: [versions.first(), versions.last()].map(|version| *version.expect("a field has a member")),
            weights: members.iter().map(|member| member.2.weights).collect::<BTreeSet<_>>().into_iter().collect(),
            has_open_loop: workloads().any(|workload| workload.get("rate").is_some()),
            has_dp: members.iter().any(|member| member.2.layout.dp > 1),
            most_gpus: members.iter().map(|member| member.2.layout.gpus()).max().unwrap_or(1),
            longest_prompt: prompts[(prompts.len() - 1) * 9 / 10] as u32,
            error_pct: errors(&predictions.without_series),
            other_model_pct: errors(&predictions.without_model),
        }
    };
    let unseen = points.iter().zip(&predictions.without_model).chain(points.iter().zip(&predictions.without_gpu));
    let models: BTreeSet<String> = points.iter().map(|point| point.word("model", "preset").to_owned()).collect();
    Ok(Coverage {
        unseen_pct: score::errors(unseen.filter(|(point, _)| !point.has_prefill_pool() && point.step.is_none())),
        unseen_pools_pct: score::errors(
            points.iter().zip(&predictions.without_gpu).filter(|(point, _)| point.has_prefill_pool()),
        ),
        models: models.into_iter().collect(),
        fields: by_field.into_iter().map(field).collect(),
    })
}

/// The text of `constants.toml` with new values, and its comments and order as they were.
fn with_values(text: &str, calibration: &Calibration) -> String {
    let rewritten = |line: &str| {
        let (name, factors) = calibration.0.get_key_value(line.split_once(" = {")?.0)?;
        let mut factors: Vec<(&String, &f64)> = factors.iter().collect();
        factors.sort_by_key(|(factor, _)| *factor != "base");
        let key = |factor: &str| if factor.contains(['+', '>']) { format!("{factor:?}") } else { factor.to_owned() };
        let factors: Vec<String> = factors
            .iter()
            .map(|(factor, value)| format!("{} = {}", key(factor), crate::units::short(**value)))
            .collect();
        Some(format!("{name} = {{ {} }}", factors.join(", ")))
    };
    text.lines().map(|line| rewritten(line).unwrap_or_else(|| line.to_owned()) + "\n").collect()
}

fn read(path: &Path) -> Result<String, Error> {
    std::fs::read_to_string(path).map_err(|cause| Error::io("read", path, cause))
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Error> {
    std::fs::write(path, content).map_err(|cause| Error::io("write", path, cause))
}
