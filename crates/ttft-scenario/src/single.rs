//! One point as a scenario of its own, for the studies that change it and run it again.

use toml::{Table, Value};

use super::json_schema::keys_of;
use super::source::Origin;
use super::sweep::{Assignment, Sweep};
use super::{Edit, Kernels, PoolEdit, Resolved, Scenario, keys, resolve};
use ttft_presets::CALIBRATION;
use ttft_text::error::{Error, suggest};

/// A point of a scenario, and its `case` and swept values there.
#[derive(Clone, Debug)]
pub struct Single {
    pub params: Table,
    pub scenario: Scenario,
}

impl Single {
    /// The point with these changes, which join its `params`.
    pub fn with(&self, edits: &[Edit]) -> Result<Self, Error> {
        let mut params = self.params.clone();
        params.extend(edits.iter().map(Edit::entry));
        Ok(Self { params, scenario: self.scenario.with(edits)? })
    }
}

impl Scenario {
    /// Leaves out all cases but this one.
    pub fn choose_case(&mut self, name: &str) -> Result<(), Error> {
        let names = self.case_names();
        if !names.iter().any(|known| known == name) {
            let remedy = if names.is_empty() {
                "leave --case out, since the scenario has no [cases]".to_owned()
            } else {
                suggest(name, names.iter().map(String::as_str))
            };
            return Err(Error::input(format!("--case {name}: {} has no such case", self.name), remedy));
        }
        self.sweep.keep_case(name);
        Ok(())
    }

    pub fn case_names(&self) -> Vec<String> {
        self.sweep.case_names().map(String::from).collect()
    }

    /// Each of the scenario's points as a `Single`.
    /// Bad input is refused as in `points`, but a model need not fit its GPUs yet.
    pub fn singles(&self) -> Result<Vec<Single>, Error> {
        let (variants, mut files) = (self.variants()?, self.files());
        let single = |(at, variant): (usize, &super::sweep::Variant)| {
            let given = match resolve::resolve(&self.base, variant, &CALIBRATION, &mut files) {
                Ok(_) | Err(resolve::Fault::Unfit(_)) => resolve::given(&self.base, variant),
                Err(fault) => return Err(self.error_of(fault, variant, at > 0)),
            };
            let base = given.map_err(|problem| self.locate_in(&problem, variant, at > 0))?;
            let scenario = Self { base, sweep: Sweep::default(), known: files.known.clone(), ..self.clone() };
            Ok(Single { params: variant.params.clone(), scenario })
        };
        variants.iter().enumerate().map(single).collect()
    }

    /// A copy with these changes, which displace other keys without a warning.
    pub fn with(&self, edits: &[Edit]) -> Result<Self, Error> {
        let mut copy = Self { changes: Vec::new(), ..self.clone() };
        for edit in edits {
            let (key, value) = edit.entry();
            copy.apply(Assignment { key, value, origin: Origin::Flag(edit.to_string()) })?;
        }
        Ok(Self { changes: self.changes.clone(), set_aside: Vec::new(), ..copy })
    }

    /// The one point of a `Single`'s scenario.
    pub fn sole(&self) -> Result<Resolved, Error> {
        Ok(self.points()?.remove(0))
    }

    /// A `Single`'s scenario with its two pools joined into one. The first result has the decode pool's engine.
    /// A second has the prefill pool's engine, if that differs.
    pub fn colocated(&self) -> Result<Vec<Self>, Error> {
        let Some(prefill) = self.given("prefill").and_then(Value::as_table) else { return Ok(Vec::new()) };
        let own: Vec<Edit> = moved(prefill, "engine", &keys_of("engine")).collect();
        let replicas = self.sole()?.setup.primary().replicas();
        let merged = self.one_pool(replicas[0].max(replicas[1]));
        let engines = [Some(Vec::new()), (!own.is_empty()).then_some(own)];
        engines.into_iter().flatten().map(|engine| self.with(&engine)?.with(&merged)).collect()
    }

    /// The changes that join a `Single`'s two pools.
    /// The joined pool has the prefill pool's router, which finds the cache hits, and the failures of both pools.
    pub fn one_pool(&self, replicas: u32) -> Vec<Edit> {
        let Some(prefill) = self.given("prefill").and_then(Value::as_table) else { return Vec::new() };
        let mut changes = vec![Edit::NoPrefillPool, PoolEdit::Replicas(replicas).into()];
        changes.extend(moved(prefill, "fleet", &["router", "cache_weight", "scorers", "load_refresh"]));
        let failures = self.given("failures").and_then(Value::as_table).into_iter().flatten();
        let of_prefill = failures.filter(|(_, failure)| failure.get("pool").and_then(Value::as_str) == Some("prefill"));
        changes.extend(of_prefill.map(|(name, _)| Edit::Copied(format!("failures.{name}.pool"), "decode".into())));
        let down = |key: &str| self.given(key).and_then(Value::as_integer).unwrap_or(0);
        changes.extend(
            (down("prefill.down") > down("fleet.down")).then(|| PoolEdit::Down(down("prefill.down") as u32).into()),
        );
        // A single pool needs both all-to-all kernels.
        let has_kernel = self.given("engine.all_to_all").or(prefill.get("all_to_all")).is_some();
        changes.extend(has_kernel.then(|| PoolEdit::AllToAll(Kernels::Auto).into()));
        changes
    }

    /// A key's value as the scenario gives it, without defaults.
    pub fn given(&self, key: &str) -> Option<&Value> {
        keys::get(&self.base, key)
    }

    /// A `Single`'s keys as a file that runs from any folder, with another description.
    pub fn to_toml(&self, description: &str) -> String {
        let mut table = Table::from_iter([("description".to_owned(), description.into())]);
        table.extend(self.base.clone().into_iter().filter(|(key, _)| key != "description"));
        keys::anchor_paths(&mut table, &self.folder);
        keys::to_toml(&table)
    }
}

/// The `chosen` keys of `[prefill]`, as edits that set the same keys in `table`.
fn moved(prefill: &Table, table: &str, chosen: &[&str]) -> impl Iterator<Item = Edit> {
    let given = prefill.iter().filter(|(key, _)| chosen.contains(&key.as_str()));
    given.map(move |(key, value)| Edit::Copied(format!("{table}.{key}"), value.clone()))
}
