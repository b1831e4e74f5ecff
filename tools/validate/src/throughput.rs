//! Published throughput of wide expert parallelism, against single steps of ours.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use ttft_sim::cost::{BatchShape, StepTime, StepTimer};

use super::measurement::{Figures, Measurement, STEPS_GROUP};
use ttft_presets::Calibration;
use ttft_scenario::{Resolved, Scenario};
use ttft_text::error::Error;

const ROWS: &str = "validation/fleet.toml";
const MODEL: &str =
    "model.preset = 'deepseek-r1'\nworkload = { rate = 1, requests = 1, prompt_tokens = 1, answer_tokens = 1 }";
/// The figure under which a row becomes a measurement. It holds a GPU's milliseconds per token.
pub const FIGURE: &str = "tpot_mean";

#[derive(Deserialize)]
struct File {
    setups: BTreeMap<String, Vec<String>>,
    rows: Vec<Row>,
}

#[derive(Deserialize)]
pub struct Row {
    pub source: String,
    pub name: String,
    setup: String,
    pub gpus: u32,
    step: Step,
    pub measured: f64,
    /// The number of GPUs that `measured` is for, if it is in tokens a second. `None` means that it is a ratio.
    pub per_gpus: Option<f64>,
    #[serde(default)]
    set: Vec<String>,
    #[serde(default)]
    without: Vec<String>,
    #[serde(default)]
    pub assumed: String,
}

/// One step of a rank: a number of prompts or of decodes, each of `tokens` tokens.
/// Without a count, decodes fill the rank's KV memory.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    prompts: Option<u32>,
    decodes: Option<u32>,
    tokens: u32,
}

pub fn read(root: &Path) -> Result<Vec<Row>, Error> {
    let File { setups, mut rows } = super::read_toml(&root.join(ROWS))?;
    for row in &mut rows {
        let kernel = if row.step.prompts.is_some() { "normal" } else { "low-latency" };
        let own = [
            format!("engine.dp={}", row.gpus),
            format!("engine.ep={}", row.gpus),
            format!("engine.all_to_all={kernel}"),
        ];
        row.set = [&own[..], &setups[&row.setup], &row.set].concat();
    }
    Ok(rows)
}

/// Applies changes from `fleet.toml`, which writes them as `--set` does.
fn changed(mut scenario: Scenario, flags: &[String]) -> Result<Scenario, Error> {
    flags.iter().try_for_each(|flag| scenario.set(flag).map(drop))?;
    Ok(scenario)
}

impl Row {
    fn scenario(&self) -> Result<Scenario, Error> {
        changed(Scenario::from_toml(&self.name, MODEL)?, &self.set)
    }

    /// The row as a measurement, or `None` if the row is a ratio.
    pub fn measurement(&self) -> Result<Option<Measurement>, Error> {
        let scenario = self.scenario()?.to_toml("").parse().expect("a scenario's text is TOML");
        Ok(self.per_gpus.map(|gpus| Measurement {
            id: format!("{}: {}", self.source, self.name),
            series: self.source.clone(),
            group: STEPS_GROUP.to_owned(),
            source: self.source.split('-').next().unwrap_or_default().to_owned(),
            scenario,
            measured_ms: Figures::from([(FIGURE.to_owned(), 1e3 * gpus / self.measured)]),
            peers_ms: BTreeMap::new(),
            step: Some(self.step),
        }))
    }

    pub fn predict(&self, calibration: &Calibration) -> Result<f64, Error> {
        let rate = |scenario: Scenario| Ok::<_, Error>(self.step.tokens_per_s(&scenario.points_with(calibration)?[0]));
        let own = rate(self.scenario()?)?;
        Ok(match self.per_gpus {
            Some(gpus) => own * gpus,
            None => own / rate(changed(self.scenario()?, &self.without)?)?,
        })
    }
}

impl Step {
    /// The tokens per second on each GPU.
    pub fn tokens_per_s(self, point: &Resolved) -> f64 {
        let (pool, mut shape) = (&point.setup.primary().pool, BatchShape::default());
        let tokens = if let Some(prompts) = self.prompts {
            (0..prompts).for_each(|_| shape.add_chunk(0, self.tokens));
            f64::from(prompts * self.tokens)
        } else {
            let room = pool.scheduler.kv_blocks * u64::from(pool.scheduler.block_size) / u64::from(self.tokens);
            let (drafts, yields) =
                pool.scheduler.speculation.map_or((0, 1.0), |its| (its.draft_tokens, its.acceptance_length));
            (0..self.decodes.unwrap_or(room as u32)).for_each(|_| shape.add_decode(self.tokens, drafts));
            f64::from(shape.decodes) * yields
        };
        let (shapes, mut time) = (vec![shape; pool.scheduler.ranks as usize], StepTime::default());
        StepTimer::new(&pool.cost).time(&shapes, &mut time);
        tokens / time.duration(time.slowest(&shapes, 0)).secs()
    }
}
