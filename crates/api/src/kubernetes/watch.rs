//! Kubernetes' watches: a stream with a line of JSON for each object that is added, modified or deleted.
//!
//! An object's `resourceVersion` is a position in the journal, so a watch is a position that moves through the state's
//! list of changes to objects. Lines are made only as the client takes them, so a slow watcher holds little and delays
//! nobody. A watch of Pods also looks at each record for changes of workloads' members.

use std::convert::Infallible;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryFutureExt, stream};
use muster_ingester::{Error, ObjectEvent, Snapshot};
use muster_model::Position;
use muster_query::pods::{ObjectUpdate, UpdateKind};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::format::ResponseFormat;
use super::pods::{PodFinder, list_page};
use super::request::ResourceRequest;
use crate::call::http::JSON;
use crate::call::{StateReader, StreamLimit};
use crate::objects::{ObjectError, ObjectFilter, ObjectQuery, ObjectReader};

const EVENTS_PER_READ: usize = 64;
/// Any record may change a member. So a watch of Pods pauses after it is woken, and then reads many at once.
const RECORDS_PER_READ: Position = 1024;
const PAUSE_FOR_MEMBERS: Duration = Duration::from_millis(50);
/// A bookmark is a line that only tells the client how far the watch has come.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(30);
const LONGEST_WATCH: Duration = Duration::from_secs(24 * 3600);

/// One open watch.
pub struct ObjectWatcher {
    objects: ObjectReader,
    reader: StateReader,
    shutdown: CancellationToken,
    query: Arc<ObjectQuery>,
    format: ResponseFormat,
    /// Whether it is a watch of Pods.
    has_members: bool,
    /// The version from which the client wants to go on, if it has named one.
    asked_version: Option<Position>,
    /// Every change up to this position has been dealt with.
    position: Position,
    /// Signals that some object has changed.
    changes: watch::Receiver<Position>,
    /// When the next bookmark is due. `None` if the client takes no bookmarks.
    next_bookmark: Option<Instant>,
    deadline: Instant,
    _permit: OwnedSemaphorePermit,
}

impl ObjectWatcher {
    /// Checks the request, and makes a watcher that stands at the log's end.
    pub async fn open(
        objects: &ObjectReader,
        reader: &StateReader,
        streams: &StreamLimit,
        shutdown: &CancellationToken,
        request: &ResourceRequest,
    ) -> Result<Self, ObjectError> {
        let query = request.query()?;
        let asked_version = request.number::<Position>("resourceVersion")?.filter(|&version| version > 0);
        objects.require_kind(query.kind)?;
        let timeout =
            request.number("timeoutSeconds")?.filter(|&seconds| seconds > 0).map_or(LONGEST_WATCH, Duration::from_secs);
        let watcher = Self {
            objects: objects.clone(),
            reader: reader.clone(),
            shutdown: shutdown.clone(),
            query,
            format: request.format,
            has_members: request.path.is_of_pods(),
            asked_version,
            changes: reader.journal().watch_objects(),
            position: reader.latest().await?.progress.position,
            next_bookmark: request.flag("allowWatchBookmarks").then(|| Instant::now() + BOOKMARK_INTERVAL),
            deadline: Instant::now() + timeout.min(LONGEST_WATCH),
            _permit: streams.acquire()?,
        };
        if asked_version > Some(watcher.position) {
            return Err(ObjectError::expired(format!("that version is beyond the latest, {}", watcher.position)));
        }
        Ok(watcher)
    }

    /// Makes the streaming answer. It ends with an `ERROR` line if `revoked` completes.
    pub async fn into_response(
        mut self,
        request: &ResourceRequest,
        revoked: BoxFuture<'static, Status>,
    ) -> Result<Response, ObjectError> {
        let first_lines = self.start(request).await?;
        let later_lines = stream::unfold(Some((self, revoked)), async |open| {
            let (mut watcher, mut revoked) = open?;
            let next = tokio::select! {
                biased;
                status = &mut revoked => Err(status.into()),
                lines = watcher.next_lines() => lines,
            };
            match next {
                Ok(Some(lines)) => Some((lines, Some((watcher, revoked)))),
                // A last bookmark lets the client's next watch start where this one has ended.
                Ok(None) if watcher.next_bookmark.is_some() => Some((watcher.bookmark_line(json!({})), None)),
                Ok(None) => None,
                Err(error) => Some((line("ERROR", &error.to_json()), None)),
            }
        });
        let body = Body::from_stream(stream::iter(first_lines).chain(later_lines).map(Ok::<_, Infallible>));
        Ok(([(header::CONTENT_TYPE, JSON)], body).into_response())
    }

    /// Moves to where the client wants to start. Returns a line for each object that exists, if the client has asked
    /// for that, or has named no version and not declined it.
    async fn start(&mut self, request: &ResourceRequest) -> Result<Vec<String>, ObjectError> {
        let asks_for_initial_events = request.flag("sendInitialEvents");
        let gets_them_by_default = self.asked_version.is_none() && request.parameter("sendInitialEvents").is_empty();
        if !asks_for_initial_events && !gets_them_by_default {
            self.position = self.asked_version.unwrap_or(self.position);
            return Ok(Vec::new());
        }
        let page = list_page(&self.objects, self.query.clone(), self.format.pod_detail(), 0, "").await?;
        self.position = page.version;
        let mut lines: Vec<_> =
            page.documents.into_iter().map(|document| self.event_line(UpdateKind::Added, document)).collect();
        if asks_for_initial_events {
            lines.push(self.bookmark_line(json!({"k8s.io/initial-events-end": "true"})));
        }
        Ok(lines)
    }

