//! How late `ttft mock` sends its tokens to 2,000 streams, at 50,000 tokens a second: `cargo bench --bench mock`.
//!
//! The clients share the machine with the server, so a client's own delays count against the server too.

use std::error::Error;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tokio::net::TcpStream;

const STREAMS: u32 = 2000;
const STEP: Duration = Duration::from_millis(40);
const TOKENS: u32 = 500;
/// The streams begin evenly within this time. It is no multiple of a step, so that the replicas are out of step.
const RAMP: Duration = Duration::from_millis(2600);

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Outcome<()> {
    rlimit::increase_nofile_limit((2 * STREAMS).into())?;
    [32, 8, 1].into_iter().try_for_each(measure)
}

fn measure(replicas: u32) -> Outcome<()> {
    let folder = tempfile::tempdir()?;
    let scenario = format!(
        "timing.step = '{}ms'\nfleet.replicas = {replicas}\nengine.max_num_seqs = {STREAMS}\n\
         workload = {{ rate = 1, requests = 1, prompt_tokens = 1, answer_tokens = {TOKENS} }}",
        STEP.as_millis()
    );
    std::fs::write(folder.path().join("fleet.toml"), scenario)?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_ttft"));
    command.args(["mock", "fleet.toml", "--port", "0"]).current_dir(&folder);
    let mut server = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut url = String::new();
    BufReader::new(server.stdout.take().ok_or("no output")?).read_line(&mut url)?;
    let figures = load(url.trim().trim_start_matches("http://").trim_end_matches("/v1"));
    server.kill()?;
    server.wait()?;
    println!("{replicas:2} replicas: {}", figures?);
    Ok(())
}

fn load(address: &str) -> Outcome<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let streams = Vec::from_iter((0..STREAMS).map(|at| runtime.spawn(stream(address.to_owned(), RAMP * at / STREAMS))));
    let mut late = Vec::new();
    for stream in streams {
        late.extend(runtime.block_on(stream)??);
    }
    late.sort_unstable();
    let ms = |percent: usize| 1e3 * late[(late.len() - 1) * percent / 100].as_secs_f64();
    Ok(format!(
        "at the clients, p50 {:.1} ms late, p99 {:.1} ms, at worst {:.1} ms; by /metrics, {:.2}% of writes within 5 ms",
        ms(50),
        ms(99),
        ms(100),
        100.0 * share_in_time(address)?
    ))
}

/// How late each token of one stream comes. Tokens are due a step apart, and the most punctual one counts as on time.
async fn stream(address: String, delay: Duration) -> Outcome<Vec<Duration>> {
    tokio::time::sleep(delay).await;
    let body = r#"{"messages": [{"role": "user", "content": "Why?"}], "stream": true}"#;
    let head = format!("POST /v1/chat/completions HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
    let socket = TcpStream::connect(address).await?;
    socket.writable().await?;
    socket.try_write((head + body).as_bytes())?;
    let (mut times, mut buffer, mut last) = (Vec::new(), [0; 4096], 0);
    while times.len() < TOKENS as usize {
        socket.readable().await?;
        let length = match socket.try_read(&mut buffer) {
            Ok(0) => return Err("a stream ended early".into()),
            Err(cause) if cause.kind() == std::io::ErrorKind::WouldBlock => continue,
            length => length?,
        };
        // An event ends with an empty line.
        let ends = buffer[..length].iter().filter(|&&byte| [std::mem::replace(&mut last, byte), byte] == *b"\n\n");
        times.extend(std::iter::repeat_n(Instant::now(), ends.count()));
    }
    let starts = Vec::from_iter((0..TOKENS).zip(times).map(|(token, time)| time - STEP * token));
    let earliest = *starts.iter().min().ok_or("no tokens")?;
    Ok(starts.into_iter().map(|start| start - earliest).collect())
}

/// The share of its writes that the server itself finds to be at most 5 ms late.
fn share_in_time(address: &str) -> Outcome<f64> {
    let (mut socket, mut metrics) = (std::net::TcpStream::connect(address)?, String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut metrics)?;
    let count = |series: &str| {
        let start = format!("ttft_mock_lateness_seconds_{series} ");
        metrics.lines().find_map(|line| line.strip_prefix(&start)?.parse::<f64>().ok()).ok_or("no such metric")
    };
    Ok(count("bucket{le=\"0.005\"}")? / count("count")?)
}
