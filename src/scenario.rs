//! The library's view of a scenario. The type in `ttft-scenario` has many more methods, which any release may change.

use std::path::Path;

use ttft_study::calibrate::with_fresh_profiles;

use crate::builtin::BUILT_IN;
use crate::{Error, Options, Results};

/// A deployment, its traffic and what to sweep. `docs/scenario.md` lists the keys.
#[derive(Clone, Debug)]
pub struct Scenario(ttft_scenario::Scenario);

impl Scenario {
    /// Reads a scenario file, or takes the built-in scenario of that name.
    pub fn load(path_or_name: impl AsRef<Path>) -> Result<Self, Error> {
        ttft_scenario::Scenario::load(path_or_name.as_ref(), BUILT_IN).map(Self)
    }

    /// Reads a scenario from its text. Paths in it are relative to the working directory.
    pub fn from_toml(name: &str, text: &str) -> Result<Self, Error> {
        ttft_scenario::Scenario::from_toml(name, text).map(Self)
    }

    /// Changes one key, as `--set KEY=VALUE` does. The value holds for every point: a sweep over
    /// that key ends, and keys that conflict with it are dropped.
    pub fn set(&mut self, assignment: &str) -> Result<&mut Self, Error> {
        self.0.set(assignment)?;
        Ok(self)
    }

    /// Checks every point, and then simulates them in parallel. Nothing is written.
    pub fn run(&self, options: Options) -> Result<Results, Error> {
        let scenario = with_fresh_profiles(self.0.clone());
        ttft_study::run(&scenario, &scenario.points()?, options, &())
    }
}
