//! A chat endpoint on loopback, with known delays and faults.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

pub struct Endpoint {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone)]
pub struct Request {
    /// From 0, among those for completions.
    pub number: usize,
    pub head: String,
    pub body: Value,
}

impl Request {
    pub fn prompt(&self) -> String {
        match &self.body["messages"][0]["content"] {
            Value::Array(parts) => parts.iter().map(|part| part["text"].as_str().unwrap()).collect(),
            text => text.as_str().unwrap().to_owned(),
        }
    }

    /// Two for a word, so that the probe must learn it.
    pub fn prompt_tokens(&self) -> usize {
        2 * self.prompt().split_whitespace().count()
    }
}

/// The body ends when it is dropped.
pub struct Response(TcpStream);

impl Response {
    pub fn raw(&mut self, text: &str) -> &mut Self {
        // A client may have given up.
        let _ = self.0.write_all(text.as_bytes());
        self
    }

    pub fn status(&mut self, status: u16, headers: &str) -> &mut Self {
        self.raw(&format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n"))
    }

    pub fn stream(&mut self) -> &mut Self {
        self.status(200, "content-type: text/event-stream\r\n").delta("role", "assistant")
    }

    pub fn wait(&mut self, ms: u64) -> &mut Self {
        std::thread::sleep(Duration::from_millis(ms));
        self
    }

    pub fn delta(&mut self, field: &str, text: &str) -> &mut Self {
        self.raw(&format!("data: {}\n\n", json!({ "choices": [{ "delta": { field: text } }] })))
    }

    /// With ten tokens of output, unless `usage` says otherwise.
    pub fn end(&mut self, request: &Request, usage: Value) {
        let mut counts = json!({ "prompt_tokens": request.prompt_tokens(), "completion_tokens": 10 });
        counts.as_object_mut().unwrap().extend(usage.as_object().unwrap().clone());
        self.raw(&format!("data: {}\n\ndata: [DONE]\n\n", json!({ "choices": [], "usage": counts })));
    }

    pub fn answer(&mut self, request: &Request) {
        self.stream().delta("content", "Once upon").end(request, json!({}));
    }

    /// Until the client hangs up.
    pub fn stall(&mut self) {
        let _ = self.0.read(&mut [0]);
    }
}

impl Endpoint {
    pub fn new(respond: impl Fn(&Request, &mut Response) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), seen: Arc::default() };
        let (seen, respond) = (endpoint.seen.clone(), Arc::new(respond));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (seen, respond) = (seen.clone(), respond.clone());
                std::thread::spawn(move || serve(socket, &seen, &*respond));
            }
        });
        endpoint
    }

    pub fn seen(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }
}

fn serve(socket: TcpStream, seen: &Mutex<Vec<Request>>, respond: &dyn Fn(&Request, &mut Response)) {
    socket.set_nodelay(true).unwrap();
    let (mut reader, mut head) = (BufReader::new(&socket), String::new());
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head).unwrap() > 0 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    let mut response = Response(socket);
    if head.starts_with("GET /v1/models") {
        response.status(200, "").raw(r#"{"data": [{"id": "mock"}]}"#);
        return;
    }
    assert!(head.starts_with("POST /v1/chat/completions"));
    let mut seen = seen.lock().unwrap();
    let request = Request { number: seen.len(), head, body: serde_json::from_slice(&body).unwrap() };
    seen.push(request.clone());
    drop(seen);
    respond(&request, &mut response);
}
