//! The table of gRPC methods, with who may call each. A method that is not listed here is not served.
//!
//! The gate looks up every call here before a handler runs. REST routes lead to the same methods, and so have the same
//! rules. `tests/security/test_marked_values.py` reads the rows with a regular expression, so keep their form.

use std::sync::LazyLock;

use foldhash::HashMap;
use muster_auth::Permission::{self, *};

/// Who may call a method.
#[derive(Clone, Copy)]
pub enum AccessRule {
    /// Whoever has signed in.
    Anyone,
    /// Whoever has this permission, which holds for the whole cell.
    Global(Permission),
    /// It depends on the queue or the job, so the method itself must check, with [`crate::call::AccessControl`].
    InMethod,
}

/// Which states a method can be asked about.
#[derive(Clone, Copy, PartialEq)]
pub enum TimeRule {
    Present,
    /// The present, or a past position of the journal that the call names in a header.
    Any,
}

use AccessRule::{Anyone, Global, InMethod};
use TimeRule::{Any, Present};

/// Each row has a method's name and its two rules.
type MethodRows = &'static [(&'static str, AccessRule, TimeRule)];

/// `api.Submit` and `api.QueueService` both have these methods. The two batch methods check the permission themselves,
/// because they must report a refusal as each queue's failure.
const QUEUES: MethodRows = &[
    ("CreateQueue", Global(CreateQueue), Present),
    ("UpdateQueue", Global(CreateQueue), Present),
    ("CreateQueues", InMethod, Present),
    ("UpdateQueues", InMethod, Present),
    ("DeleteQueue", Global(DeleteQueue), Present),
    ("GetQueue", InMethod, Any),
    ("GetQueues", InMethod, Any),
];

