//! `ttft mock`: a scenario's fleet as an OpenAI-compatible server, in real time.
//!
//! One thread runs the simulation in `fleet`, at the pace of `clock`. It never waits for a client: it leaves each
//! token in that request's `mailbox`. Other threads serve `http`, where `routes` leads from the `ask` to the `reply`.

mod ask;
mod body;
mod clock;
mod fault;
mod fleet;
mod http;
mod lateness;
mod mailbox;
mod metrics;
mod prefixes;
mod prompt;
mod reply;
mod routes;
mod served;

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};

use clock::Clock;
use fleet::{Fleet, Intake};
use metrics::Metrics;
pub use served::Served;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use ttft_text::error::Error;

pub struct Mock {
    served: Served,
    speed: f64,
    runtime: Runtime,
    listener: TcpListener,
}

/// What all connections share.
struct Shared {
    served: Served,
    intake: Intake,
    metrics: Metrics,
    bodies: body::Budget,
}

impl Mock {
    /// Listens at `address`. The simulation will run `speed` times as fast as the wall clock.
    pub fn bind(served: Served, address: SocketAddr, speed: f64) -> Result<Self, Error> {
        // Long prompts are read on one thread of their own, so that they delay no stream.
        let runtime = tokio::runtime::Builder::new_multi_thread().max_blocking_threads(1).enable_all().build();
        let runtime = runtime.map_err(|cause| Error::system(format!("cannot start threads: {cause}")))?;
        let listener = runtime.block_on(async { http::listen(address) }).map_err(|cause| {
            let remedy = "choose another --host or --port; --port 0 takes any that is free";
            Error::system(format!("cannot listen on {address}: {cause}\n  = help: {remedy}"))
        })?;
        Ok(Self { served, speed, runtime, listener })
    }

    /// The base URL of the API.
    pub fn url(&self) -> String {
        self.listener.local_addr().map_or_else(|_| String::new(), |address| format!("http://{address}/v1"))
    }

    /// Serves requests until the process is ended, or the simulation reaches one of its bounds.
    /// `warn` gets a sentence whenever the server falls behind.
    pub fn run(self, warn: fn(&str)) -> Result<(), Error> {
        let (orders, inbox) = mpsc::channel();
        let metrics = Metrics::new(&self.served);
        let shared =
            Arc::new(Shared { served: self.served, intake: Intake::new(orders), metrics, bodies: <_>::default() });
        self.runtime.spawn(http::serve(self.listener, Arc::clone(&shared)));
        let watched = Arc::clone(&shared);
        std::thread::spawn(move || watched.metrics.lateness.watch(warn));
        Fleet::new(&shared.served, &shared.metrics, Clock::start(self.speed)).run(&inbox)
    }
}
