//! The names and help texts of the metrics that are recorded as things happen, anywhere in the process.
//!
//! A new metric gets a row here, and one in `docs/reference/metrics.md`.

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use muster_model::job::JobState;

const COUNTERS: &[(&str, &str)] = &[
    ("muster_append_failures_total", "Appends that the log did not confirm"),
    ("muster_appended_bytes_total", "The size of the records that this replica appended"),
    ("muster_archive_mended_spans_total", "Damaged or missing spans that this replica has archived again"),
    ("muster_checkpoint_failures_total", "Checkpoints that this replica could not write"),
    ("muster_decisions_overtaken_total", "Decisions that no longer held when they were folded"),
    ("muster_events_published_total", "Events that this replica sent to the events topic"),
    ("muster_events_sent_total", "Events that this replica sent to watchers"),
    ("muster_intake_messages_total", "Messages that this replica took from the submit topics"),
    ("muster_jobs_finished_total", "Jobs of the whole cell that ended while this replica was serving"),
    ("muster_jobs_submitted_total", "Jobs that were submitted through this replica's API"),
    ("muster_placements_total", "Leases that this replica's scheduler decided"),
    ("muster_records_refused_total", "Records that the fold refused"),
    ("muster_retries_total", "Runs that failed or were returned to this replica, and whose jobs run again"),
    ("muster_signing_failures_total", "Attempts of this replica to sign a head that failed"),
];

/// A counter with one label, all of whose values are known.
struct LabelledCounter {
    name: &'static str,
    help: &'static str,
    label: &'static str,
    values: &'static [&'static str],
}

const LABELLED_COUNTERS: &[LabelledCounter] = &[
    LabelledCounter {
        name: "muster_leases_sent_total",
        help: "Leases that this replica sent to executors",
        label: "protocol",
        values: &["push", "polling"],
    },
    LabelledCounter {
        name: "muster_turned_away_total",
        help: "Connections, requests and messages that this replica turned away to stay within its limits",
        label: "cause",
        values: &["connections", "request_memory", "request_time", "message_size"],
    },
    LabelledCounter {
        name: "muster_preemptions_total",
        help: "Preemptions that this replica's scheduler decided",
        label: "reason",
        values: &[
            "urgency",
            "fair_share",
            "reservation",
            "lender",
            "gang",
            "in_cluster_queue",
            "in_cohort_reclamation",
            "in_cohort_reclaim_while_borrowing",
            "in_cohort_fair_sharing",
            "queue_stopped",
            "pods_ready_timeout",
        ],
    },
];

const HISTOGRAMS: &[(&str, &str)] = &[
    ("muster_append_seconds", "From an append to the log's confirmation"),
    ("muster_fold_seconds", "The time for folding one batch of records"),
    ("muster_ingest_delay_seconds", "From the append of a batch's first record to the end of its fold"),
    ("muster_job_wait_seconds", "From a job's submission to its first lease, in the whole cell"),
    ("muster_round_seconds", "The time for one scheduling round"),
];

const GAUGES: &[(&str, &str)] = &[
    ("muster_checkpoint_position", "The last checkpoint that this replica wrote"),
    ("muster_jobs", "Jobs that have not been pruned"),
    ("muster_index_position", "The last record that this replica's index of the past has"),
    ("muster_journal_position", "The last record that this replica has folded"),
    ("muster_signed_position", "The last head that this replica signed"),
];

/// Gives each metric its help text, and starts it at zero, since a rate misses the first step of a series that appears
/// late.
pub fn register() {
    for &(name, help) in COUNTERS {
        describe_counter!(name, help);
        counter!(name).increment(0);
    }
    for &LabelledCounter { name, help, label, values } in LABELLED_COUNTERS {
        describe_counter!(name, help);
        for &value in values {
            counter!(name, label => value).increment(0);
        }
    }
    for &(name, help) in HISTOGRAMS {
        describe_histogram!(name, help);
        let _ = histogram!(name);
    }
    for &(name, help) in GAUGES {
        describe_gauge!(name, help);
    }
    for state in JobState::ALL {
        gauge!("muster_jobs", "state" => state.name()).increment(0);
    }
}
