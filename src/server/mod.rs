//! An HTTP server for saved models of any kind. It needs the feature `server`.
//!
//! `setup` makes its `state` from its `options`, with each `model` and the `allowed` items, which `reloading` renews.
//! `listening` takes connections. A request passes `connection`, `routes`, `media` and `limits` to `work`, which picks
//! a model by its `units`. That hands it to `ranking` or `choosing`; or reads its `rows`, from `json` or `arrow`,
//! for `scoring`; or leaves it to `writing`, and so to `learning`.

mod allowed;
mod arrow;
mod choosing;
mod connection;
mod ids;
mod json;
mod learning;
mod limits;
mod listening;
mod media;
mod metrics;
mod model;
mod options;
mod random;
mod ranking;
mod reloading;
mod reply;
mod routes;
mod rows;
mod scoring;
mod setup;
mod state;
mod threads;
mod units;
mod watching;
mod wishes;
mod work;
mod writing;

pub use listening::main;
