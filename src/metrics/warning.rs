use serde::Serialize;

/// A reason not to take a point's figures as they stand.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Warning {
    pub code: &'static str,
    /// The symptom, its cause, and what to try.
    pub message: String,
}

impl Warning {
    pub fn new(code: &'static str, message: String) -> Self {
        Self { code, message }
    }
}
