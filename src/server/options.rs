//! The server's command line, and its limits.

use std::path::PathBuf;

use clap::{Parser, value_parser};

/// Rows in a request; also the length of a ranking.
pub const MAX_ROWS: usize = 10_000;
/// The values that a request's rows hold in all, each counted with its context.
pub const MAX_VALUES: usize = 1 << 22;
/// The quantiles of each row, which are enough for percentiles.
pub const MAX_LEVELS: usize = 100;
/// Lists and objects within a value.
pub const MAX_NESTING: usize = 8;
pub const TOKEN_VARIABLE: &str = "MANYHOT_TOKEN";

/// Serve a saved model over HTTP. When its file is replaced, the new model takes over.
#[derive(Clone, Parser)]
#[command(
    after_help = "With MANYHOT_TOKEN set, requests need the header 'Authorization: Bearer <that token>'.\n\n\
    manyhot serve model.mh --port 8000"
)]
pub struct Options {
    /// The model's file.
    pub model: PathBuf,
    /// The address to listen on; 0.0.0.0 for every interface.
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    /// The port; 0 takes a free one, and prints it.
    #[arg(long, default_value_t = 8000)]
    pub port: u16,
    /// By default the CPUs that the process may use.
    #[arg(long, value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// The largest body, in MiB; a compressed one counts as unpacked.
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(1..=256))]
    pub max_body: u16,
    /// The most large requests that are worked on at once. More are refused; small ones wait their turn.
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(1..=512))]
    pub max_concurrent: u16,
    /// The seconds that a request has to send its body, and again to be answered.
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    pub timeout: u16,
}
