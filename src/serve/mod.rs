//! `ttft serve`: a page with sliders, on this machine alone.
//!
//! A request can name a scenario of the menu and turn its knobs. It cannot name a file or a key.

mod http;
mod knobs;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};

use http::Response;
use knobs::Knobs;
use serde_json::json;
use ttft_sim::record::Part;

use crate::error::Error;
use crate::metrics::{Code, meaning};
use crate::report;
use crate::scenario::{BUILT_IN, Scenario, Single};
use crate::study::{Options, Runner, Trial};

/// Each connection has a thread. Beyond this many connections, the oldest is closed unless it has sent its request.
const MOST_IDLE: usize = 128;
/// After this many points, the runner forgets the capacities that it has measured.
const REMEMBERED: u32 = 500;
const CURVE_POINTS: usize = 400;

pub struct Server {
    listener: TcpListener,
    menu: Vec<Entry>,
    /// The runner, and the number of points that it has run.
    runner: Mutex<(Runner, u32)>,
}

/// One case of one scenario, at the middle of its sweep.
struct Entry {
    scenario: Scenario,
    case: String,
    question: String,
}

impl Server {
    /// Listens on a local port. The menu has `first`, and then the built-in scenarios.
    pub fn bind(first: &Scenario, port: u16) -> Result<Self, Error> {
        first.points()?;
        let mut menu = entries(first)?;
        for (name, _) in BUILT_IN.iter().filter(|(name, _)| *name != first.name()) {
            menu.extend(entries(&Scenario::built_in(name).expect("it is built in")?)?);
        }
        let refused = |cause| {
            Error::system(format!(
                "cannot listen on port {port}: {cause}\n  = help: choose another with --port; 0 takes any that is free"
            ))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(refused)?;
        Ok(Self { listener, menu, runner: Mutex::new((Runner::new(Options::default()), 0)) })
    }

    pub fn url(&self) -> String {
        self.listener.local_addr().map_or_else(|_| String::new(), |address| format!("http://{address}/"))
    }

    /// Serves requests until the process is ended.
    pub fn run(&self) {
        let mut open: VecDeque<Weak<TcpStream>> = VecDeque::new();
        std::thread::scope(|scope| {
            for stream in self.listener.incoming().flatten().map(Arc::new) {
                open.retain(|stream| stream.strong_count() > 0);
                if open.len() >= MOST_IDLE
                    && let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade())
                {
                    // A request that has been read is still answered.
                    let _ = oldest.shutdown(Shutdown::Read);
                }
                open.push_back(Arc::downgrade(&stream));
                // If no thread can be started, the connection is dropped.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || self.serve(&stream));
            }
        });
    }

    fn serve(&self, stream: &TcpStream) {
        let response = http::read_target(stream).map_or_else(|refusal| refusal, |target| self.respond(&target));
        // A write error is ignored, because it means that the client has gone.
        let _ = response.send(stream);
    }

    fn respond(&self, target: &str) -> Response {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        match path {
            "/" => Response::ok("text/html", include_str!("page.html")),
            "/page.css" => Response::ok("text/css", include_str!("page.css")),
            "/page.js" => Response::ok("text/javascript", include_str!("page.js")),
            "/charts.js" => Response::ok("text/javascript", include_str!("charts.js")),
            "/favicon.ico" => Response::refusal("204 No Content", ""),
            "/menu" => {
                let entry = |entry: &Entry| json!({ "scenario": entry.scenario.name(), "case": entry.case, "question": entry.question });
                Response::ok("application/json", json!(self.menu.iter().map(entry).collect::<Vec<_>>()).to_string())
            }
            "/point" => match self.point(query) {
                Ok(trial) => Response::ok("application/json", describe(&trial).to_string()),
                Err(error) => Response::refusal("400 Bad Request", error.to_string()),
            },
            _ => Response::refusal("404 Not Found", "there is no such page"),
        }
    }

    fn point(&self, query: &str) -> Result<Trial, Error> {
        let (mut knobs, mut entry) = (Knobs::default(), self.menu.first());
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match name.as_ref() {
                "entry" => entry = value.parse().ok().and_then(|at: usize| self.menu.get(at)),
                name => knobs.set(name, &value)?,
            }
        }
        let entry = entry.ok_or_else(|| Error::input("there is no such scenario", "take one from the menu"))?;
        let mut guard = self.runner.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let (runner, points) = &mut *guard;
        *points += 1;
        if points.is_multiple_of(REMEMBERED) {
            *runner = Runner::new(Options::default());
        }
        let trial = runner.run(knobs.apply(&entry.scenario)?)?;
        knobs::lengthened(&trial)?.map_or(Ok(trial), |longer| runner.run(longer))
    }
}

fn entries(scenario: &Scenario) -> Result<Vec<Entry>, Error> {
    let singles = scenario.singles()?;
    let case = |single: &Single| single.params.get("case").and_then(toml::Value::as_str).unwrap_or_default().to_owned();
    let entry = |points: &[Single]| {
        let middle = &points[(points.len() - 1) / 2];
        Entry { scenario: middle.scenario.clone(), case: case(middle), question: scenario.question().0.to_owned() }
    };
    Ok(singles.chunk_by(|a, b| case(a) == case(b)).map(entry).collect())
}

fn describe(trial: &Trial) -> serde_json::Value {
    let (summary, trust) = (trial.summary(), &trial.point.trust);
    let part = |part: Part| {
        let (median, tail) = (summary.ttft_median_parts_ms.ms(part), summary.ttft_tail_parts_ms.ms(part));
        (median > 0.0 || tail > 0.0).then(|| json!({ "name": part.name(), "meaning": meaning(part), "colour": report::colour_of(part), "median": median, "tail": tail }))
    };
    let curve = &summary.ttft_curve;
    let count = curve.len().min(CURVE_POINTS);
    json!({
        "knobs": Knobs::of(&trial.resolved),
        "setting": report::replica(&trial.resolved),
        "why": report::why(summary),
        "ttft": summary.ttft_all_ms,
        "intervals": summary.intervals.ttft_all_ms,
        "ratio": summary.tail_ratio.p95_p50,
        "ratio_interval": summary.intervals.tail_ratio.p95_p50,
        "ttfat": summary.ttfat_all_ms.p50,
        "tpot": summary.tpot_ms.p50,
        "utilization": summary.utilization,
        "hits": summary.tokens.cached as f64 / summary.tokens.prompt as f64,
        "requests": summary.requests.offered,
        "curve": (0..count).map(|at| curve[(2 * at + 1) * curve.len() / (2 * count)]).collect::<Vec<_>>(),
        "parts": Part::ALL.into_iter().filter_map(part).collect::<Vec<_>>(),
        "trust": trust.verdict,
        "warnings": summary.warnings.iter().filter(|warning| ![Code::UnusedKey, Code::SetAside, Code::Uncalibrated].contains(&warning.code)).collect::<Vec<_>>(),
        "toml": trial.scenario.to_toml(&format!("A setting of {}, from ttft serve", trial.scenario.name())),
    })
}
