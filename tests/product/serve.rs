//! `ttft serve`, over its socket. `tests/browser` has the page itself.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::harness::*;

struct Server {
    child: Child,
    host: String,
}

impl Server {
    fn start(case: &Case) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ttft"));
        command.args(["serve", "case.toml", "--port", "0", "--json"]).current_dir(&case.folder).stdout(Stdio::piped());
        let (mut child, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let url: Value = serde_json::from_str(&line).unwrap();
        Self {
            child,
            host: url["url"].as_str().unwrap().trim_start_matches("http://").trim_end_matches('/').to_owned(),
        }
    }

    /// The status and the body.
    fn send(&self, request: &str) -> (u16, String) {
        let (mut stream, mut response) = (TcpStream::connect(&self.host).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    fn get(&self, target: &str, headers: &str) -> (u16, String) {
        self.send(&format!("GET {target} HTTP/1.1\r\nHost: {}\r\n{headers}\r\n", self.host))
    }

    fn json(&self, target: &str) -> Value {
        let (status, body) = self.get(target, "");
        assert_eq!(status, 200, "{target}: {body}");
        serde_json::from_str(&body).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
fn the_knobs_turn_and_the_scenario_that_comes_back_gives_the_same_figures() {
    let server = Server::start(&Case::new(&[LLAMA, ONE_REQUEST]));
    let point = server.json("/point?rate=3&prompt=2000&reasoning=300&cache=50&replicas=2&policy=hide");
    assert_eq!(
        ["rate", "prompt", "cache", "replicas"].map(|knob| figure(&point["knobs"], knob)),
        [3.0, 2000.0, 50.0, 2.0]
    );
    assert_near(figure(&point, "knobs.reasoning"), 300.0, 0.15);
    assert_near(figure(&point, "hits"), 992.0 / 2000.0, 1e-9);
    assert!(point["why"].as_str().unwrap().contains("reasoning"));
    assert_eq!(Case::new(&[point["toml"].as_str().unwrap()]).point(&[])["ttft_all_ms"], point["ttft"]);
}

#[test]
fn every_entry_of_the_menu_runs() {
    let server = Server::start(&Case::new(&[MD1]));
    let entries = server.json("/menu").as_array().unwrap().len();
    assert!(entries > 40);
    for entry in 0..entries {
        let requests = figure(&server.json(&format!("/point?entry={entry}")), "requests");
        assert!((100.0..=150_000.0).contains(&requests), "entry {entry} has {requests} requests");
    }
}

#[test]
fn other_hosts_and_origins_files_keys_and_endless_work_are_refused() {
    let server = Server::start(&Case::new(&[MD1]));
    assert!(server.host.starts_with("127.0.0.1:"));
    assert_eq!(
        server.get("/menu", &format!("Origin: http://{}\r\nSec-Fetch-Site: same-origin\r\n", server.host)).0,
        200
    );
    for headers in [
        "Origin: http://example.test\r\n",
        "Origin: http://127.0.0.1:1\r\n",
        "Sec-Fetch-Site: cross-site\r\n",
        "Host: example.test\r\n",
    ] {
        assert_eq!(server.get("/point", headers).0, 403, "{headers}");
    }
    for host in ["Host: example.test\r\n", "Host: localhost.example.test:80\r\n", ""] {
        assert_eq!(server.send(&format!("GET / HTTP/1.1\r\n{host}\r\n")).0, 403, "{host}");
    }
    assert_eq!(server.send("POST /point HTTP/1.1\r\nHost: localhost\r\n\r\n").0, 405);
    assert_eq!(server.send("hello\r\n\r\n").0, 400);
    for target in ["/case.toml", "/../case.toml"] {
        assert_eq!(server.get(target, "").0, 404, "{target}");
    }
    for query in [
        "entry=case.toml",
        "entry=9999",
        "workload.trace=case.toml",
        "rate=1e9",
        "rate=NaN",
        "replicas=0",
        "policy=%22",
    ] {
        assert_eq!(server.get(&format!("/point?{query}"), "").0, 400, "{query}");
    }
    let largest = server.json("/point?rate=500&prompt=131072&reasoning=8192&replicas=64");
    assert!(figure(&largest, "requests") <= 5000.0);
}

#[test]
fn idle_connections_keep_nobody_waiting() {
    let server = Server::start(&Case::new(&[MD1]));
    let idle: Vec<TcpStream> = (0..48).map(|_| TcpStream::connect(&server.host).unwrap()).collect();
    assert_eq!(server.get("/menu", "").0, 200);
    // Had it waited for its turn, the first of them would have been given up by now.
    idle[0].set_nonblocking(true).unwrap();
    assert_eq!(idle[0].peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
