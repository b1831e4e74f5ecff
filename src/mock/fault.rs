//! Errors, in OpenAI's form.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::{Value, json};
use ttft_sim::record::{Record, Refusal};

pub struct Fault {
    pub status: StatusCode,
    code: Option<&'static str>,
    param: Option<&'static str>,
    message: String,
    pub retry_after: Option<Duration>,
}

impl Fault {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code: Some(code), param: None, message: message.into(), retry_after: None }
    }

    /// A request that is wrong. `param` is the field at fault, if that is known.
    pub fn invalid(param: impl Into<Option<&'static str>>, message: impl Into<String>) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            code: None,
            param: param.into(),
            message: message.into(),
            retry_after: None,
        }
    }

    /// Gateways recognize this error by the first words of its message.
    pub fn too_long(context: u32, asked: u64) -> Self {
        let message = format!(
            "This model's maximum context length is {context} tokens. However, you requested at least {asked} tokens. \
             Shorten the prompt, or lower max_tokens."
        );
        Self::new(StatusCode::BAD_REQUEST, "context_length_exceeded", message)
    }

    pub fn overloaded(message: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "mock_overloaded", message)
    }

    /// Why a request got no response. `retry_after` is the real time that a rate limit needs to make room.
    pub fn of(record: &Record, retry_after: Duration) -> Self {
        let (status, code, message) = match record.refusal {
            Some(Refusal::TooLong) => (
                StatusCode::BAD_REQUEST,
                "context_length_exceeded",
                "The prompt is longer than the server can take. Shorten it.",
            ),
            Some(Refusal::RateLimit) => (
                StatusCode::TOO_MANY_REQUESTS,
                "rate_limit_exceeded",
                "Rate limit reached. Try again later, with no more tokens than a minute allows.",
            ),
            Some(Refusal::QueueFull) => {
                (StatusCode::TOO_MANY_REQUESTS, "queue_full", "The server's queue is full. Try again later.")
            }
            Some(Refusal::Down) => {
                (StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", "The server is down. Try again later.")
            }
            None => (StatusCode::GATEWAY_TIMEOUT, "timeout", "The gateway stopped waiting for a silent server."),
        };
        let retry_after = (status == StatusCode::TOO_MANY_REQUESTS).then_some(retry_after);
        Self { retry_after, ..Self::new(status, code, message) }
    }

    pub fn json(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_client_error() => "invalid_request_error",
            _ => "server_error",
        };
        json!({ "error": { "message": self.message, "type": kind, "param": self.param, "code": self.code } })
    }
}
