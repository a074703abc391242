//! The table of REST routes, each with the gRPC method that answers it.

use axum::http::Method;
use muster_proto::Dialect;
use muster_proto::json::Spelling;
use prost_reflect::MethodDescriptor;

/// A part in braces is a field of the request. POST and PUT take the others from the body, and GET from the query.
const ROUTES: &[(&str, &str)] = &[
    ("POST /v1/job/submit", "api.Submit/SubmitJobs"),
    ("POST /v1/job/cancel", "api.Submit/CancelJobs"),
    ("POST /v1/jobset/cancel", "api.Submit/CancelJobSet"),
    ("POST /v1/job/reprioritize", "api.Submit/ReprioritizeJobs"),
    ("POST /v1/job/preempt", "api.Submit/PreemptJobs"),
    ("POST /v1/queue", "api.Submit/CreateQueue"),
    ("PUT /v1/queue/{name}", "api.Submit/UpdateQueue"),
    ("GET /v1/queue/{name}", "api.Submit/GetQueue"),
    ("DELETE /v1/queue/{name}", "api.Submit/DeleteQueue"),
    ("POST /v1/batched/create_queues", "api.Submit/CreateQueues"),
    ("PUT /v1/batched/update_queues", "api.Submit/UpdateQueues"),
    ("GET /v1/batched/queues", "api.Submit/GetQueues"),
    ("POST /v1/job-set/{queue}/{id}", "api.Event/GetJobSetEvents"),
    ("POST /v1/job/status", "api.Jobs/GetJobStatus"),
    ("POST /v1/job/statusUsingExternalJobUri", "api.Jobs/GetJobStatusUsingExternalJobUri"),
    ("POST /v1/job/details", "api.Jobs/GetJobDetails"),
    ("POST /v1/job/errors", "api.Jobs/GetJobErrors"),
    ("POST /v1/run/details", "api.Jobs/GetJobRunDetails"),
    ("POST /v1/queues/active", "api.Jobs/GetActiveQueues"),
    ("POST /v1/retry-policy", "api.RetryPolicyService/CreateRetryPolicy"),
    ("PUT /v1/retry-policy/{name}", "api.RetryPolicyService/UpdateRetryPolicy"),
    ("GET /v1/retry-policy/{name}", "api.RetryPolicyService/GetRetryPolicy"),
    ("DELETE /v1/retry-policy/{name}", "api.RetryPolicyService/DeleteRetryPolicy"),
    ("GET /v1/retry-policies", "api.RetryPolicyService/GetRetryPolicies"),
    ("GET /v1/scheduling-report", "schedulerobjects.SchedulerReporting/GetSchedulingReport"),
    ("GET /v1/queue/{queue_name}/scheduler-report", "schedulerobjects.SchedulerReporting/GetQueueReport"),
    ("GET /v1/job/{job_id}/scheduler-report", "schedulerobjects.SchedulerReporting/GetJobReport"),
    ("POST /v1/binoculars/log", "binoculars.Binoculars/Logs"),
    ("POST /v1/binoculars/cordon", "binoculars.Binoculars/Cordon"),
    // Armada declares these routes but does not serve them. Muster does.
    ("PUT /v1/executor_settings/{name}", "api.Executor/UpsertExecutorSettings"),
    ("DELETE /v1/executor_settings/{name}", "api.Executor/DeleteExecutorSettings"),
    ("POST /v1/executor/cancel/{name}", "api.Executor/CancelOnExecutor"),
    ("POST /v1/executor/preempt/{name}", "api.Executor/PreemptOnExecutor"),
    ("DELETE /v1/executors/{name}", "api.Executor/DeleteExecutor"),
    ("POST /v1/node/cancel/{name}", "api.Node/CancelOnNode"),
    ("POST /v1/node/preempt/{name}", "api.Node/PreemptOnNode"),
    // These routes are Muster's own.
    ("GET /v1/muster/jobs", "muster.v1.Query/ListJobs"),
    ("GET /v1/muster/jobs/count", "muster.v1.Query/CountJobs"),
    ("GET /v1/muster/jobs/groups", "muster.v1.Query/GroupJobs"),
    ("GET /v1/muster/jobs/spellings", "muster.v1.Query/FindSpellings"),
    ("POST /v1/muster/jobs/resolve", "muster.v1.Jobs/ResolveJobs"),
    ("POST /v1/muster/jobs/status", "muster.v1.Jobs/GetProgress"),
    ("POST /v1/muster/jobs/wait", "muster.v1.Jobs/WaitForJobs"),
    ("POST /v1/muster/jobs/plan", "muster.v1.Jobs/PlanChange"),
    ("POST /v1/muster/jobs/cancel", "muster.v1.Jobs/Cancel"),
    ("POST /v1/muster/jobs/reprioritize", "muster.v1.Jobs/Reprioritize"),
    ("POST /v1/muster/jobs/preempt", "muster.v1.Jobs/Preempt"),
    ("POST /v1/muster/jobs/hold", "muster.v1.Jobs/Hold"),
    ("POST /v1/muster/jobs/release", "muster.v1.Jobs/Release"),
    ("POST /v1/muster/jobs/rerun", "muster.v1.Jobs/Rerun"),
    ("GET /v1/muster/history", "muster.v1.History/GetHistory"),
    ("GET /v1/muster/usage", "muster.v1.History/GetUsage"),
    ("GET /v1/muster/export/runs", "muster.v1.History/ExportRuns"),
    ("GET /v1/muster/export/jobs", "muster.v1.History/ExportJobs"),
    ("GET /v1/muster/overview", "muster.v1.Insight/GetOverview"),
    ("GET /v1/muster/trends", "muster.v1.Insight/GetTrends"),
    ("GET /v1/muster/jobs/{job_id}/description", "muster.v1.Insight/DescribeJob"),
    ("GET /v1/muster/jobs/{job_id}/evidence", "muster.v1.Proof/GetEvidence"),
    ("GET /v1/muster/jobs/{job_id}/explanation", "muster.v1.Query/Explain"),
    ("GET /v1/muster/jobs/{job_id}/output", "muster.v1.Query/GetOutput"),
    ("GET /v1/muster/workloads", "muster.v1.Insight/ListWorkloads"),
    ("GET /v1/muster/workloads/{resource}/{namespace}/{name}", "muster.v1.Insight/DescribeWorkload"),
    ("GET /v1/muster/secrets", "muster.v1.Insight/ListSecrets"),
    ("POST /v1/muster/commands", "muster.v1.Commands/RunCommands"),
    ("POST /v1/muster/jobs/{job_id}/input", "muster.v1.Query/WriteInput"),
    ("POST /v1/muster/dry-run", "muster.v1.Query/DryRunSubmit"),
    ("GET /v1/muster/job-sets", "muster.v1.Query/ListJobSets"),
    ("GET /v1/muster/job-sets/count", "muster.v1.Query/CountJobSets"),
    ("GET /v1/muster/job-sets/{queue}/{job_set}/wait", "muster.v1.Query/WaitForJobSet"),
    ("GET /v1/muster/job-sets/{queue}/{job_set}/status", "muster.v1.Query/GetJobSetStatus"),
    ("POST /v1/muster/job-sets/{queue}/{job_set_id}/close", "muster.v1.JobSets/CloseJobSet"),
    ("GET /v1/muster/units", "muster.v1.Query/ListUnits"),
    ("GET /v1/muster/unit", "muster.v1.Query/GetUnit"),
    ("GET /v1/muster/shares", "muster.v1.Query/GetShares"),
    ("GET /v1/muster/demand", "muster.v1.Query/ListDemand"),
    ("GET /v1/muster/nodes", "muster.v1.Query/ListNodes"),
    ("GET /v1/muster/quotas", "muster.v1.Objects/ListQuotas"),
    ("GET /v1/muster/config/revisions", "muster.v1.Objects/ListConfigRevisions"),
    ("POST /v1/muster/nodes/cordon", "muster.v1.Cell/CordonNode"),
    ("POST /v1/muster/nodes/departure", "muster.v1.Cell/SetNodeDeparture"),
    ("POST /v1/muster/nodes/requeue", "muster.v1.Cell/RequeueOnNode"),
    ("POST /v1/muster/nodes/remove", "muster.v1.Cell/RemoveNode"),
    ("GET /v1/muster/status", "muster.v1.Cell/GetStatus"),
    ("GET /v1/muster/whoami", "muster.v1.Cell/WhoAmI"),
    ("POST /v1/muster/rewind", "muster.v1.Cell/Rewind"),
    ("POST /v1/muster/upgrade", "muster.v1.Cell/UpgradeJournal"),
    ("GET /v1/muster/recovery", "muster.v1.Cell/GetRecovery"),
    ("POST /v1/muster/recovery/end", "muster.v1.Cell/EndRecovery"),
    ("POST /v1/muster/events/refill", "muster.v1.Cell/RefillEvents"),
];

