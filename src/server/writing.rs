//! The requests that write to the log.

use axum::http::header::ORIGIN;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tokio::time::timeout;

use super::learning::{Change, Receipt, Store};
use super::reply::{self, Refusal, refusal};
use super::state::Server;

pub const WRITING_PATHS: [&str; 3] = ["/events", "/choose", "/forget"];

/// Any page that the operator opens could post to a loopback port. Browsers add these headers, and no page can
/// remove them.
pub fn refuse_browsers(headers: &HeaderMap) -> Result<(), Refusal> {
    match headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site") {
        true => Err(refusal!(
            FORBIDDEN,
            "a web page may not write; send it from your own server, with no header Origin or Sec-Fetch-Site"
        )),
        false => Ok(()),
    }
}

pub fn check_backlog(server: &Server, store: &Store) -> Result<(), Refusal> {
    let behind = store.last() - server.learned();
    match behind >= store.options.max_behind.into() {
        true => Err(refusal!(SERVICE_UNAVAILABLE, "the model is {behind} events behind; try again shortly")),
        false => Ok(()),
    }
}

pub async fn write(server: &Server, store: &'static Store, change: Change) -> Result<Receipt, Refusal> {
    let time = server.limits.time;
    let late =
        |_| refusal!(SERVICE_UNAVAILABLE, "the log took over {time:?}; try again, with ids that count once");
    timeout(time, store.write(change)).await.map_err(late)?
}

/// It takes as long as a fit, so it may go on after its answer.
pub async fn forget(server: &Server, store: &'static Store, change: Change) -> Result<Response, Refusal> {
    let Receipt { last, .. } = write(server, store, change).await?;
    let mut forgotten = store.forgotten.subscribe();
    let is_done = timeout(server.limits.time, forgotten.wait_for(|&number| number >= last)).await.is_ok();
    let status = if is_done { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, reply::json(&json!({ "done": is_done, "last": last }))).into_response())
}
