//! The data files that are compiled in: models, GPUs and the step-time constants.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::de::DeserializeOwned;

use crate::cost::{Calibration, Gpu, Model};

pub static MODELS: LazyLock<BTreeMap<String, Model>> = LazyLock::new(|| parse(include_str!("models.toml")));
pub static GPUS: LazyLock<BTreeMap<String, Gpu>> = LazyLock::new(|| parse(include_str!("gpus.toml")));
pub static CALIBRATION: LazyLock<Calibration> = LazyLock::new(|| parse(include_str!("constants.toml")));

fn parse<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("a compiled-in preset is valid")
}
