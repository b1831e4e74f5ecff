//! Receives a request's body in bounded time and memory.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::Incoming;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::fault::Fault;

/// A body of at most this many bytes is always received, and is quick to read.
pub const SMALL: usize = 32 << 10;
/// The most bytes of one body, and of all the larger bodies that are held at one time.
const LARGEST: usize = 16 << 20;
const MOST_HELD: usize = 256 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Semaphore::new(MOST_HELD).into())
    }
}

/// A body's share of the budget, which is given back when this is dropped.
pub type Share = Option<OwnedSemaphorePermit>;

impl Budget {
    pub async fn receive(&self, body: Incoming) -> Result<(Vec<u8>, Share), Fault> {
        tokio::time::timeout(PATIENCE, self.gather(body)).await.unwrap_or_else(|_| {
            let message = format!("Send the whole body within {} s.", PATIENCE.as_secs());
            Err(Fault::new(StatusCode::REQUEST_TIMEOUT, "timeout", message))
        })
    }

    /// A body that is refused is still read to its end, since most clients see no response before that.
    async fn gather(&self, mut body: Incoming) -> Result<(Vec<u8>, Share), Fault> {
        let mut kept = Ok((Vec::new(), None));
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|cause| Fault::invalid(None, format!("The body is incomplete: {cause}.")))?;
            if let Some(data) = frame.data_ref() {
                kept = kept.and_then(|(bytes, share)| self.keep(bytes, share, data));
            }
        }
        kept
    }

    fn keep(&self, mut bytes: Vec<u8>, mut share: Share, data: &[u8]) -> Result<(Vec<u8>, Share), Fault> {
        bytes.extend_from_slice(data);
        if bytes.len() > LARGEST {
            let message = format!("Send a body of at most {} MiB.", LARGEST >> 20);
            return Err(Fault::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message));
        }
        if bytes.len() > SMALL {
            let more = Arc::clone(&self.0).try_acquire_many_owned(data.len() as u32);
            let mut more =
                more.map_err(|_| Fault::overloaded("Too many long prompts came at once. Try again later."))?;
            share.into_iter().for_each(|earlier| more.merge(earlier));
            share = Some(more);
        }
        Ok((bytes, share))
    }
}
