//! As much HTTP as one page on this machine needs: one GET for each connection, from our own origin.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const LONGEST_HEAD: usize = 16 * 1024;
const PATIENCE: Duration = Duration::from_secs(5);
/// The page may load its own files and nothing else, and no other page may frame it.
const HEADERS: &str = "Content-Security-Policy: default-src 'self'; frame-ancestors 'none'\r\n\
    X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n";

pub struct Response {
    pub status: &'static str,
    pub kind: &'static str,
    pub body: String,
}

impl Response {
    pub fn ok(kind: &'static str, body: impl Into<String>) -> Self {
        Self { status: "200 OK", kind, body: body.into() }
    }

    pub fn refusal(status: &'static str, why: impl Into<String>) -> Self {
        Self { status, kind: "text/plain", body: why.into() }
    }

    pub fn send(&self, mut stream: &TcpStream) -> io::Result<()> {
        let Self { status, kind, body } = self;
        stream.set_write_timeout(Some(PATIENCE))?;
        let text = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}; charset=utf-8\r\nContent-Length: {}\r\n{HEADERS}\r\n{body}",
            body.len()
        );
        stream.write_all(text.as_bytes())
    }
}

/// The path and query that a connection asks for, or its refusal.
pub fn read_target(mut stream: &TcpStream) -> Result<String, Response> {
    let (deadline, mut head, mut length) = (Instant::now() + PATIENCE, vec![0; LONGEST_HEAD], 0);
    while length < LONGEST_HEAD {
        let read = stream
            .set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))
            .and_then(|()| stream.read(&mut head[length..]));
        length += read
            .ok()
            .filter(|&read| read > 0)
            .ok_or_else(|| Response::refusal("408 Request Timeout", "the request did not come"))?;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&head[..length]) {
            Ok(httparse::Status::Complete(_)) => return check(&request),
            Ok(httparse::Status::Partial) => {}
            Err(_) => return Err(Response::refusal("400 Bad Request", "that is not HTTP")),
        }
    }
    Err(Response::refusal("431 Request Header Fields Too Large", "the request is too long"))
}

/// Accepts only a GET from this server's own page. The `Host` check keeps out a site whose name has been pointed at
/// this machine. The `Origin` and `Sec-Fetch-Site` checks keep out a page of another origin.
fn check(request: &httparse::Request) -> Result<String, Response> {
    let values = |name: &'static str| {
        request
            .headers
            .iter()
            .filter(move |header| header.name.eq_ignore_ascii_case(name))
            .map(|header| String::from_utf8_lossy(header.value))
    };
    let hosts: Vec<_> = values("host").collect();
    let is_local = |host: &str| {
        // Any port is accepted, since a tunnel may use a different port.
        let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
        ["localhost", "127.0.0.1"].contains(&name)
    };
    let target = request.path.unwrap_or_default();
    let is_own = matches!(hosts.as_slice(), [host] if is_local(host) && values("origin").all(|origin| origin == format!("http://{host}")));
    // A link from another site may open the page itself, with a setting in its address.
    let is_asked_for = target.split('?').next() == Some("/")
        || values("sec-fetch-site").all(|site| ["same-origin", "none"].contains(&site.as_ref()));
    match request.method {
        _ if !is_own || !is_asked_for => {
            Err(Response::refusal("403 Forbidden", "only this page, on this machine, is served"))
        }
        Some("GET") => Ok(target.to_owned()),
        _ => Err(Response::refusal("405 Method Not Allowed", "only GET is served")),
    }
}