    /// Waits for the next lines. `None` is the end of the stream.
    async fn next_lines(&mut self) -> Result<Option<String>, ObjectError> {
        loop {
            tokio::task::coop::consume_budget().await;
            let snapshot = self.reader.journal().snapshot();
            let progress = &snapshot.progress;
            let (oldest, last_change) = if self.has_members {
                (progress.objects_forgotten.max(progress.pruned_through), progress.position)
            } else {
                (progress.objects_forgotten, progress.objects_changed)
            };
            if self.position < oldest {
                return Err(ObjectError::expired(format!("too old resource version: {} ({oldest})", self.position)));
            }
            let is_behind = self.position < last_change;
            if !is_behind {
                self.position = self.position.max(snapshot.progress.position);
            }
            if Instant::now() >= self.deadline {
                return Ok(None);
            }
            if self.next_bookmark.is_some_and(|due| Instant::now() >= due) {
                self.next_bookmark = Some(Instant::now() + BOOKMARK_INTERVAL);
                return Ok(Some(self.bookmark_line(json!({}))));
            }
            if is_behind {
                let lines = self.lines_for_next_changes(&snapshot).await?;
                if lines.is_empty() {
                    continue;
                }
                return Ok(Some(lines));
            }
            // A waiting watcher must not keep an old snapshot alive.
            drop(snapshot);
            let position = self.position;
            let any_record = self.reader.journal().wait_for(|progress| progress.position > position);
            tokio::select! {
                changed = self.changes.changed() => if changed.is_err() { return Ok(None) },
                Ok(()) = any_record.map_ok(drop), if self.has_members => sleep(PAUSE_FOR_MEMBERS).await,
                () = sleep_until(self.next_bookmark.unwrap_or(self.deadline).min(self.deadline)) => {}
                () = self.shutdown.cancelled() => return Ok(None),
            }
        }
    }

    async fn lines_for_next_changes(&mut self, snapshot: &Arc<Snapshot>) -> Result<String, ObjectError> {
        // The filter is made anew each time, because permissions may have changed since the watch began.
        let filter = self.objects.filter(self.query.clone()).await?;
        let after = self.position;
        let mut changes = self.read_changes(snapshot, filter)?;
        if self.has_members {
            let finder = PodFinder { objects: &self.objects };
            let detail = self.format.pod_detail();
            changes.extend(finder.changes(snapshot.clone(), self.query.clone(), detail, after, self.position).await?);
            changes.sort_by_key(|change| (change.position, change.kind));
        }
        let mut lines = String::new();
        for ObjectUpdate { kind, mut document, .. } in changes {
            self.objects.secrets.fill_in_values(&mut document).await?;
            lines += &self.event_line(kind, document);
        }
        Ok(lines)
    }

    /// Moves over the next changes. An object that starts or ceases to pass the filter counts as added or deleted.
    fn read_changes(&mut self, snapshot: &Snapshot, mut filter: ObjectFilter) -> Result<Vec<ObjectUpdate>, Error> {
        let most_records = if self.has_members { RECORDS_PER_READ } else { Position::MAX };
        let mut through = self.position.saturating_add(most_records).min(snapshot.progress.position);
        let mut changes = Vec::new();
        let mut events_read = 0;
        snapshot.for_each_object_event(self.position, |position, ObjectEvent { before, after, .. }| {
            if position > through {
                return Ok(Break(()));
            }
            let mut visible = |object: Option<_>| object.map_or(Ok(None), |object| filter.visible_document(&object));
            let change = match (visible(before)?, visible(after)?) {
                (None, None) => None,
                (None, Some(document)) => Some((UpdateKind::Added, document)),
                (Some(_), Some(document)) => Some((UpdateKind::Modified, document)),
                (Some(mut document), None) => {
                    document["metadata"]["resourceVersion"] = position.to_string().into();
                    Some((UpdateKind::Deleted, document))
                }
            };
            changes.extend(change.map(|(kind, document)| ObjectUpdate { position, kind, document }));
            events_read += 1;
            if events_read == EVENTS_PER_READ {
                through = position;
            }
            Ok(Continue(()))
        })?;
        self.position = through;
        Ok(changes)
    }

    fn event_line(&self, kind: UpdateKind, document: Value) -> String {
        let event_type = match kind {
            UpdateKind::Added => "ADDED",
            UpdateKind::Modified => "MODIFIED",
            UpdateKind::Deleted => "DELETED",
        };
        line(event_type, &self.format.one(self.query.kind, document))
    }

    fn bookmark_line(&self, annotations: Value) -> String {
        let kind = self.query.kind;
        let metadata = json!({"resourceVersion": self.position.to_string(), "annotations": annotations});
        let object = match self.format {
            ResponseFormat::Objects => {
                json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata})
            }
            ResponseFormat::Table { .. } => self.format.list(kind, metadata, Vec::new()),
        };
        line("BOOKMARK", &object)
    }
}

fn line(event_type: &str, object: &Value) -> String {
    format!("{{\"type\":\"{event_type}\",\"object\":{object}}}\n")
}