#[rustfmt::skip]
const SERVICES: &[(&str, MethodRows)] = &[
    ("api.Submit", QUEUES),
    ("api.Submit", &[
        ("SubmitJobs", InMethod, Present),
        ("CancelJobs", InMethod, Present),
        ("CancelJobSet", InMethod, Present),
        ("ReprioritizeJobs", InMethod, Present),
        ("PreemptJobs", InMethod, Present),
        ("Health", Anyone, Present),
    ]),
    ("api.QueueService", QUEUES),
    ("api.QueueService", &[
        ("CordonQueue", Global(CordonQueue), Present),
        ("UncordonQueue", Global(CordonQueue), Present),
        ("CancelOnQueue", Global(CancelAnyJobs), Present),
        ("PreemptOnQueue", Global(PreemptAnyJobs), Present),
    ]),
    ("api.Event", &[
        ("GetJobSetEvents", InMethod, Present),
        ("Watch", InMethod, Present),
        ("Health", Anyone, Present),
    ]),
    ("api.Jobs", &[
        ("GetJobStatus", InMethod, Any),
        ("GetJobStatusUsingExternalJobUri", InMethod, Any),
        ("GetJobDetails", InMethod, Any),
        ("GetJobErrors", InMethod, Any),
        ("GetJobRunDetails", InMethod, Any),
        ("GetActiveQueues", InMethod, Any),
    ]),
    ("api.Executor", &[
        ("UpsertExecutorSettings", Global(UpdateExecutorSettings), Present),
        ("DeleteExecutorSettings", Global(UpdateExecutorSettings), Present),
        ("DeleteExecutor", Global(UpdateExecutorSettings), Present),
        ("CancelOnExecutor", Global(CancelAnyJobs), Present),
        ("PreemptOnExecutor", Global(PreemptAnyJobs), Present),
    ]),
    ("api.Node", &[
        ("CancelOnNode", Global(CancelAnyJobs), Present),
        ("PreemptOnNode", Global(PreemptAnyJobs), Present),
    ]),
    ("api.RetryPolicyService", &[
        ("CreateRetryPolicy", Global(CreateRetryPolicy), Present),
        ("UpdateRetryPolicy", Global(UpdateRetryPolicy), Present),
        ("DeleteRetryPolicy", Global(DeleteRetryPolicy), Present),
        ("GetRetryPolicy", Global(ViewCluster), Any),
        ("GetRetryPolicies", Global(ViewCluster), Any),
    ]),
    ("schedulerobjects.SchedulerReporting", &[
        ("GetJobReport", InMethod, Any),
        ("GetQueueReport", InMethod, Any),
        ("GetSchedulingReport", InMethod, Any),
    ]),
    ("binoculars.Binoculars", &[
        ("Logs", InMethod, Present),
        ("Cordon", Global(CordonNodes), Present),
    ]),
    ("jobservice.JobService", &[
        ("GetJobStatus", InMethod, Any),
        ("Health", Anyone, Present),
    ]),
    ("executorapi.ExecutorApi", &[
        ("LeaseJobRuns", Global(ExecuteJobs), Present),
        ("ReportEvents", Global(ExecuteJobs), Present),
    ]),
    ("muster.v1.Agent", &[
        ("Attach", Global(ExecuteJobs), Present),
        ("RelayOutput", InMethod, Present),
        ("RelayInput", InMethod, Present),
    ]),
    ("muster.v1.Cell", &[
        ("GetStatus", Global(ViewCluster), Any),
        ("Rewind", Global(ViewCluster), Present),
        ("RefillEvents", Global(UpdateExecutorSettings), Present),
        ("UpgradeJournal", Global(UpdateConfig), Present),
        ("GetRecovery", Global(UpdateConfig), Present),
        ("EndRecovery", Global(UpdateConfig), Present),
        ("CordonNode", Global(CordonNodes), Present),
        ("SetNodeDeparture", Global(CordonNodes), Present),
        ("RequeueOnNode", Global(PreemptAnyJobs), Present),
        ("RemoveNode", Global(UpdateExecutorSettings), Present),
        ("WhoAmI", Anyone, Present),
    ]),
    ("muster.v1.Commands", &[
        ("RunCommands", InMethod, Present),
    ]),
    ("muster.v1.History", &[
        ("GetHistory", InMethod, Present),
        ("GetUsage", InMethod, Present),
        ("ExportRuns", InMethod, Present),
        ("ExportJobs", InMethod, Present),
    ]),
    ("muster.v1.Insight", &[
        ("GetOverview", InMethod, Any),
        ("GetTrends", InMethod, Present),
        ("DescribeJob", InMethod, Any),
        ("ListWorkloads", InMethod, Any),
        ("ListSecrets", InMethod, Any),
        ("DescribeWorkload", InMethod, Any),
    ]),
    ("muster.v1.JobSets", &[
        ("CloseJobSet", InMethod, Present),
    ]),
    ("muster.v1.Jobs", &[
        ("ResolveJobs", InMethod, Any),
        ("GetProgress", InMethod, Any),
        ("WaitForJobs", InMethod, Present),
        ("PlanChange", InMethod, Present),
        ("Cancel", InMethod, Present),
        ("Reprioritize", InMethod, Present),
        ("Preempt", InMethod, Present),
        ("Hold", InMethod, Present),
        ("Release", InMethod, Present),
        ("Rerun", InMethod, Present),
    ]),
    ("muster.v1.Objects", &[
        ("ApplyObject", InMethod, Present),
        ("GetObject", InMethod, Any),
        ("ListObjects", InMethod, Any),
        ("DeleteObject", InMethod, Present),
        ("RotateSecrets", Global(UpdateConfig), Present),
        ("ListQuotas", Global(ViewCluster), Any),
        ("ListConfigRevisions", Global(ViewCluster), Any),
    ]),
    ("muster.v1.Proof", &[
        ("GetEvidence", InMethod, Present),
    ]),
    ("muster.v1.Query", &[
        ("ListJobs", InMethod, Any),
        ("CountJobs", InMethod, Any),
        ("FindSpellings", InMethod, Any),
        ("GroupJobs", InMethod, Any),
        ("ListJobSets", InMethod, Any),
        ("CountJobSets", InMethod, Any),
        ("WaitForJobSet", InMethod, Present),
        ("GetJobSetStatus", InMethod, Any),
        ("DryRunSubmit", InMethod, Present),
        ("ListDemand", InMethod, Any),
        ("ListNodes", Global(ViewCluster), Any),
        ("GetOutput", InMethod, Present),
        ("WriteInput", InMethod, Present),
        ("Explain", InMethod, Any),
        ("ListUnits", InMethod, Any),
        ("GetUnit", InMethod, Any),
        ("GetShares", InMethod, Any),
    ]),
];

/// A row of the table, with what follows from the method's declaration.
pub struct MethodRule {
    pub service: &'static str,
    /// The gRPC path, as in `/api.Submit/SubmitJobs`.
    pub path: String,
    pub access: AccessRule,
    pub time: TimeRule,
    /// Whether a call is a stream or a wait, which may still be open when its caller's permissions change.
    pub is_long_lived: bool,
}

/// Looks up a method by its gRPC path.
pub fn for_path(path: &str) -> Option<&'static MethodRule> {
    static BY_PATH: LazyLock<HashMap<String, MethodRule>> = LazyLock::new(|| {
        let mut by_path = HashMap::default();
        for &(service, rows) in SERVICES {
            let declared =
                muster_proto::descriptors().get_service_by_name(service).expect("the schema has each service");
            for &(name, access, time) in rows {
                let is_stream = declared.methods().any(|method| method.name() == name && method.is_server_streaming());
                let is_long_lived = is_stream || name.starts_with("WaitFor");
                let path = format!("/{service}/{name}");
                by_path.insert(path.clone(), MethodRule { service, path, access, time, is_long_lived });
            }
        }
        by_path
    });
    BY_PATH.get(path)
}
