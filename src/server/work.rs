//! From a request's body to its answer.
//!
//! A quick request is answered on the thread that read it, since handing it over would take longer. Any other
//! gets a thread of its own, so that the system shares the processors out, and it cannot hold the rest up.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::HeaderName;
use axum::response::{IntoResponse, Response};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::time::timeout;

use super::arrow::{no_stream, unpacked_size};
use super::limits::{ReceivedBody, SMALL_BODY, Size};
use super::media::MediaFormat;
use super::model::ServedModel;
use super::reply::{Refusal, overloaded, refusal};
use super::rows::RequestRows;
use super::scoring;
use super::state::Server;
use crate::model::Model;
use crate::runtime::Job;

/// The values in the rows of a small request. With more, a request on the reading thread would delay others longer.
const SMALL_VALUES: usize = 1 << 15;
const CHECKSUM: HeaderName = HeaderName::from_static("x-model-checksum");

thread_local! {
    /// The core's parallel loops run on a pool of one thread, which belongs to the calling one.
    static POOL: Option<ThreadPool> = ThreadPoolBuilder::new().num_threads(1).build().ok();
}

/// Stops the work when its time is up, or its connection has failed.
struct CancelOnDrop(Job);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

pub struct PendingRequest {
    server: &'static Server,
    served: Arc<ServedModel>,
    endpoint: &'static str,
    body: ReceivedBody,
    body_format: MediaFormat,
    answer_format: MediaFormat,
}

impl PendingRequest {
    pub async fn receive(
        server: &'static Server,
        endpoint: &'static str,
        request: Request,
    ) -> Result<Self, Refusal> {
        server.authorize(request.headers())?;
        let body_format = MediaFormat::of_body(request.headers())?;
        let answer_format = MediaFormat::of_answer(request.headers());
        let time = server.limits.time;
        let late = |_| refusal!(REQUEST_TIMEOUT, "the body took over {time:?} to arrive; send less");
        let body = timeout(time, server.limits.receive(request.into_body())).await.map_err(late)??;
        Ok(Self { server, served: server.model.load_full(), endpoint, body, body_format, answer_format })
    }

    /// The bytes of the body, once it is unpacked.
    fn checked_size(&self) -> Result<usize, Refusal> {
        let body = &self.body.bytes;
        if self.body_format == MediaFormat::Json {
            return Ok(body.len());
        } else if self.served.recommender.is_some() {
            return Err(refusal!(UNSUPPORTED_MEDIA_TYPE, "a recommender takes JSON, not Arrow"));
        }
        let size = unpacked_size(body).ok_or_else(no_stream)?.max(body.len());
        self.server.limits.check_body("the unpacked body", size).map(|()| size)
    }

    fn rows(&self) -> Result<RequestRows<'_>, Refusal> {
        match self.body_format {
            MediaFormat::Json => RequestRows::from_json(&self.body.bytes, &self.served.columns),
            MediaFormat::Arrow => RequestRows::from_arrow(&self.body.bytes, &self.served.columns),
        }
    }

    fn score(&self, rows: &RequestRows, job: &Job) -> Result<Response, Refusal> {
        let response = match &self.served.model {
            Model::Encoder(encoder) => scoring::transform(encoder, rows, self.answer_format, job)?,
            model => {
                scoring::predict(model.predictor()?, &self.served.classes, rows, self.answer_format, job)?
            }
        };
        self.server.metrics.rows.inc_by(rows.view.rows as u64);
        Ok(response)
    }

    /// `rows` are those of the body, if they have been read.
    fn answer(&self, rows: Option<RequestRows>, job: &Job) -> Result<Response, Refusal> {
        match (&self.served.recommender, rows) {
            (Some(model), _) if self.endpoint == "/similar" => Ok(model.similar(&self.body.bytes, job)?),
            (Some(model), _) => Ok(model.recommend(&self.body.bytes, job)?),
            (None, Some(rows)) => self.score(&rows, job),
            (None, None) => self.score(&self.rows()?, job),
        }
    }

    async fn answer_on_thread(
        self,
        size: Size,
        rows: Option<RequestRows<'static>>,
    ) -> Result<Response, Refusal> {
        let turn = self.server.limits.turn(size).await?;
        let cancelling = CancelOnDrop(Job::watched());
        let job = cancelling.0.clone();
        let task = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            POOL.with(|pool| pool.as_ref().ok_or_else(overloaded)?.install(|| self.answer(rows, &job)))
        });
        task.await.map_err(|_| refusal!(INTERNAL_SERVER_ERROR, "the request failed; see the server's log"))?
    }

    pub async fn respond(self) -> Result<impl IntoResponse, Refusal> {
        let ServedModel { model, endpoints, checksum, .. } = &*self.served;
        if !endpoints.contains(&self.endpoint) {
            let kind = model.description().kind;
            return Err(refusal!(NOT_FOUND, "{kind} answers only at {}", endpoints.join(" and ")));
        }
        let headers = [(CHECKSUM, checksum.clone())];
        let (size, rows) = if self.checked_size()? > SMALL_BODY {
            (Size::Large, None)
        } else if matches!(model, Model::Recommender(_)) {
            (Size::Small, None)
        } else {
            let rows = self.rows()?;
            let levels = rows.wishes.levels.len();
            // Each class of many has its own work, and each quantile its own number to write.
            let values = rows.values * self.served.outputs + rows.view.rows * levels;
            let needs_no_pool = levels == 0 && (rows.view.rows <= 1 || matches!(model, Model::Predictor(_)));
            if values <= SMALL_VALUES && needs_no_pool && !rows.may_have_lists {
                return Ok((headers, self.score(&rows, &Job::default())?));
            }
            (if values > SMALL_VALUES { Size::Large } else { Size::Small }, Some(rows.into_owned()))
        };
        let time = self.server.limits.time;
        let late = |_| refusal!(SERVICE_UNAVAILABLE, "no answer within {time:?}; try again, or ask less");
        Ok((headers, timeout(time, self.answer_on_thread(size, rows)).await.map_err(late)??))
    }
}
