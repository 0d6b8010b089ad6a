//! One connection, from its first request until its last answer has arrived.

use std::io::ErrorKind;
use std::pin::{Pin, pin};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::sync::watch;

/// How long a connection may take to send a request's head, or lie idle. Load balancers often wait a minute.
const IDLE: Duration = Duration::from_secs(75);
/// How long a client may go on sending after its last answer. It is nginx's default.
const LINGER: Duration = Duration::from_secs(30);

/// A socket that is closed with bytes unread is reset, and a client that is still sending then gets an error in
/// place of its refusal. So the rest of what it sends is read, and thrown away.
async fn discard_the_rest(mut stream: TcpStream) -> std::io::Result<()> {
    std::future::poll_fn(|context| Pin::new(&mut stream).poll_shutdown(context)).await?;
    let mut bytes = vec![0; 1 << 14];
    loop {
        stream.readable().await?;
        // A client that sends without end must not keep the thread from others.
        tokio::task::yield_now().await;
        match stream.try_read(&mut bytes) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
}

/// Answers requests until the client is done. At a signal on `stopping` it answers the one under way,
/// and then drops `stopping`, for which the server waits.
pub async fn answer_requests(mut stream: TcpStream, router: Router, mut stopping: watch::Receiver<()>) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(1 << 17);
    // A client may close its sending side, and still wait for the answer.
    http.half_close(true);
    {
        let mut connection =
            pin!(http.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router)));
        tokio::select! {
            _ = &mut connection => {}
            _ = stopping.changed() => {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
            }
        }
    }
    drop(stopping);
    _ = tokio::time::timeout(LINGER, discard_the_rest(stream)).await;
}
