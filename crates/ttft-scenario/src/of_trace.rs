//! A trace by itself, for `ttft show`.

use std::path::Path;

use toml::{Table, Value};

use super::{MOST_BYTES, Resolved, Scenario, keys};
use ttft_formats::text;
use ttft_text::error::Error;

impl Scenario {
    /// Whether a path names a file of requests, and not a scenario.
    pub fn is_trace(path: &Path) -> bool {
        let is_toml = || text::read(path, MOST_BYTES).is_ok_and(|bytes| text::decode(&bytes).parse::<Table>().is_ok());
        path.is_file() && path.extension().is_none_or(|ending| !ending.eq_ignore_ascii_case("toml")) && !is_toml()
    }

    /// A minimal scenario that replays a trace, so that the trace can be described.
    pub fn of_trace(path: &Path) -> Result<Self, Error> {
        let path = Value::from(path.display().to_string());
        Self::from_toml("trace", &format!("timing.step = '1ms'\nworkload.trace = {path}"))
    }

    /// The first point of a scenario with a trace. If the trace has no times, a concurrency of 1 is added as its load.
    pub fn with_any_load(&self) -> Result<Resolved, Error> {
        let mut loaded = self.clone();
        keys::insert(&mut loaded.base, "workload.concurrency", 1.into()).ok();
        self.point().or_else(|error| loaded.point().map_err(|_| error))
    }
}
