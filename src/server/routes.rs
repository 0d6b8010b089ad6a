//! The paths of the server.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::json;
use subtle::ConstantTimeEq;

use super::model::Endpoint;
use super::reply::{self, Refusal};
use super::state::Server;
use super::{metrics, work};

type ServerState = State<Arc<Server>>;

impl Server {
    fn authorize(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(token) = &self.token else { return Ok(()) };
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let is_right = |(scheme, given): (&str, &str)| {
            scheme.eq_ignore_ascii_case("bearer")
                && bool::from(given.trim().as_bytes().ct_eq(token.as_bytes()))
        };
        let refusal = || {
            Refusal::new(
                StatusCode::UNAUTHORIZED,
                "the header Authorization must be 'Bearer' and the server's token",
            )
        };
        given.is_some_and(is_right).then_some(()).ok_or_else(refusal)
    }
}

async fn answer(server: Arc<Server>, endpoint: Endpoint, request: Request) -> Response {
    let start = Instant::now();
    let authorization = server.authorize(request.headers());
    let response = match authorization {
        Ok(()) => work::respond(&server, endpoint, request).await.into_response(),
        Err(refusal) => refusal.ending_connection().into_response(),
    };
    server.metrics.note(endpoint.path(), response.status().as_u16(), start.elapsed());
    response
}

async fn ready(State(server): ServerState) -> Result<Response, Refusal> {
    if server.is_stopping.load(Relaxed) {
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping"));
    }
    Ok(reply::json(&json!({ "status": "ready" })))
}

async fn model(State(server): ServerState, headers: HeaderMap) -> Result<Response, Refusal> {
    server.authorize(&headers).map(|()| reply::json(&server.model.load().info()))
}

async fn show_metrics(State(server): ServerState, headers: HeaderMap) -> Result<Response, Refusal> {
    server
        .authorize(&headers)
        .map(|()| ([(CONTENT_TYPE, metrics::MEDIA_TYPE)], server.metrics.text()).into_response())
}

/// The description, with just this model's paths and with its columns.
async fn description(State(server): ServerState, headers: HeaderMap) -> Result<Response, Refusal> {
    server.authorize(&headers)?;
    let served = server.model.load();
    let mut document: serde_json::Value =
        serde_json::from_str(include_str!("openapi.json")).expect("it is JSON");
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    let is_foreign =
        |path: &str| Endpoint::ALL.map(Endpoint::path).contains(&path) && !served.endpoints().contains(&path);
    document["paths"].as_object_mut().expect("it has paths").retain(|path, _| !is_foreign(path));
    let columns = served
        .columns
        .names
        .iter()
        .map(|name| (name.clone(), json!({ "$ref": "#/components/schemas/Value" })));
    document["components"]["schemas"]["Row"]["properties"] = serde_json::Map::from_iter(columns).into();
    if server.token.is_some() {
        document["security"] = json!([{ "token": [] }]);
    }
    Ok(reply::json(&document))
}

pub fn router(server: Arc<Server>) -> Router {
    let mut router = Router::new()
        .route("/health", get(async || reply::json(&json!({ "status": "ok" }))))
        .route("/ready", get(ready))
        .route("/model", get(model))
        .route("/metrics", get(show_metrics))
        .route("/openapi.json", get(description))
        .fallback(async || {
            Refusal::new(StatusCode::NOT_FOUND, "there is no such path; /openapi.json lists them")
                .ending_connection()
        });
    for endpoint in Endpoint::ALL {
        router = router.route(
            endpoint.path(),
            post(move |State(server): ServerState, request: Request| answer(server, endpoint, request)),
        );
    }
    let other_method = async || {
        Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method; /openapi.json lists it")
            .ending_connection()
    };
    router.method_not_allowed_fallback(other_method).with_state(server)
}
