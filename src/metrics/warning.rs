use serde::{Deserialize, Serialize};

/// A reason not to take a point's figures as they stand.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Warning {
    pub code: String,
    /// The symptom, its cause, and what to try.
    pub message: String,
}

impl Warning {
    pub fn new(code: &str, message: String) -> Self {
        Self { code: code.to_owned(), message }
    }
}
