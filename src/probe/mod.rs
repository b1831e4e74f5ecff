//! `ttft probe`: times a real endpoint over a small grid, with clients that each wait for their response.

mod budget;
mod endpoint;
mod failure;
mod points;
mod prompts;
pub mod stream;
#[cfg(test)]
mod tests;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use budget::Budget;
pub use endpoint::{Access, Endpoint};
pub use failure::Failure;
use failure::Kind;
pub use points::Measured;
use prompts::{Prompt, Writer};
use stream::Reply;

use crate::time::Nanos;

/// The words of two first requests, which wake the server and show how many tokens a word is.
const SIZING_WORDS: [u32; 2] = [16, 144];
/// The output of a request that is not timed. Some APIs take no lower limit.
const UNTIMED_OUTPUT: u32 = 16;

pub struct Grid {
    pub prompt_tokens: Vec<u32>,
    pub concurrencies: Vec<u32>,
    pub prefixes: Vec<Prefix>,
    /// The mean limit on a request's output.
    pub output_tokens: u32,
    /// For each point.
    pub requests: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Prefix {
    /// No two prompts begin alike
    Cold,
    /// Nine tenths of each prompt have been sent before
    Repeated,
    /// The same, marked with cache_control
    Hinted,
}

impl Prefix {
    pub fn name(self) -> &'static str {
        ["cold", "repeated", "hinted"][self as usize]
    }
}

/// One point of the grid.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub prompt_tokens: u32,
    pub concurrency: u32,
    pub prefix: Prefix,
}

impl Grid {
    /// The longest prompts come last, as they are the likeliest to be refused.
    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        self.prompt_tokens.iter().flat_map(move |&prompt_tokens| {
            self.prefixes.iter().flat_map(move |&prefix| {
                self.concurrencies.iter().map(move |&concurrency| Cell { prompt_tokens, concurrency, prefix })
            })
        })
    }

    /// The requests that it sends, and the most tokens that those take.
    pub fn cost(&self) -> (u64, u64) {
        let of_cell = |cell: Cell| {
            let priming = (cell.prefix != Prefix::Cold).then_some(UNTIMED_OUTPUT);
            let outputs = priming.into_iter().chain((0..self.requests).map(|request| self.output_limit(request)));
            outputs.map(move |output| budget::most(cell.prompt_tokens, output))
        };
        let sizing = SIZING_WORDS.map(|words| budget::most(Writer::new().tokens(words), UNTIMED_OUTPUT));
        let all = self.cells().flat_map(of_cell).chain(sizing);
        all.fold((0, 0), |(requests, tokens), most| (requests + 1, tokens + most))
    }

    /// From half the mean to one and a half times it, so that the clients do not march in step.
    /// Multiples of the golden ratio fill that range evenly, however few they are.
    fn output_limit(&self, request: u32) -> u32 {
        let place = (0.5 + f64::from(request) * 0.618_034).fract();
        (f64::from(self.output_tokens) * (0.5 + place)).round() as u32
    }
}

/// One request, and what became of it.
pub struct Exchange {
    /// From the start of its point.
    sent: Nanos,
    reply: Result<Reply, Failure>,
}

pub struct Probed {
    pub points: Vec<Measured>,
    /// Each kind once, with its count. Those of requests that are not timed are among them.
    pub failures: Vec<(Failure, u64)>,
    pub requests: u64,
    /// By `usage`; where there was none, the most that a request could take.
    pub tokens: u64,
    /// Why it ended early, if it did.
    pub stopped: Option<String>,
}

/// `begin` hears of each point.
pub fn probe(endpoint: &mut Endpoint, grid: &Grid, token_cap: u64, begin: impl Fn()) -> Probed {
    let budget = Mutex::new(Budget::new(token_cap));
    let writer = size_up(endpoint, &budget);
    let sender = Sender { endpoint, budget: &budget };
    let points = grid.cells().filter_map(|cell| {
        begin();
        Measured::new(cell, sender.measure(grid, cell, &writer))
    });
    let points = points.collect();
    let Budget { failures, requests, tokens, stopped, .. } = budget.into_inner().expect("no client has panicked");
    Probed { points, failures, requests, tokens, stopped }
}

fn size_up(endpoint: &mut Endpoint, budget: &Mutex<Budget>) -> Writer {
    let writer = Writer::new();
    let counts = SIZING_WORDS.map(|words| {
        let prompt = writer.cold(writer.tokens(words));
        let mut reply = Sender { endpoint, budget }.send(&prompt, UNTIMED_OUTPUT)?;
        if reply.as_ref().is_err_and(|failure| failure.kind == Kind::OtherLimit) {
            endpoint.use_other_limit();
            reply = Sender { endpoint, budget }.send(&prompt, UNTIMED_OUTPUT)?;
        }
        Some((words, reply.ok()?.usage?.prompt))
    });
    match counts {
        [Some(short), Some(long)] => Writer::fitted(short, long).unwrap_or(writer),
        _ => writer,
    }
}

struct Sender<'a> {
    endpoint: &'a Endpoint,
    budget: &'a Mutex<Budget>,
}

impl Sender<'_> {
    /// In the order of their sending.
    fn measure(&self, grid: &Grid, cell: Cell, writer: &Writer) -> Vec<Exchange> {
        let shared = (cell.prefix != Prefix::Cold).then(|| writer.shared(cell.prompt_tokens));
        let prompt = || match &shared {
            Some(shared) => writer.after(shared, cell.prompt_tokens, cell.prefix == Prefix::Hinted),
            None => writer.cold(cell.prompt_tokens),
        };
        if shared.is_some() {
            self.send(&prompt(), UNTIMED_OUTPUT);
        }
        let (start, taken) = (Instant::now(), AtomicU32::new(0));
        let next = || {
            let request = Some(taken.fetch_add(1, Ordering::Relaxed)).filter(|&request| request < grid.requests)?;
            let (prompt, sent) = (prompt(), since(start));
            Some(Exchange { sent, reply: self.send(&prompt, grid.output_limit(request))? })
        };
        let mut exchanges: Vec<Exchange> = std::thread::scope(|scope| {
            let client = |_| scope.spawn(|| std::iter::from_fn(next).collect::<Vec<_>>());
            let clients: Vec<_> = (0..cell.concurrency).map(client).collect();
            clients.into_iter().flat_map(|client| client.join().expect("no client has panicked")).collect()
        });
        exchanges.sort_by_key(|exchange| exchange.sent);
        exchanges
    }

    /// Nothing once the probe has stopped.
    fn send(&self, prompt: &Prompt, output_limit: u32) -> Option<Result<Reply, Failure>> {
        let budget = || self.budget.lock().expect("no client has panicked");
        let mut held = budget::most(prompt.tokens, output_limit);
        budget().begin(held).then_some(())?;
        // A delta is at least one token. So these are paid for, if the server overruns the limit.
        let mut deltas = 0;
        let reply = self.endpoint.ask(prompt, output_limit, &mut || {
            deltas += 1;
            deltas <= output_limit || budget().take(1).then(|| held += 1).is_some()
        });
        budget().end(held, &reply);
        Some(reply)
    }
}

fn since(start: Instant) -> Nanos {
    Nanos(start.elapsed().as_nanos() as u64)
}
