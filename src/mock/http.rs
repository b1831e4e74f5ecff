//! Accepts connections, and bounds their number and their buffers.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;

use super::{Shared, routes};

/// Further connections wait until one closes.
const MOST_CONNECTIONS: usize = 20_000;
const BACKLOG: u32 = 4096;
/// The size of each of a connection's buffers, in the process and in the kernel.
const BUFFER: usize = 64 << 10;
/// How long a connection may take to send the head of its next request, or may leave a response unread.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    // A shell's usual limit of 1,024 open files is too low. If it cannot be raised, fewer connections are accepted.
    let _ = rlimit::increase_nofile_limit(2 * MOST_CONNECTIONS as u64);
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let two servers share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.set_send_buffer_size(BUFFER as u32)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // The process has run out of files, or the client has gone already.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(PATIENCE));
        let shared = Arc::clone(&shared);
        tokio::spawn(async move {
            let service = service_fn(|request| async { Ok::<_, Infallible>(routes::respond(request, &shared).await) });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(BUFFER);
            // An error means that the client has gone. That drops its response, and so cancels its request.
            let _ = http.serve_connection(TokioIo::new(Box::pin(stream)), service).await;
            drop(place);
        });
    }
}
