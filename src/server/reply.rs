//! What goes back to a client.

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::error::Error;

pub const JSON: &str = "application/json";
pub const ARROW: &str = "application/vnd.apache.arrow.stream";

pub fn json(value: &impl Serialize) -> Response {
    ([(CONTENT_TYPE, JSON)], serde_json::to_vec(value).expect("a reply is plain data")).into_response()
}

pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

/// A [`Refusal`] with the status of that name, and a formatted message.
macro_rules! refusal {
    ($status:ident, $($message:tt)+) => {
        $crate::server::reply::Refusal { status: axum::http::StatusCode::$status, message: format!($($message)+) }
    };
}
pub(super) use refusal;

pub fn overloaded() -> Refusal {
    refusal!(TOO_MANY_REQUESTS, "the server has too many large requests; try again shortly")
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(_) | Error::Unsupported(_) => refusal!(BAD_REQUEST, "{error}"),
            Error::OutOfMemory(_) => refusal!(PAYLOAD_TOO_LARGE, "{error}"),
            Error::Io(_) | Error::Cancelled => refusal!(INTERNAL_SERVER_ERROR, "{error}"),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        // A message may quote a value of any length.
        let message: String = self.message.chars().take(1000).collect();
        let header = match self.status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        (self.status, header, json(&serde_json::json!({ "error": message }))).into_response()
    }
}
