//! The keys of one table of a `config.json`.

use serde_json::Value;

use ttft_text::units::{Complaint, complaint};

const LARGEST: u64 = 1 << 24;
const AS_PUBLISHED: &str = "give the config.json as its publisher wrote it, or state step times in [timing]";

#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub table: &'a Value,
    /// The model's `model_type`.
    pub family: &'a str,
}

impl<'a> Keys<'a> {
    /// The first of some names, separated by `|`, that has a value.
    pub fn find(self, names: &str) -> Option<(&str, &'a Value)> {
        names.split('|').map(|name| (name, &self.table[name])).find(|(_, value)| !value.is_null())
    }

    pub fn has(self, names: &str) -> bool {
        self.find(names).is_some()
    }

    pub fn is_true(self, name: &str) -> bool {
        self.table[name] == true
    }

    /// The keys of a table inside this one.
    pub fn within(self, name: &str) -> Self {
        Self { table: &self.table[name], ..self }
    }

    pub fn count(self, names: &str) -> Result<Option<u32>, Complaint> {
        self.find(names).map(|(name, value)| whole(name, value)).transpose()
    }

    pub fn positive(self, names: &str) -> Result<Option<u32>, Complaint> {
        Ok(self.count(names)?.filter(|&count| count > 0))
    }

    pub fn or(self, names: &str, default: u32) -> Result<u32, Complaint> {
        Ok(self.positive(names)?.unwrap_or(default))
    }

    pub fn needed(self, names: &str) -> Result<u32, Complaint> {
        let name = names.rsplit('|').next().unwrap_or(names);
        let fault = if self.has(names) { format!("{name} is 0") } else { format!("{} has no {name}", self.family) };
        self.positive(names)?.ok_or_else(|| self.implausible(&fault))
    }

    /// The refusal of sizes that no published model has.
    pub fn implausible(self, fault: &str) -> Complaint {
        complaint(fault, AS_PUBLISHED)
    }

    /// One layer's entry in a list that has an entry for each layer. An empty list counts as none.
    pub fn of_layer(self, names: &str, layer: u32) -> Result<Option<&'a Value>, Complaint> {
        let Some((name, Value::Array(list))) = self.find(names) else { return Ok(None) };
        match list.get(layer as usize) {
            None if !list.is_empty() => Err(complaint(format!("{name} has too few layers"), AS_PUBLISHED)),
            entry => Ok(entry),
        }
    }

    /// A count that is given for each layer, or once for all.
    pub fn count_of_layer(self, names: &str, layer: u32) -> Result<Option<u32>, Complaint> {
        match self.find(names) {
            Some((name, Value::Array(_))) => self.of_layer(name, layer)?.map(|entry| whole(name, entry)).transpose(),
            _ => self.count(names),
        }
    }

    /// Whether a list of layers' numbers has this one, or `None` if there is no such list.
    pub fn lists(self, name: &str, layer: u32) -> Option<bool> {
        Some(self.table[name].as_array()?.iter().any(|entry| *entry == layer))
    }

    /// The refusal of something that the key `name` describes.
    pub fn not_modelled(self, what: &str, name: &str) -> Complaint {
        let remedy = "choose another model, or state step times in [timing]";
        complaint(format!("{} has {what} ({name}), which is not modelled", self.family), remedy)
    }
}

fn whole(name: &str, value: &Value) -> Result<u32, Complaint> {
    // A list may repeat one value for each layer.
    let repeated =
        value.as_array().and_then(|list| list.first().filter(|first| list.iter().all(|entry| entry == *first)));
    let value = repeated.unwrap_or(value);
    let count = value.as_f64().filter(|count| count.fract() == 0.0 && (0.0..=LARGEST as f64).contains(count));
    count.map(|count| count as u32).ok_or_else(|| match value {
        Value::Array(_) | Value::Object(_) => complaint(
            format!("{name} has several values, and layers that differ in it are not modelled"),
            "choose another model, or state step times in [timing]",
        ),
        Value::String(_) => complaint(format!("{name} is the text {value}, and not a number"), AS_PUBLISHED),
        _ => complaint(format!("{name} is {value}, which is not a whole number from 0 to {LARGEST}"), AS_PUBLISHED),
    })
}
