//! From a request's body to its answer.
//!
//! A quick request is answered on the thread that read it, since handing it over would take longer. Any other
//! gets a thread of its own, so that the system shares the processors out, and it cannot hold the rest up.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderName, HeaderValue};
use axum::response::Response;
use tokio::time::timeout;

use super::arrow::{no_stream, unpacked_size};
use super::choosing::choose;
use super::learning::{read_events, read_forgetting};
use super::limits::{ReceivedBody, SMALL_BODY, Size};
use super::media::MediaFormat;
use super::model::ServedModel;
use super::random::random_number;
use super::ranking::RankingExtras;
use super::reply::{self, Refusal, refusal};
use super::rows::RequestRows;
use super::scoring;
use super::state::{Server, Variant};
use super::threads::{on_thread, work_alone};
use super::units::Requester;
use super::writing::{self, WRITING_PATHS};
use crate::model::Model;
use crate::runtime::Job;

/// The values in the rows of a small request. With more, a request on the reading thread would delay others longer.
const SMALL_VALUES: usize = 1 << 15;
/// Likewise the bytes of the events that are checked on that thread.
const FEW_EVENTS: usize = 1 << 12;
const CHECKSUM: HeaderName = HeaderName::from_static("x-model-checksum");
const NAME: HeaderName = HeaderName::from_static("x-model-name");
const LEARNED: HeaderName = HeaderName::from_static("x-model-learned");

pub struct PendingRequest {
    server: &'static Server,
    pub variant: &'static Variant,
    served: Arc<ServedModel>,
    /// The user's events that the model has not learned, oldest first.
    unlearned: Vec<String>,
    endpoint: &'static str,
    body: ReceivedBody,
    body_format: MediaFormat,
    answer_format: MediaFormat,
}

/// Whether its answers come from one model, and not from the log that all share.
pub fn asks_model(endpoint: &str) -> bool {
    !["/events", "/forget"].contains(&endpoint)
}

/// Reading it takes a pass over the body, which most servers are spared.
async fn requester(
    server: &'static Server,
    endpoint: &str,
    body: ReceivedBody,
    format: MediaFormat,
) -> Result<(Requester, ReceivedBody), Refusal> {
    let has_own_events = server.store.is_some() && ["/recommend", "/explain"].contains(&endpoint);
    let is_needed = has_own_events || server.variants.len() > 1 && asks_model(endpoint);
    match is_needed {
        false => Ok((Requester::default(), body)),
        true if body.bytes.len() <= SMALL_BODY => Ok((Requester::of(&body.bytes, format), body)),
        true => {
            on_thread(&server.limits, Size::Large, move |_| Ok((Requester::of(&body.bytes, format), body)))
                .await
        }
    }
}

impl PendingRequest {
    pub async fn receive(
        server: &'static Server,
        endpoint: &'static str,
        request: Request,
    ) -> Result<Self, Refusal> {
        server.authorize(request.headers())?;
        if server.store.is_some() && WRITING_PATHS.contains(&endpoint) {
            writing::refuse_browsers(request.headers())?;
        }
        let body_format = MediaFormat::of_body(request.headers())?;
        let answer_format = MediaFormat::of_answer(request.headers());
        let time = server.limits.time;
        let late = |_| refusal!(REQUEST_TIMEOUT, "the body took over {time:?} to arrive; send less");
        let body = timeout(time, server.limits.receive(request.into_body())).await.map_err(late)??;

        let (Requester { user, unit }, body) = requester(server, endpoint, body, body_format).await?;
        let variant = match &server.variants[..] {
            [only] => only,
            _ => server.variant_for(unit.unwrap_or_else(random_number)),
        };
        // The events are taken first: those that leave them meanwhile are in the model by then.
        let events = server.store.as_ref().zip(user).map(|(store, user)| store.unlearned.of_user(user));
        let served = variant.model.load_full();
        let unlearned = events.into_iter().flatten().filter(|(number, _)| *number > served.learned);
        let unlearned = unlearned.map(|(_, row)| row).collect();
        Ok(Self { server, variant, served, unlearned, endpoint, body, body_format, answer_format })
    }

    fn check_endpoint(&self) -> Result<(), Refusal> {
        let ServedModel { model, endpoints, .. } = &*self.served;
        if endpoints.contains(&self.endpoint) {
            Ok(())
        } else if !asks_model(self.endpoint) && self.server.store.is_none() {
            Err(refusal!(NOT_FOUND, "{} needs a server that learns; start it with --learn", self.endpoint))
        } else {
            Err(refusal!(NOT_FOUND, "{} answers only at {}", model.description().kind, endpoints.join(", ")))
        }
    }

    /// By the bytes of the body, once it is unpacked.
    fn checked_size(&self) -> Result<Size, Refusal> {
        let mut size = self.body.bytes.len();
        if self.body_format == MediaFormat::Arrow {
            if self.served.recommender.is_some() {
                return Err(refusal!(UNSUPPORTED_MEDIA_TYPE, "a recommender takes JSON, not Arrow"));
            } else if WRITING_PATHS.contains(&self.endpoint) {
                return Err(refusal!(UNSUPPORTED_MEDIA_TYPE, "{} takes JSON, not Arrow", self.endpoint));
            }
            size = unpacked_size(&self.body.bytes).ok_or_else(no_stream)?.max(size);
            self.server.limits.check_body("the unpacked body", size)?;
        }
        Ok(if size > SMALL_BODY { Size::Large } else { Size::Small })
    }

