//! Starting, accepting connections, and stopping.

use std::ffi::OsString;
use std::time::Duration;

use clap::Parser;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

use super::connection::answer_requests;
use super::learning::save_last;
use super::options::{Options, TOKEN_VARIABLE};
use super::routes;
use super::setup::start;
use super::state::{Server, log};
use crate::error::{Result, invalid};
use crate::runtime::default_threads;

/// Resolves at SIGTERM or Ctrl-C, which are caught from this call on.
#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}

/// `notes` are logged after the address.
async fn listen(
    server: &'static Server,
    options: &Options,
    notes: &[String],
    workers: &[Runtime],
) -> Result<()> {
    let Options { host, port, .. } = options;
    let refusal = |error| invalid!("cannot listen on {host}:{port}: {error}; pass another --host or --port");
    let listener = TcpListener::bind((&**host, *port)).await.map_err(refusal)?;
    let address = listener.local_addr()?;
    let mut stop = std::pin::pin!(stop_signal()?);
    let titles = Vec::from_iter(server.variants.iter().map(|variant| variant.model.load().title()));
    log(format_args!("serving {} on http://{address}", titles.join(" and ")));
    notes.iter().for_each(|note| log(format_args!("{note}")));
    if !address.ip().is_loopback() && server.token.is_none() {
        log(format_args!("anyone who reaches this port can use the model; set {TOKEN_VARIABLE} to guard it"));
    }

    let router = routes::router(server);
    let stopping = tokio::sync::watch::Sender::new(());
    for worker in workers.iter().cycle() {
        let accepted = tokio::select! {
            () = &mut stop => break,
            accepted = listener.accept() => accepted,
        };
        let Ok(stream) = accepted.and_then(|(stream, _)| stream.into_std()) else {
            // As when no file descriptor is left: some will be soon.
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        let _on_worker = worker.enter();
        if let Ok(stream) = TcpStream::from_std(stream) {
            worker.spawn(answer_requests(stream, router.clone(), stopping.subscribe()));
        }
    }
    drop(listener);
    log(format_args!("stopping once the requests under way are answered"));
    stopping.send_replace(());
    _ = tokio::time::timeout(2 * server.limits.time, stopping.closed()).await;
    Ok(())
}

fn serve(options: Options) -> Result<()> {
    let threads = options.threads.map_or_else(default_threads, usize::from);
    let (server, notes) = start(&options, threads)?;
    // A connection stays on one thread: waking another to share the work takes longer than a small request.
    let workers = (0..threads).map(|_| Builder::new_multi_thread().worker_threads(1).enable_all().build());
    let workers = workers.collect::<std::io::Result<Vec<_>>>()?;
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(listen(server, &options, &notes, &workers));
    workers.into_iter().for_each(Runtime::shutdown_background);
    outcome?;
    server.store.iter().try_for_each(|store| save_last(server, store))
}

/// Runs the server with a command line, the program's name first, until SIGTERM or Ctrl-C. Returns the exit status,
/// with which the process should end.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    match Options::try_parse_from(arguments).map(serve) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            log(format_args!("error: {error}"));
            1
        }
        Err(usage) => {
            _ = usage.print();
            usage.exit_code() as u8
        }
    }
}
