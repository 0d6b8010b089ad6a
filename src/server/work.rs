//! From a request's body to its answer.
//!
//! A small request is answered on the thread that read it, since handing it over would take longer. A large one
//! gets a thread of its own, so that the system shares the processors out, and it cannot hold the others up.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::Response;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::options::Options;
use super::reply::{ARROW, Refusal};
use super::rows::{Rows, Stream};
use super::served::Served;
use super::{Server, ranking, scoring};
use crate::error::invalid;
use crate::model::Model;
use crate::runtime::Job;

const SMALL_BODY: usize = 1 << 17;
/// The rows times the columns of a small request.
const SMALL_CELLS: usize = 1 << 15;
/// The bytes of all the large bodies that are in memory.
const LARGE_BODIES: usize = 1 << 29;

#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    Predict,
    Transform,
    Recommend,
    Similar,
}

impl Endpoint {
    pub const ALL: [Self; 4] = [Self::Predict, Self::Transform, Self::Recommend, Self::Similar];

    pub fn path(self) -> &'static str {
        match self {
            Self::Predict => "/predict",
            Self::Transform => "/transform",
            Self::Recommend => "/recommend",
            Self::Similar => "/similar",
        }
    }
}

pub struct Limits {
    body: usize,
    pub time: Duration,
    large_requests: Arc<Semaphore>,
    large_bytes: Arc<Semaphore>,
}

/// A body, with its share of the memory for large ones.
struct Received {
    bytes: Vec<u8>,
    share: Option<OwnedSemaphorePermit>,
}

impl Limits {
    pub fn of(options: &Options) -> Self {
        Self {
            body: usize::from(options.max_body) << 20,
            time: Duration::from_secs(options.timeout.into()),
            large_requests: Arc::new(Semaphore::new(options.max_concurrent.into())),
            large_bytes: Arc::new(Semaphore::new(LARGE_BODIES)),
        }
    }

    /// A body that is slow to come holds nothing but the bytes that have.
    async fn receive(&self, mut body: Body) -> Result<Received, Refusal> {
        let too_large = || {
            Refusal::too_large(format!(
                "the body is larger than {} MiB; send less at a time",
                self.body >> 20
            ))
        };
        if body.size_hint().lower() > self.body as u64 {
            return Err(too_large());
        }
        let mut received = Received { bytes: Vec::new(), share: None };
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| invalid!("the body was cut off: {error}"))?;
            let data = frame.into_data().unwrap_or_default();
            match received.bytes.len() + data.len() {
                length if length > self.body => return Err(too_large()),
                length if length > SMALL_BODY => {
                    let more = self.large_bytes.clone().try_acquire_many_owned(data.len() as u32);
                    let mut more = more.map_err(|_| Refusal::overloaded())?;
                    received.share.take().into_iter().for_each(|share| more.merge(share));
                    received.share = Some(more);
                }
                _ => {}
            }
            received.bytes.extend_from_slice(&data);
        }
        Ok(received)
    }
}

struct Work {
    server: Arc<Server>,
    served: Arc<Served>,
    endpoint: Endpoint,
    body: Received,
    is_arrow: bool,
    wants_arrow: bool,
}

impl Work {
    fn score(&self, rows: &Rows, job: &Job) -> Result<Response, Refusal> {
        let response = match &self.served.model {
            Model::Encoder(encoder) => scoring::transform(encoder, rows, self.wants_arrow, job)?,
            model => scoring::predict(model.predictor()?, rows, self.wants_arrow, job)?,
        };
        self.server.metrics.rows.inc_by(rows.count as u64);
        Ok(response)
    }

    /// The answer, if it is quick and needs no thread pool.
    fn answer_if_small(&self) -> Result<Option<Response>, Refusal> {
        let Served { model, columns, .. } = &*self.served;
        if self.is_arrow || self.body.bytes.len() > SMALL_BODY || matches!(model, Model::Recommender(_)) {
            return Ok(None);
        }
        let rows = Rows::from_json(&self.body.bytes, columns)?;
        let needs_no_pool = rows.count <= 1 || matches!(model, Model::Clicks(_));
        let is_small = needs_no_pool && !rows.has_lists && rows.count * columns.names.len() <= SMALL_CELLS;
        is_small.then(|| self.score(&rows, &Job::default())).transpose()
    }

    fn answer(&self, job: &Job) -> Result<Response, Refusal> {
        let Served { model, columns, .. } = &*self.served;
        let body = &self.body.bytes;
        match self.endpoint {
            Endpoint::Recommend => Ok(ranking::recommend(model.recommender()?, body, job)?),
            Endpoint::Similar => Ok(ranking::similar(model.recommender()?, body, job)?),
            _ if self.is_arrow => self.score(&Rows::from_arrow(&Stream::decode(body)?, columns)?, job),
            _ => self.score(&Rows::from_json(body, columns)?, job),
        }
    }

    /// The core's parallel loops run on a pool of one thread, which belongs to the calling one.
    fn answer_alone(&self, job: &Job) -> Result<Response, Refusal> {
        thread_local! {
            static POOL: OnceCell<Option<ThreadPool>> = const { OnceCell::new() };
        }
        POOL.with(|pool| {
            let pool = pool.get_or_init(|| ThreadPoolBuilder::new().num_threads(1).build().ok());
            pool.as_ref().ok_or_else(Refusal::overloaded)?.install(|| self.answer(job))
        })
    }
}

/// Stops the work when its client has gone, or its time is up.
struct Cancelling(Job);

impl Drop for Cancelling {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

pub async fn respond(
    server: &Arc<Server>,
    endpoint: Endpoint,
    request: Request,
) -> Result<Response, Refusal> {
    let limits = &server.limits;
    let (head, body) = request.into_parts();
    let says_arrow =
        |header| head.headers.get(header).is_some_and(|value| value.as_bytes().starts_with(ARROW.as_bytes()));
    let is_arrow = says_arrow(CONTENT_TYPE);
    let wants_arrow = says_arrow(ACCEPT);
    let late = |what| {
        Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("{what} took more than {:?}; send less at a time", limits.time),
        )
    };
    let body = timeout(limits.time, limits.receive(body)).await.map_err(|_| late("the body"))??;

    let served = server.current.get();
    let endpoints = served.endpoints();
    if !endpoints.contains(&endpoint.path()) {
        let kind = served.model.description().kind;
        return Err(Refusal::new(
            StatusCode::NOT_FOUND,
            format!("{kind} answers only at {}", endpoints.join(" and ")),
        ));
    }
    let checksum = served.checksum.clone();
    let work = Work { server: server.clone(), served, endpoint, body, is_arrow, wants_arrow };
    let mut response = match work.answer_if_small()? {
        Some(response) => response,
        None => {
            let turn =
                limits.large_requests.clone().try_acquire_owned().map_err(|_| Refusal::overloaded())?;
            let job = Cancelling(Job::watched());
            let own = job.0.clone();
            let task = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                work.answer_alone(&own)
            });
            let failed = |_| {
                Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the request failed; see the server's log")
            };
            timeout(limits.time, task).await.map_err(|_| late("the answer"))?.map_err(failed)??
        }
    };
    response.headers_mut().insert("x-model-checksum", checksum);
    Ok(response)
}