    fn rows(&self) -> Result<RequestRows<'_>, Refusal> {
        match self.body_format {
            MediaFormat::Json => RequestRows::from_json(&self.body.bytes, &self.served.columns),
            MediaFormat::Arrow => RequestRows::from_arrow(&self.body.bytes, &self.served.columns),
        }
    }

    fn score(&self, rows: &RequestRows, job: &Job) -> Result<Response, Refusal> {
        let ServedModel { model, classes, .. } = &*self.served;
        let response = match model {
            Model::Encoder(encoder) => scoring::transform(encoder, rows, self.answer_format, job)?,
            _ if self.endpoint == "/explain" => scoring::explain(model, classes, rows, job)?,
            _ => scoring::predict(model.predictor()?, classes, rows, self.answer_format, job)?,
        };
        self.variant.counts.rows.inc_by(rows.view.rows as u64);
        Ok(response)
    }

    fn answer(&self, job: &Job) -> Result<Response, Refusal> {
        let Some(model) = &self.served.recommender else { return self.score(&self.rows()?, job) };
        let allowed = self.server.allowed.as_ref().map(|allowed| allowed.load_full());
        let extras = RankingExtras { unlearned: &self.unlearned, allowed: allowed.as_deref() };
        Ok(match self.endpoint {
            "/similar" => model.similar(&self.body.bytes, extras, job)?,
            "/explain" => model.explain(&self.body.bytes, extras, job)?,
            _ => model.recommend(&self.body.bytes, extras, job)?,
        })
    }

    async fn in_time<T: Send + 'static>(
        self,
        size: Size,
        work: impl FnOnce(&Self, &Job) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let limits = &self.server.limits;
        let late =
            |_| refusal!(SERVICE_UNAVAILABLE, "no answer within {:?}; try again, or ask less", limits.time);
        timeout(limits.time, on_thread(limits, size, move |job| work(&self, job))).await.map_err(late)?
    }

    async fn answer_rows(self) -> Result<Response, Refusal> {
        let rows = self.rows()?;
        let levels = rows.wishes.levels.len();
        // Each class of many has its own work, and each quantile its own number to write.
        let values = rows.values * self.served.outputs + rows.view.rows * levels;
        let is_single = matches!(self.served.model, Model::Predictor(_));
        let needs_no_pool = levels == 0 && self.endpoint != "/explain" && (rows.view.rows <= 1 || is_single);
        if values <= SMALL_VALUES && needs_no_pool && !rows.may_have_lists {
            return self.score(&rows, &Job::default());
        }
        let (size, rows) = (if values > SMALL_VALUES { Size::Large } else { Size::Small }, rows.into_owned());
        self.in_time(size, move |request, job| request.score(&rows, job)).await
    }

    async fn answer_by_endpoint(self) -> Result<Response, Refusal> {
        self.check_endpoint()?;
        let (server, size) = (self.server, self.checked_size()?);
        match (self.endpoint, &server.store) {
            ("/events", Some(store)) => {
                writing::check_backlog(server, store)?;
                let read = move |request: &Self, job: &Job| read_events(server, &request.body.bytes, job);
                let change = if self.body.bytes.len() <= FEW_EVENTS {
                    work_alone();
                    // The model is not held through the commit, which would make its learner copy it.
                    read(&{ self }, &Job::default())?
                } else {
                    self.in_time(size, read).await?
                };
                Ok(reply::json(&writing::write(server, store, change).await?))
            }
            ("/forget", Some(store)) => {
                let read =
                    move |request: &Self, job: &Job| Ok(read_forgetting(server, &request.body.bytes, job)?);
                writing::forget(server, store, self.in_time(size, read).await?).await
            }
            ("/choose", store) => {
                let draw =
                    move |it: &Self, job: &Job| choose(server, it.variant, &it.served, &it.body.bytes, job);
                let (choice, change) = self.in_time(size, draw).await?;
                if let Some((store, change)) = store.as_ref().zip(change) {
                    writing::write(server, store, change).await?;
                }
                Ok(reply::json(&choice))
            }
            _ if size == Size::Small && self.served.recommender.is_none() => self.answer_rows().await,
            _ => self.in_time(size, Self::answer).await,
        }
    }

    pub async fn respond(self) -> Result<Response, Refusal> {
        let checksum = HeaderValue::try_from(&self.served.checksum).expect("hex digits fit a header");
        let learned = self.server.store.as_ref().map(|_| (LEARNED, self.served.learned.into()));
        let headers = [(CHECKSUM, checksum), (NAME, self.variant.header.clone())].into_iter().chain(learned);
        let headers = asks_model(self.endpoint).then_some(headers);
        let mut response = self.answer_by_endpoint().await?;
        headers
            .into_iter()
            .flatten()
            .for_each(|(name, value)| _ = response.headers_mut().insert(name, value));
        Ok(response)
    }
}
