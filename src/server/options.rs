//! The server's command line, and its limits.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, value_parser};

use crate::settings::{Clock, Span};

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
    manyhot serve model.mh --port 8000\n\
    manyhot serve model.mh --learn state/"
)]
pub struct Options {
    /// The model's file. Several models share the requests.
    #[arg(required = true)]
    pub models: Vec<PathBuf>,
    /// Each model's share of the users, such as 9,1. By default they are equal.
    #[arg(long, value_delimiter = ',')]
    pub shares: Option<Vec<f64>>,
    /// A CSV file of the only items that may be recommended. It is read again when it changes.
    #[arg(long, value_name = "FILE")]
    pub allow: Option<PathBuf>,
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
    /// Learn from the events that are posted, and keep them and the model in this folder.
    #[arg(long, value_name = "FOLDER", help_heading = "Learning")]
    pub learn: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Learning")]
    pub learning: LearningOptions,
}

#[derive(Args, Clone)]
pub struct LearningOptions {
    /// How long a choice or a row waits for its outcome, before it counts as a no.
    #[arg(long, default_value = "10m", value_name = "SPAN", value_parser = span, requires = "learn")]
    pub wait: Duration,
    /// How long events stay in the log, and their ids count once.
    #[arg(long, default_value = "7d", value_name = "SPAN", value_parser = span, requires = "learn")]
    pub keep: Duration,
    /// How often the model is saved in the folder. A restart learns the later events again.
    #[arg(long, default_value = "1m", value_name = "SPAN", value_parser = span, requires = "learn")]
    pub save_every: Duration,
    /// The events that the model may have yet to learn, before more are refused.
    #[arg(long, default_value_t = 100_000, value_name = "EVENTS", requires = "learn")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub max_behind: u32,
}

/// A plain number is seconds, as for `--timeout`.
fn span(text: &str) -> Result<Duration, &'static str> {
    /// A hundred years, which any clock can add.
    const LONGEST: f64 = 3.2e9;
    let seconds = text.parse().ok().or_else(|| Span::parse(text)?.on(Clock::Seconds).ok());
    let seconds = seconds.filter(|&seconds| seconds > 0.0 && seconds <= LONGEST);
    seconds.map(Duration::from_secs_f64).ok_or("expected a length of time, such as 30s, 10m, 6h or 7d")
}
