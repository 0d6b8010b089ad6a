//! The paths of the server.

use std::time::Instant;

use axum::Router;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::{CONNECTION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::{Map, Value, json};

use super::metrics::MEDIA_TYPE;
use super::model::ENDPOINTS;
use super::reply::{self, Refusal, refusal};
use super::state::Server;
use super::work::PendingRequest;

/// For a request whose body is left unread, so that the client does not send another after it.
fn closing(refusal: Refusal) -> Response {
    ([(CONNECTION, "close")], refusal).into_response()
}

async fn answer(server: &'static Server, endpoint: &'static str, request: Request) -> Response {
    let start = Instant::now();
    let response = match PendingRequest::receive(server, endpoint, request).await {
        Ok(request) => request.respond().await.into_response(),
        Err(refusal) => closing(refusal),
    };
    server.metrics.note(endpoint, response.status().as_u16(), start.elapsed());
    response
}

/// The description, with just this model's paths and with its columns.
fn openapi(server: &Server) -> Response {
    let served = server.model.load();
    let mut document: Value = serde_json::from_str(include_str!("openapi.json")).expect("it is JSON");
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    let is_served = |path: &str| served.endpoints.contains(&path) || !ENDPOINTS.contains(&path);
    document["paths"].as_object_mut().expect("it has paths").retain(|path, _| is_served(path));
    let column = |name: &String| (name.clone(), json!({ "$ref": "#/components/schemas/Value" }));
    let columns = Map::from_iter(served.columns.names.iter().map(column));
    document["components"]["schemas"]["Row"]["properties"] = columns.into();
    if server.token.is_some() {
        document["security"] = json!([{ "token": [] }]);
    }
    reply::json(&document)
}

pub fn router(server: &'static Server) -> Router {
    let with_token = |page: fn(&Server) -> Response| {
        get(move |headers: HeaderMap| async move { server.authorize(&headers).map(|()| page(server)) })
    };
    let metrics = |server: &Server| ([(CONTENT_TYPE, MEDIA_TYPE)], server.metrics.text()).into_response();
    let mut router = Router::new()
        .route("/health", get(async || reply::json(&json!({ "status": "ok" }))))
        .route("/ready", get(async || reply::json(&json!({ "status": "ready" }))))
        .route("/model", with_token(|server| reply::json(&server.model.load().info())))
        .route("/metrics", with_token(metrics))
        .route("/openapi.json", with_token(openapi));
    for endpoint in ENDPOINTS {
        router = router.route(endpoint, post(move |request: Request| answer(server, endpoint, request)));
    }
    let no_path = || refusal!(NOT_FOUND, "there is no such path; /openapi.json lists them");
    let no_method = || refusal!(METHOD_NOT_ALLOWED, "this path takes another method; /openapi.json lists it");
    router
        .fallback(move || async move { closing(no_path()) })
        .method_not_allowed_fallback(move || async move { closing(no_method()) })
}
