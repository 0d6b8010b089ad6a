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

use super::arrow::unpacked_size;
use super::limits::{ReceivedBody, SMALL_BODY, Size};
use super::media::MediaFormat;
use super::model::{Endpoint, ServedModel};
use super::reply::Refusal;
use super::rows::RequestRows;
use super::state::Server;
use super::{ranking, scoring};
use crate::data::TableView;
use crate::model::Model;
use crate::runtime::Job;

/// The values in the rows of a small request. With more, a request on the reading thread would delay others longer.
const SMALL_VALUES: usize = 1 << 15;

struct PendingRequest {
    server: Arc<Server>,
    served: Arc<ServedModel>,
    endpoint: Endpoint,
    body: ReceivedBody,
    body_format: MediaFormat,
    answer_format: MediaFormat,
}

/// What a first look at a request comes to.
enum Triage {
    Answered(Response),
    /// With its rows, if they have been read.
    NeedsThread(Size, Option<TableView<'static>>),
}

impl PendingRequest {
    fn score(&self, rows: &TableView, job: &Job) -> Result<Response, Refusal> {
        let response = match &self.served.model {
            Model::Encoder(encoder) => scoring::transform(encoder, rows, self.answer_format, job)?,
            model => scoring::predict(model.predictor()?, rows, self.answer_format, job)?,
        };
        self.server.metrics.rows.inc_by(rows.rows as u64);
        Ok(response)
    }

    /// The bytes of the body, once it is unpacked.
    fn checked_size(&self) -> Result<usize, Refusal> {
        let body = &self.body.bytes;
        match (self.body_format, &self.served.model) {
            (MediaFormat::Json, _) => Ok(body.len()),
            (MediaFormat::Arrow, Model::Recommender(_)) => {
                Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a recommender takes JSON, not Arrow"))
            }
            (MediaFormat::Arrow, _) => {
                let size = unpacked_size(body)?.max(body.len());
                self.server.limits.check_body("the unpacked body", size).map(|()| size)
            }
        }
    }

    fn rows(&self) -> Result<RequestRows<'_>, Refusal> {
        match self.body_format {
            MediaFormat::Json => RequestRows::from_json(&self.body.bytes, &self.served.columns),
            MediaFormat::Arrow => RequestRows::from_arrow(&self.body.bytes, &self.served.columns),
        }
    }

    /// Answers at once if that is quick, and needs no thread pool.
    fn triage(&self) -> Result<Triage, Refusal> {
        let model = &self.served.model;
        if self.checked_size()? > SMALL_BODY {
            return Ok(Triage::NeedsThread(Size::Large, None));
        } else if matches!(model, Model::Recommender(_)) {
            return Ok(Triage::NeedsThread(Size::Small, None));
        }
        let RequestRows { view, values, may_have_lists } = self.rows()?;
        let needs_no_pool = view.rows <= 1 || matches!(model, Model::Predictor(_));
        Ok(if values > SMALL_VALUES {
            Triage::NeedsThread(Size::Large, Some(view.into_owned()))
        } else if needs_no_pool && !may_have_lists {
            Triage::Answered(self.score(&view, &Job::default())?)
        } else {
            Triage::NeedsThread(Size::Small, Some(view.into_owned()))
        })
    }

    fn answer(&self, rows: Option<TableView>, job: &Job) -> Result<Response, Refusal> {
        let ServedModel { model, notations, .. } = &*self.served;
        let body = &self.body.bytes;
        match (self.endpoint, rows) {
            (Endpoint::Recommend, _) => Ok(ranking::recommend(model.recommender()?, *notations, body, job)?),
            (Endpoint::Similar, _) => Ok(ranking::similar(model.recommender()?, *notations, body, job)?),
            (_, Some(rows)) => self.score(&rows, job),
            (_, None) => self.score(&self.rows()?.view, job),
        }
    }

    /// The core's parallel loops run on a pool of one thread, which belongs to the calling one.
    fn answer_alone(&self, rows: Option<TableView>, job: &Job) -> Result<Response, Refusal> {
        thread_local! {
            static POOL: OnceCell<Option<ThreadPool>> = const { OnceCell::new() };
        }
        POOL.with(|pool| {
            let pool = pool.get_or_init(|| ThreadPoolBuilder::new().num_threads(1).build().ok());
            pool.as_ref().ok_or_else(Refusal::overloaded)?.install(|| self.answer(rows, job))
        })
    }

    async fn answer_in_turn(self, size: Size, rows: Option<TableView<'static>>) -> Result<Response, Refusal> {
        let turn = self.server.limits.turn(size).await?;
        let cancelling = CancelOnDrop(Job::watched());
        let job = cancelling.0.clone();
        let task = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            self.answer_alone(rows, &job)
        });
        let failed =
            |_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the request failed; see the server's log");
        task.await.map_err(failed)?
    }
}

/// Stops the work when its time is up, or its connection has failed.
struct CancelOnDrop(Job);

impl Drop for CancelOnDrop {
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
    let body_format = MediaFormat::of_body(&head.headers).map_err(Refusal::ending_connection)?;
    let answer_format = MediaFormat::of_answer(&head.headers);
    let body = limits.receive(body).await.map_err(Refusal::ending_connection)?;

    let served = server.model.load_full();
    let endpoints = served.endpoints();
    if !endpoints.contains(&endpoint.path()) {
        let kind = served.model.description().kind;
        return Err(Refusal::new(
            StatusCode::NOT_FOUND,
            format!("{kind} answers only at {}", endpoints.join(" and ")),
        ));
    }
    let checksum = served.checksum.clone();
    let pending =
        PendingRequest { server: server.clone(), served, endpoint, body, body_format, answer_format };
    let mut response = match pending.triage()? {
        Triage::Answered(response) => response,
        Triage::NeedsThread(size, rows) => {
            timeout(limits.time, pending.answer_in_turn(size, rows)).await.map_err(|_| {
                let message =
                    format!("the server had no answer within {:?}; try again, or ask less", limits.time);
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message)
            })??
        }
    };
    response.headers_mut().insert("x-model-checksum", checksum);
    Ok(response)
}
