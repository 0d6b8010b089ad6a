//! What goes back to a client.

use axum::http::StatusCode;
use axum::http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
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
    ends_connection: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), ends_connection: false }
    }

    /// For a request whose body is left unread, so that the client does not send another after it.
    pub fn ending_connection(self) -> Self {
        Self { ends_connection: true, ..self }
    }

    pub fn too_large(message: String) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    pub fn overloaded() -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "the server has too many large requests; try again shortly")
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) | Error::Unsupported(_) => StatusCode::BAD_REQUEST,
            Error::OutOfMemory(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Io(_) | Error::Cancelled => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        // A message may quote a value of any length.
        let message: String = self.message.chars().take(1000).collect();
        let body = json(&serde_json::json!({ "error": message }));
        let body = (self.ends_connection.then_some([(CONNECTION, "close")]), body);
        match self.status {
            StatusCode::TOO_MANY_REQUESTS => (self.status, [(RETRY_AFTER, "1")], body).into_response(),
            StatusCode::UNAUTHORIZED => (self.status, [(WWW_AUTHENTICATE, "Bearer")], body).into_response(),
            _ => (self.status, body).into_response(),
        }
    }
}
