//! Some of a scenario's points, packed to be run on a machine that has none of its files.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use toml::Table;

use super::resolve::{Input, Known, Mention};
use super::sweep::{Assignment, Sweep};
use super::{Resolved, Scenario, Source};
use ttft_formats::trace;
use ttft_presets::CALIBRATION;
use ttft_text::error::Error;

#[derive(Deserialize, Serialize)]
pub struct PackedScenario {
    name: String,
    source: Source,
    base: Table,
    sweep: Sweep,
    changes: Vec<Assignment>,
    pub range: Range<usize>,
    /// The files that the points need. Their contents travel separately, in the same order.
    inputs: Vec<(Mention, Input)>,
}

/// The contents of files, kept so that each file is read once for all batches.
#[derive(Default)]
pub struct Contents(pub IndexMap<Mention, Arc<[u8]>>);

impl Scenario {
    /// Packs the points in `range`. Also returns the indices in `contents` of the files that these points need.
    pub fn pack(
        &self,
        points: &[Resolved],
        range: Range<usize>,
        contents: &mut Contents,
    ) -> Result<(PackedScenario, Vec<usize>), Error> {
        let mut inputs = IndexMap::new();
        for (mention, input, source) in points[range.clone()].iter().flat_map(|point| &point.inputs) {
            if !contents.0.contains_key(mention) {
                contents.0.insert(mention.clone(), source.bytes()?);
            }
            inputs.insert(mention.clone(), input.clone());
        }
        let places = inputs.keys().filter_map(|mention| contents.0.get_index_of(mention)).collect();
        let Self { name, source, base, sweep, changes, .. } = self.clone();
        Ok((PackedScenario { name, source, base, sweep, changes, range, inputs: inputs.into_iter().collect() }, places))
    }
}

impl PackedScenario {
    /// Returns the scenario and its packed points.
    /// The warnings about the scenario's keys are left out, because some of them depend on all the points.
    pub fn unpack(self, contents: Vec<Arc<[u8]>>) -> Result<(Scenario, Vec<Resolved>), Error> {
        let Self { name, source, base, sweep, changes, range, inputs } = self;
        let mut known = Known::default();
        for ((mention, input), bytes) in inputs.into_iter().zip(contents) {
            known.inputs.insert(mention, (input, trace::Source::Bytes(bytes)));
        }
        let scenario = Scenario {
            name,
            source,
            file: None,
            folder: PathBuf::new(),
            base,
            sweep,
            changes,
            set_aside: Vec::new(),
            known,
        };
        let mut points = scenario.resolve(&scenario.variants()?[range], &CALIBRATION)?;
        points.iter_mut().for_each(|point| point.warnings.clear());
        Ok((scenario, points))
    }
}
