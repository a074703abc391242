//! `muster.v1.Insight`, which has what the web page shows: the overview, its trends, one job in full, workloads
//! and the names of secrets.

use std::sync::Arc;

use muster_auth::Permission;
use muster_proto::v1::insight_server::Insight;
use muster_proto::v1::*;
use muster_workloads::kinds::KindFamily;
use tonic::{Request, Status};

use super::job_description::describe_job;
use super::object_summaries::{self, describe_workload, is_listed_workload};
use crate::call::{AccessControl, Reply, StateReader, job_not_found, reply, to_status};
use crate::monitoring::{OverviewCache, TrendRecorder, compute_overview};
use crate::objects::ObjectReader;
use crate::operations::references::resolve_job;

/// Serves `muster.v1.Insight` for one call.
pub struct InsightHandler {
    pub access: AccessControl,
    pub reader: StateReader,
    pub objects: ObjectReader,
    pub overviews: OverviewCache,
    pub trends: Arc<TrendRecorder>,
}

impl InsightHandler {
    /// Returns the sorted names of the queues whose shares the caller may see, or `None` if that is all of them.
    async fn queues_with_visible_shares(&self) -> Result<Option<Vec<String>>, Status> {
        if self.access.caller().has(Permission::ViewCluster) {
            return Ok(None);
        }
        self.access.visibility("").await?.visible_queues().map_err(to_status)
    }
}

#[tonic::async_trait]
impl Insight for InsightHandler {
    async fn get_overview(&self, _: Request<GetOverviewRequest>) -> Reply<Overview> {
        let mut overview = if self.reader.is_about_the_past() {
            self.reader.scan(compute_overview).await?
        } else {
            Overview::clone(&*self.overviews.for_caller(self.reader.latest().await?).await?)
        };
        if let Some(visible) = self.queues_with_visible_shares().await? {
            overview.clusters.clear();
            overview.queues.retain(|queue| visible.binary_search(&queue.name).is_ok());
            overview.shares.retain(|share| visible.binary_search(&share.queue).is_ok());
        }
        reply(overview)
    }

    async fn get_trends(&self, request: Request<GetTrendsRequest>) -> Reply<Trends> {
        let visible = self.queues_with_visible_shares().await?;
        let mut trends = self.trends.recent(request.get_ref().seconds, visible.as_deref());
        if visible.is_none() {
            trends.journal_began = self.trends.journal_began(self.reader.journal()).await.map(Into::into);
        }
        reply(trends)
    }

    async fn describe_job(&self, request: Request<DescribeJobRequest>) -> Reply<JobDescription> {
        let id = resolve_job(&self.access, &self.reader, &request.get_ref().job_id).await?;
        let queue = self.access.readable_job(id).await?.queue;
        let caller = self.access.caller().clone();
        // A job's owner may read the job without being allowed to watch its queue.
        let may_watch_queue = self.access.visibility(&queue).await.is_ok();
        let found = self.reader.read(move |snapshot| describe_job(snapshot, id, &caller, may_watch_queue)).await?;
        reply(found.ok_or_else(|| job_not_found(id))?)
    }

    async fn list_workloads(&self, request: Request<ListSummariesRequest>) -> Reply<ObjectSummaries> {
        reply(object_summaries::list(&self.objects, is_listed_workload, request.into_inner()).await?)
    }

    async fn list_secrets(&self, request: Request<ListSummariesRequest>) -> Reply<ObjectSummaries> {
        let request = request.into_inner();
        reply(object_summaries::list(&self.objects, |kind| kind.family == KindFamily::Secret, request).await?)
    }

    async fn describe_workload(&self, request: Request<ObjectKey>) -> Reply<WorkloadDescription> {
        reply(describe_workload(&self.objects, request.into_inner()).await?)
    }
}
