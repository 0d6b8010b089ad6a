//! An HTTP server for a saved model of any kind. It needs the feature `server`.
//!
//! `listening` starts it from its `options`, with a `model` in its `state`. A request passes `connection`, `routes`,
//! `media` and `limits` to `work`. That hands it to `ranking`; or reads its `rows`, from `json` or `arrow`, for `scoring`.

mod arrow;
mod connection;
mod ids;
mod json;
mod limits;
mod listening;
mod media;
mod metrics;
mod model;
mod options;
mod ranking;
mod reply;
mod routes;
mod rows;
mod scoring;
mod state;
mod wishes;
mod work;

pub use listening::main;