/// A row of the table, with the declaration of its gRPC method.
pub struct RestRoute {
    pub verb: Method,
    pub path: &'static str,
    pub rpc: MethodDescriptor,
    /// The method's gRPC path, as in `/api.Submit/SubmitJobs`.
    pub rpc_path: String,
    /// How the answer is written as JSON, in which Muster and the generations of Armada differ.
    pub spelling: Spelling,
}

impl RestRoute {
    pub fn all(dialect: Dialect) -> impl Iterator<Item = Self> {
        let route = move |&(route, rpc): &(&'static str, &str)| {
            let (verb, path) = route.split_once(' ')?;
            let (service, name) = rpc.split_once('/')?;
            let descriptor = muster_proto::descriptors()
                .get_service_by_name(service)?
                .methods()
                .find(|method| method.name() == name)?;
            let spelling = match dialect {
                _ if service.starts_with("muster.") => Spelling::Muster,
                Dialect::Older => Spelling::OlderArmada,
                _ => Spelling::Armada,
            };
            Some(Self { verb: verb.parse().ok()?, path, rpc: descriptor, rpc_path: format!("/{rpc}"), spelling })
        };
        ROUTES.iter().map(move |row| route(row).expect("each route has a verb and an RPC"))
    }

    pub fn has_body(&self) -> bool {
        [Method::POST, Method::PUT].contains(&self.verb)
    }

    /// The names in braces in the path.
    pub fn path_fields(&self) -> impl Iterator<Item = &str> {
        self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'))
    }
}
