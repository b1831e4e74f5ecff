//! The library's view of a scenario. The type in `ttft-scenario` has many more methods, which any release may change.

use std::path::Path;

use ttft_study::calibrate::with_fresh_profiles;

use crate::builtin::BUILT_IN;
use crate::{Error, Options, Results, Router};

/// A deployment, its traffic and what to sweep. `docs/scenario.md` lists the keys.
#[derive(Clone, Debug)]
pub struct Scenario {
    keys: ttft_scenario::Scenario,
    router: Option<Box<dyn Router>>,
}

impl Scenario {
    /// Reads a scenario file, or takes the built-in scenario of that name.
    pub fn load(path_or_name: impl AsRef<Path>) -> Result<Self, Error> {
        ttft_scenario::Scenario::load(path_or_name.as_ref(), BUILT_IN).map(Self::of)
    }

    /// Reads a scenario from its text. Paths in it are relative to the working directory.
    pub fn from_toml(name: &str, text: &str) -> Result<Self, Error> {
        ttft_scenario::Scenario::from_toml(name, text).map(Self::of)
    }

    /// Changes one key, as `--set KEY=VALUE` does. The value holds for every point: a sweep over
    /// that key ends, and keys that conflict with it are dropped.
    pub fn set(&mut self, assignment: &str) -> Result<&mut Self, Error> {
        self.keys.set(assignment)?;
        Ok(self)
    }

    /// Lets `router` choose the replica that computes each prompt, in place of `fleet.router` or `prefill.router`.
    /// Every simulation starts with a clone of it. Fallback providers keep their own routers.
    pub fn route_with(&mut self, router: impl Router + 'static) -> &mut Self {
        self.router = Some(Box::new(router));
        self
    }

    /// Checks every point, and then simulates them in parallel. Nothing is written.
    pub fn run(&self, options: Options) -> Result<Results, Error> {
        let scenario = with_fresh_profiles(self.keys.clone());
        let mut points = scenario.points()?;
        if let Some(router) = &self.router {
            points.iter_mut().for_each(|point| point.setup.providers[0].entry_mut().route_with(router.clone()));
        }
        ttft_study::run(&scenario, &points, options, &())
    }

    fn of(keys: ttft_scenario::Scenario) -> Self {
        Self { keys, router: None }
    }
}
