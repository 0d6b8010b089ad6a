//! What one request may take, and how many are worked on at once.

use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::options::Options;
use super::reply::{Refusal, overloaded, refusal};

/// A body of up to so many bytes is parsed on the thread that read it. With more, it would delay others longer.
pub const SMALL_BODY: usize = 1 << 17;
/// The bytes of all the large bodies that are in memory.
const LARGE_BODIES: usize = 1 << 29;
/// The small requests that are worked on at once, for each thread. There are several, so that a slow
/// one does not hold up those behind it.
const SMALL_REQUESTS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Small,
    Large,
}

pub struct Limits {
    body: usize,
    pub time: Duration,
    small_requests: Semaphore,
    large_requests: Semaphore,
    large_bytes: Semaphore,
}

/// A body, with its share of the memory for large ones.
pub struct ReceivedBody {
    pub bytes: Vec<u8>,
    share: Option<SemaphorePermit<'static>>,
}

impl Limits {
    pub fn of(options: &Options, threads: usize) -> Self {
        Self {
            body: usize::from(options.max_body) << 20,
            time: Duration::from_secs(options.timeout.into()),
            small_requests: Semaphore::new(SMALL_REQUESTS * threads),
            large_requests: Semaphore::new(options.max_concurrent.into()),
            large_bytes: Semaphore::new(LARGE_BODIES),
        }
    }

    /// `what` names the body in a refusal.
    pub fn check_body(&self, what: &str, bytes: usize) -> Result<(), Refusal> {
        if bytes > self.body {
            let most = self.body >> 20;
            return Err(refusal!(PAYLOAD_TOO_LARGE, "{what} is larger than {most} MiB; send less at a time"));
        }
        Ok(())
    }

    /// A small request waits for its turn, since it holds little memory. A large one is refused.
    pub async fn turn(&self, size: Size) -> Result<SemaphorePermit<'_>, Refusal> {
        match size {
            Size::Small => self.small_requests.acquire().await.map_err(|_| overloaded()),
            Size::Large => self.large_requests.try_acquire().map_err(|_| overloaded()),
        }
    }

    /// A body that is slow to come holds nothing but the bytes that have.
    pub async fn receive(&'static self, mut body: Body) -> Result<ReceivedBody, Refusal> {
        self.check_body("the body", body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
        let mut received = ReceivedBody { bytes: Vec::new(), share: None };
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| refusal!(BAD_REQUEST, "the body was cut off: {error}"))?;
            let data = frame.into_data().unwrap_or_default();
            let length = received.bytes.len() + data.len();
            self.check_body("the body", length)?;
            if length > SMALL_BODY {
                let mut more =
                    self.large_bytes.try_acquire_many(data.len() as u32).map_err(|_| overloaded())?;
                received.share.take().into_iter().for_each(|share| more.merge(share));
                received.share = Some(more);
            }
            received.bytes.extend_from_slice(&data);
        }
        Ok(received)
    }
}
