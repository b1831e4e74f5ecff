//! The data files that are compiled in: models, GPUs, engines, the step-time constants, and
//! what has been measured.

mod engines;
mod names;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use engines::{Engine, Release, ShareOf, Version};
pub use names::{Named, essence, find};
use serde::de::DeserializeOwned;

use crate::cost::{Calibration, Gpu, Model};
use crate::trust::Coverage;

pub static MODELS: LazyLock<BTreeMap<String, Model>> = LazyLock::new(|| parse(include_str!("models.toml")));
pub static GPUS: LazyLock<BTreeMap<String, Gpu>> = LazyLock::new(|| parse(include_str!("gpus.toml")));
pub static ENGINES: LazyLock<BTreeMap<String, Engine>> = LazyLock::new(|| parse(include_str!("engines.toml")));
pub static COVERAGE: LazyLock<Coverage> = LazyLock::new(|| parse(include_str!("coverage.toml")));
pub static CALIBRATION: LazyLock<Calibration> = LazyLock::new(|| parse(include_str!("constants.toml")));

fn parse<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("a compiled-in preset is valid")
}
