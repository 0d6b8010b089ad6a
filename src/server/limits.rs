//! What one request may take, and how many are worked on at once.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::options::Options;
use super::reply::Refusal;
use crate::error::invalid;

/// A body of up to so many bytes is parsed on the thread that read it. With more, it would delay others longer.
pub const SMALL_BODY: usize = 1 << 17;
/// The bytes of all the large bodies that are in memory.
const LARGE_BODIES: usize = 1 << 29;
/// The small requests that are worked on at once, for each thread. There are several, so that a slow
/// one does not hold up those behind it.
const SMALL_REQUESTS: usize = 8;

#[derive(Clone, Copy)]
pub enum Size {
    Small,
    Large,
}

pub struct Limits {
    body: usize,
    pub time: Duration,
    small_requests: Arc<Semaphore>,
    large_requests: Arc<Semaphore>,
    large_bytes: Arc<Semaphore>,
}

/// A body, with its share of the memory for large ones.
pub struct ReceivedBody {
    pub bytes: Vec<u8>,
    share: Option<OwnedSemaphorePermit>,
}

impl Limits {
    pub fn of(options: &Options, threads: usize) -> Self {
        Self {
            body: usize::from(options.max_body) << 20,
            time: Duration::from_secs(options.timeout.into()),
            small_requests: Arc::new(Semaphore::new(SMALL_REQUESTS * threads)),
            large_requests: Arc::new(Semaphore::new(options.max_concurrent.into())),
            large_bytes: Arc::new(Semaphore::new(LARGE_BODIES)),
        }
    }

    /// `what` names the body in a refusal.
    pub fn check_body(&self, what: &str, bytes: usize) -> Result<(), Refusal> {
        if bytes > self.body {
            let most = self.body >> 20;
            return Err(Refusal::too_large(format!("{what} is larger than {most} MiB; send less at a time")));
        }
        Ok(())
    }

    /// A small request waits for its turn, since it holds little memory. A large one is refused.
    pub async fn turn(&self, size: Size) -> Result<OwnedSemaphorePermit, Refusal> {
        let turn = match size {
            Size::Small => self.small_requests.clone().acquire_owned().await.ok(),
            Size::Large => self.large_requests.clone().try_acquire_owned().ok(),
        };
        turn.ok_or_else(Refusal::overloaded)
    }

    pub async fn receive(&self, body: Body) -> Result<ReceivedBody, Refusal> {
        tokio::time::timeout(self.time, self.gather(body)).await.map_err(|_| {
            let message = format!("the body took more than {:?} to arrive; send less at a time", self.time);
            Refusal::new(StatusCode::REQUEST_TIMEOUT, message)
        })?
    }

    /// A body that is slow to come holds nothing but the bytes that have.
    async fn gather(&self, mut body: Body) -> Result<ReceivedBody, Refusal> {
        self.check_body("the body", body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
        let mut received = ReceivedBody { bytes: Vec::new(), share: None };
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| invalid!("the body was cut off: {error}"))?;
            let data = frame.into_data().unwrap_or_default();
            let length = received.bytes.len() + data.len();
            self.check_body("the body", length)?;
            if length > SMALL_BODY {
                let more = self.large_bytes.clone().try_acquire_many_owned(data.len() as u32);
                let mut more = more.map_err(|_| Refusal::overloaded())?;
                received.share.take().into_iter().for_each(|share| more.merge(share));
                received.share = Some(more);
            }
            received.bytes.extend_from_slice(&data);
        }
        Ok(received)
    }
}
