//! The JSON Schemas of quantities.

use serde_json::{Value, json};

use crate::units::{Bytes, Fine, Speed, Time};

pub fn quantity(example: &str) -> Value {
    json!({ "anyOf": [{ "type": "string", "pattern": "^ *[0-9.]", "examples": [example] }, { "const": 0 }] })
}

/// Implements `JsonSchema` for each type, from a JSON value.
#[macro_export]
macro_rules! schemas {
    ($($type:ty $(, [$($generics:tt)*])? => $schema:expr;)*) => {$(
        impl $(<$($generics)*>)? schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $schema.try_into().expect("a schema is an object")
            }
        }
    )*};
}

schemas! {
    Time => quantity("250ms");
    Fine => quantity("20ns");
    Bytes => quantity("80GB");
    Speed => quantity("50GB/s");
}
