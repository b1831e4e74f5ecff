//! `[cases]` and `[sweep]`: the keys that differ from point to point.

use std::path::Path;

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::keys;
use super::source::Origin;
use ttft_text::error::{Error, Problem};

const MAX_POINTS: usize = 20_000;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Assignment {
    pub key: String,
    pub value: Value,
    pub origin: Origin,
}

impl Assignment {
    /// Reads `KEY=VALUE`, where a value that is not TOML is a string.
    pub fn from_flag(flag: &str) -> Result<Self, Error> {
        let refuse =
            |fault: &str| Error::input(format!("--set {flag}: {fault}"), "write it like --set workload.rate=4");
        let (key, text) = flag.split_once('=').ok_or_else(|| refuse("there is no `=`"))?;
        let (key, text) = (key.trim().replace(['"', '\''], ""), text.trim());
        let mut value = match text.parse::<Value>() {
            Ok(Value::Datetime(_)) => text.into(),
            Ok(Value::Float(_)) if key.ends_with(".version") => text.into(),
            Ok(value) => value,
            Err(error) if text.starts_with(['[', '{', '"', '\'']) => return Err(refuse(error.message())),
            Err(_) => text.into(),
        };
        // A path typed in a shell is relative to the working directory, if the file exists there.
        if keys::PATHS.iter().any(|path| key.ends_with(path))
            && value.as_str().is_some_and(|path| Path::new(path).exists())
        {
            keys::anchor(&mut value, Path::new(""));
        }
        Ok(Self { key, value, origin: Origin::Flag(flag.to_owned()) })
    }
}

/// The keys that set one point apart from the others.
#[derive(Clone, Debug, Default)]
pub struct Variant {
    /// The point's case name and swept values.
    pub params: Table,
    pub assignments: Vec<Assignment>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Sweep {
    cases: Vec<(String, Vec<Assignment>)>,
    /// The swept keys. The value of each is a list.
    axes: Vec<Assignment>,
}

impl Sweep {
    /// Takes in `sweep`, `cases` or a key inside them, from the file or from a `flag`.
    pub fn read(&mut self, key: &str, value: Value, flag: Option<&Origin>) -> Result<(), Problem> {
        let origin = flag.cloned().unwrap_or(Origin::Key(key.to_owned()));
        let path: Vec<&str> = key.splitn(3, '.').collect();
        match (path.as_slice(), value) {
            (["cases"], Value::Table(cases)) => {
                self.cases.clear();
                cases.into_iter().try_for_each(|(name, keys)| self.read_case(&name, keys, flag))
            }
            (["cases", name], keys) => self.read_case(name, keys, flag),
            (["cases", name, key], value) => {
                self.read_case(name, Table::from_iter([((*key).to_owned(), value)]).into(), flag)
            }
            (["sweep", rest @ ..], Value::Table(axes)) => {
                if rest.is_empty() {
                    self.axes.clear();
                }
                axes.into_iter().try_for_each(|(inner, values)| self.read(&format!("{key}.{inner}"), values, flag))
            }
            (["sweep", rest @ ..], Value::Array(values)) if !rest.is_empty() && !values.is_empty() => {
                replace(&mut self.axes, Assignment { key: rest.join("."), value: values.into(), origin });
                Ok(())
            }
            (["sweep", ..], _) => Err(Problem::new(
                key,
                "there is no list of values",
                "write it like \"workload.rate\" = [1, 2, 4] under [sweep]",
            )),
            _ => {
                Err(Problem::new(key, "this is not a table of cases", "give each case a table, such as [cases.small]"))
            }
        }
    }

    fn read_case(&mut self, name: &str, keys: Value, flag: Option<&Origin>) -> Result<(), Problem> {
        let Value::Table(keys) = keys else {
            return Err(Problem::new(
                format!("cases.{name}"),
                "a case is a table",
                "write [cases.NAME], and under it keys like \"engine.tp\" = 8",
            ));
        };
        let at = self.cases.iter().position(|case| case.0 == name).unwrap_or(self.cases.len());
        if at == self.cases.len() {
            self.cases.push((name.to_owned(), Vec::new()));
        }
        let keys = keys.into_iter().flat_map(|(key, value)| dotted(key, value));
        for (key, value) in keys {
            let origin = flag.cloned().unwrap_or(Origin::Key(format!("cases.{name}.{key}")));
            replace(&mut self.cases[at].1, Assignment { key, value, origin });
        }
        Ok(())
    }

    pub fn case_names(&self) -> impl Iterator<Item = &str> {
        self.cases.iter().map(|case| case.0.as_str())
    }

    pub fn keep_case(&mut self, name: &str) {
        self.cases.retain(|case| case.0 == name);
    }

    pub fn is_in_cases(&self, key: &str) -> bool {
        self.cases.iter().flat_map(|case| &case.1).any(|varied| keys::within(&varied.key, key))
    }

    /// Stops varying a key and all keys inside it. Returns whether any of them was varied.
    pub fn forget(&mut self, key: &str) -> bool {
        let lists = self.cases.iter_mut().map(|case| &mut case.1).chain([&mut self.axes]);
        lists.map(|list| list.extract_if(.., |varied| keys::within(&varied.key, key)).count()).sum::<usize>() > 0
    }

