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
use super::state::{Server, Variant};
use super::work::{PendingRequest, asks_model};
use crate::runtime::lock;

/// For a request whose body is left unread, so that the client does not send another after it.
fn closing(refusal: Refusal) -> Response {
    ([(CONNECTION, "close")], refusal).into_response()
}

async fn answer(server: &'static Server, endpoint: &'static str, request: Request) -> Response {
    let start = Instant::now();
    let (model, response) = match PendingRequest::receive(server, endpoint, request).await {
        Ok(request) => (&*request.variant.name, request.respond().await.into_response()),
        Err(refusal) => ("", closing(refusal)),
    };
    let model = if asks_model(endpoint) { model } else { "" };
    server.metrics.note(endpoint, response.status().as_u16(), model, start.elapsed());
    response
}

/// The description, with just this model's paths and with its columns.
fn openapi(server: &Server) -> Response {
    let served = server.variants[0].model.load();
    let mut document: Value = serde_json::from_str(include_str!("openapi.json")).expect("it is JSON");
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    let is_served = |path: &str| served.endpoints.contains(&path) || !ENDPOINTS.contains(&path);
    document["paths"].as_object_mut().expect("it has paths").retain(|path, _| is_served(path));
    let column = |name: &String| (name.clone(), json!({ "$ref": "#/components/schemas/Value" }));
    let columns = Map::from_iter(served.columns.names.iter().map(column));
    document["components"]["schemas"]["Row"]["properties"] = columns.into();
    let to_explain = if served.recommender.is_some() { "ForReasons" } else { "Rows" };
    if let Some(schema) =
        document.pointer_mut("/paths/~1explain/post/requestBody/content/application~1json/schema")
    {
        *schema = json!({ "$ref": format!("#/components/schemas/{to_explain}") });
    }
    if let Ok(format) = served.event_format() {
        let columns = Map::from_iter(format.columns().names.iter().map(column));
        document["components"]["schemas"]["Event"]["properties"] = columns.into();
    }
    if server.token.is_some() {
        document["security"] = json!([{ "token": [] }]);
    }
    reply::json(&document)
}

/// That of the first model, with those of all if there are several.
fn description(server: &Server) -> Response {
    let describe = |variant: &Variant| {
        let mut info = variant.model.load().info();
        info["name"] = json!(variant.name);
        if let Some(store) = &server.store {
            info["logged"] = store.last().into();
            info["saved"] = lock(&variant.checkpoint).event.into();
            info["forgotten"] = (*store.forgotten.borrow()).into();
        }
        info["share"] = variant.share.into();
        info
    };
    let all = Vec::from_iter(server.variants.iter().map(describe));
    let mut info = all[0].clone();
    if all.len() > 1 {
        info["models"] = all.into();
    }
    reply::json(&info)
}

fn metrics(server: &Server) -> Response {
    for Variant { model, counts, .. } in &server.variants {
        let learned = model.load().learned;
        counts.unlearned.set(server.store.as_ref().map_or(0, |store| store.last() - learned));
    }
    ([(CONTENT_TYPE, MEDIA_TYPE)], server.metrics.text()).into_response()
}

pub fn router(server: &'static Server) -> Router {
    let with_token = |page: fn(&Server) -> Response| {
        get(move |headers: HeaderMap| async move { server.authorize(&headers).map(|()| page(server)) })
    };
    let mut router = Router::new()
        .route("/health", get(async || reply::json(&json!({ "status": "ok" }))))
        .route("/ready", get(async || reply::json(&json!({ "status": "ready" }))))
        .route("/model", with_token(description))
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
