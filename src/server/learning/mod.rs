//! Learning from live events.
//!
//! `requests` checks events against each model's `format` and `clock`. The `writer` commits many requests at once to
//! the `log`, in the state's `folder`; `store` holds all that. A `learner` for each model reads the log and publishes
//! what it has learned, and until then recommenders get a user's events from `unlearned`. `upkeep` saves the models,
//! ends waits and drops old events; `forgetting` erases users and items.

mod changes;
mod clock;
mod folder;
mod forgetting;
mod format;
mod learner;
mod log;
mod requests;
mod starting;
mod store;
mod unlearned;
mod upkeep;
mod writer;

pub use changes::{Change, Receipt};
pub use forgetting::read_forgetting;
pub use format::EventFormat;
pub use log::DecisionRecord;
pub use requests::{read_decision, read_events};
pub use starting::{open_state, start_learning};
pub use store::Store;
pub use upkeep::save_last;