    /// Drops the figures that cases give for another GPU than `key` now names, and returns their keys.
    pub fn forget_other_gpus(&mut self, key: &str, value: &Value) -> Vec<String> {
        let mut dropped = Vec::new();
        for (name, assignments) in &mut self.cases {
            let mut own = Table::new();
            assignments.iter().for_each(|one| drop(keys::insert(&mut own, &one.key, one.value.clone())));
            let figures = keys::of_other_gpu(&own, key, value);
            let stale = assignments.extract_if(.., |one| figures.contains(&one.key));
            dropped.extend(stale.map(|one| format!("cases.{name}.{}", one.key)));
        }
        dropped
    }

    /// Changes a key inside the tables that are varied whole. Returns whether every point has such a table.
    pub fn change_within(&mut self, key: &str, value: &Value) -> Result<bool, Problem> {
        let change = |outer: &str, varied: &mut Value| {
            let mut table = Table::from_iter([("value".to_owned(), varied.clone())]);
            let inserted = keys::insert(&mut table, &key.replacen(outer, "value", 1), value.clone());
            *varied = table["value"].clone();
            inserted.map_err(|_| {
                Problem::new(
                    key,
                    format!("{outer} varies, and is not always a table"),
                    format!("set {outer} as a whole"),
                )
            })
        };
        let holds_key = |varied: &&mut Assignment| keys::within(key, &varied.key);
        for varied in self.cases.iter_mut().flat_map(|case| &mut case.1).filter(holds_key) {
            change(&varied.key, &mut varied.value)?;
        }
        for axis in self.axes.iter_mut().filter(holds_key) {
            axis.value.as_array_mut().into_iter().flatten().try_for_each(|varied| change(&axis.key, varied))?;
        }
        let covers = |list: &Vec<Assignment>| list.iter().any(|varied| keys::within(key, &varied.key));
        Ok(covers(&self.axes) || !self.cases.is_empty() && self.cases.iter().all(|case| covers(&case.1)))
    }

    /// The variant of every point: each case crossed with the sweep, with the last key varying fastest.
    pub fn variants(&self) -> Result<Vec<Variant>, Problem> {
        let points =
            self.axes.iter().fold(self.cases.len().max(1), |points, axis| points.saturating_mul(values(axis).len()));
        if points > MAX_POINTS {
            return Err(Problem::new(
                "sweep",
                format!("the sweep has {points} points"),
                format!("use at most {MAX_POINTS}"),
            ));
        }
        for (name, assignments) in &self.cases {
            if let Some(both) = assignments.iter().find(|own| self.axes.iter().any(|axis| axis.key == own.key)) {
                return Err(Problem::new(
                    format!("cases.{name}.{}", both.key),
                    "the sweep would overrule it",
                    "vary it in one of the two",
                ));
            }
        }
        let case = |(name, assignments): &(String, Vec<Assignment>)| Variant {
            params: Table::from_iter([("case".to_owned(), name.as_str().into())]),
            assignments: assignments.clone(),
        };
        let cases =
            if self.cases.is_empty() { vec![Variant::default()] } else { self.cases.iter().map(case).collect() };
        Ok(self.axes.iter().fold(cases, |variants, axis| {
            let with = |variant: &Variant, value: &Value| {
                let mut variant = variant.clone();
                variant.params.insert(axis.key.clone(), value.clone());
                variant.assignments.push(Assignment {
                    key: axis.key.clone(),
                    value: value.clone(),
                    origin: axis.origin.clone(),
                });
                variant
            };
            variants.iter().flat_map(|variant| values(axis).iter().map(|value| with(variant, value))).collect()
        }))
    }

    /// `cases` and `sweep` as a file would have them.
    pub fn tables(&self) -> impl Iterator<Item = (String, Value)> {
        let table =
            |list: &[Assignment]| -> Table { list.iter().map(|one| (one.key.clone(), one.value.clone())).collect() };
        let cases: Table =
            self.cases.iter().map(|(name, assignments)| (name.clone(), table(assignments).into())).collect();
        let tables = [("cases", cases), ("sweep", table(&self.axes))];
        tables.into_iter().filter(|(_, table)| !table.is_empty()).map(|(key, table)| (key.to_owned(), table.into()))
    }
}

/// Flattens one entry of a case into dotted keys.
/// Without quotes, TOML reads `engine.tp = 8` as a table `engine`, but it should change only that one key.
/// The same holds for `providers.backup.engine.tp = 8`. A deeper table, such as a distribution, stays one value.
fn dotted(key: String, value: Value) -> Vec<(String, Value)> {
    let depth = match key.split('.').next() {
        Some("providers") => 4,
        Some("classes") => 3,
        _ => 2,
    };
    match value {
        Value::Table(inner) if key.split('.').count() < depth && !inner.is_empty() => {
            inner.into_iter().flat_map(|(inner, value)| dotted(format!("{key}.{inner}"), value)).collect()
        }
        Value::Table(inner) if inner.is_empty() && !key.contains('.') => Vec::new(),
        value => vec![(key, value)],
    }
}

fn values(axis: &Assignment) -> &[Value] {
    axis.value.as_array().map_or(&[], Vec::as_slice)
}

fn replace(list: &mut Vec<Assignment>, new: Assignment) {
    match list.iter_mut().find(|old| old.key == new.key) {
        Some(old) => *old = new,
        None => list.push(new),
    }
}
