//! From a request's body to its answer.
//!
//! A quick request is answered on the thread that read it, since handing it over would take longer. Any other
//! gets a thread of its own, so that the system shares the processors out, and it cannot hold the rest up.

use std::cell::OnceCell;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::time::timeout;

use super::limits::{Received, SMALL_BODY, Size};
use super::media::Format;
use super::reply::Refusal;
use super::rows::Rows;
use super::served::Served;
use super::stream::{Stream, unpacked_size};
use super::{Server, ranking, scoring};
use crate::model::Model;
use crate::runtime::Job;

/// The values in the rows of a small request.
const SMALL_VALUES: usize = 1 << 15;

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

struct Work {
    server: Arc<Server>,
    served: Arc<Served>,
    endpoint: Endpoint,
    body: Received,
    body_format: Format,
    answer_format: Format,
}

/// What a first look at a request comes to.
enum Triage {
    Answered(Response),
    NeedsThread(Size),
}

impl Work {
    fn score(&self, rows: &Rows, job: &Job) -> Result<Response, Refusal> {
        let response = match &self.served.model {
            Model::Encoder(encoder) => scoring::transform(encoder, rows, self.answer_format, job)?,
            model => scoring::predict(model.predictor()?, rows, self.answer_format, job)?,
        };
        self.server.metrics.rows.inc_by(rows.count as u64);
        Ok(response)
    }

    /// The bytes of the body, once it is unpacked.
    fn checked_size(&self) -> Result<usize, Refusal> {
        let body = &self.body.bytes;
        match (self.body_format, &self.served.model) {
            (Format::Json, _) => Ok(body.len()),
            (Format::Arrow, Model::Recommender(_)) => {
                Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a recommender takes JSON, not Arrow"))
            }
            (Format::Arrow, _) => {
                let size = unpacked_size(body)?.max(body.len());
                self.server.limits.check_body("the unpacked body", size).map(|()| size)
            }
        }
    }

    fn with_rows<T>(&self, work: impl FnOnce(&Rows) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let columns = &self.served.columns;
        match self.body_format {
            Format::Json => work(&Rows::from_json(&self.body.bytes, columns)?),
            Format::Arrow => work(&Rows::from_arrow(&Stream::decode(&self.body.bytes)?, columns)?),
        }
    }

    /// Answers at once if that is quick, and needs no thread pool.
    fn triage(&self) -> Result<Triage, Refusal> {
        let model = &self.served.model;
        if self.checked_size()? > SMALL_BODY {
            return Ok(Triage::NeedsThread(Size::Large));
        } else if matches!(model, Model::Recommender(_)) {
            return Ok(Triage::NeedsThread(Size::Small));
        }
        self.with_rows(|rows| {
            let needs_no_pool = rows.count <= 1 || matches!(model, Model::Predictor(_));
            Ok(if rows.values > SMALL_VALUES {
                Triage::NeedsThread(Size::Large)
            } else if needs_no_pool && !rows.has_lists {
                Triage::Answered(self.score(rows, &Job::default())?)
            } else {
                Triage::NeedsThread(Size::Small)
            })
        })
    }

    fn answer(&self, job: &Job) -> Result<Response, Refusal> {
        let Served { model, notations, .. } = &*self.served;
        let body = &self.body.bytes;
        match self.endpoint {
            Endpoint::Recommend => Ok(ranking::recommend(model.recommender()?, *notations, body, job)?),
            Endpoint::Similar => Ok(ranking::similar(model.recommender()?, *notations, body, job)?),
            Endpoint::Predict | Endpoint::Transform => self.with_rows(|rows| self.score(rows, job)),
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

    async fn answer_in_turn(self, size: Size) -> Result<Response, Refusal> {
        let turn = self.server.limits.turn(size).await?;
        let cancelling = Cancelling(Job::watched());
        let job = cancelling.0.clone();
        let task = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            self.answer_alone(&job)
        });
        let failed =
            |_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the request failed; see the server's log");
        task.await.map_err(failed)?
    }
}

/// Stops the work when its time is up, or its connection has failed.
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
    let body_format = Format::of_body(&head.headers).map_err(Refusal::ending_connection)?;
    let answer_format = Format::of_answer(&head.headers);
    let body = limits.receive(body).await.map_err(Refusal::ending_connection)?;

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
    let work = Work { server: server.clone(), served, endpoint, body, body_format, answer_format };
    let mut response = match work.triage()? {
        Triage::Answered(response) => response,
        Triage::NeedsThread(size) => {
            timeout(limits.time, work.answer_in_turn(size)).await.map_err(|_| {
                let message =
                    format!("the server had no answer within {:?}; try again, or ask less", limits.time);
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message)
            })??
        }
    };
    response.headers_mut().insert("x-model-checksum", checksum);
    Ok(response)
}
