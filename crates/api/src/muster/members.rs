//! Lists and counts the members of a gang or a workload.

use std::collections::BTreeMap;

use muster_ingester::{Error, IndexTerm, JobCounts, ListedJob, Snapshot};
use muster_model::JobId;
use muster_proto::v1::{JobGroup, JobSummary};
use muster_query::listing::{JobReader, current_place, summarize, to_proto_counts};
use muster_query::search::{SearchDirection, search};

pub const MAX_MEMBERS: usize = 500;

/// Some of the members, and the counts of all.
#[derive(Default)]
pub struct MemberList {
    pub jobs: Vec<JobSummary>,
    /// Those that are on no executor have an empty name.
    by_executor: BTreeMap<String, JobCounts>,
}

impl MemberList {
    pub fn of_gang(snapshot: &Snapshot, members: Vec<JobId>) -> Result<Self, Error> {
        let mut reader = JobReader::new(snapshot);
        let mut list = Self::default();
        for member in snapshot.jobs(members)? {
            list.add(&mut reader, &member)?;
        }
        Ok(list)
    }

    /// Lists the latest members, by role and index. Workloads that have had one name in turn share a job set, so the
    /// uid tells whose a job is.
    pub fn of_workload(snapshot: &Snapshot, queue: &str, job_set: &str, uid: &str) -> Result<Self, Error> {
        let is_member = |listed: &ListedJob| {
            let submission = snapshot.submission(listed.id)?;
            Ok::<_, Error>(submission.spec(listed.id).membership.as_ref().is_some_and(|member| member.uid == uid))
        };
        let in_set = [vec![IndexTerm::QueueAndJobSet(queue, job_set)]];
        let oldest = search(snapshot, &in_set, SearchDirection::Ascending)?.next_jobs()?.unwrap_or_default();
        let mut has_whole_set = oldest.first().map(is_member).transpose()?.unwrap_or(false);

        let mut reader = JobReader::new(snapshot);
        let mut list = Self::default();
        let mut pages = search(snapshot, &in_set, SearchDirection::Descending)?;
        while let Some(jobs) = pages.next_jobs()? {
            for listed in jobs {
                if is_member(&listed)? {
                    list.add(&mut reader, &listed)?;
                } else {
                    has_whole_set = false;
                }
            }
            // The state keeps a job set's counts, which saves reading the rest of a large workload.
            if has_whole_set && list.jobs.len() == MAX_MEMBERS {
                list.by_executor = count_job_set(snapshot, queue, job_set)?;
                break;
            }
        }
        list.jobs.reverse();
        list.jobs.sort_by(|left, right| (&left.role, left.member_index).cmp(&(&right.role, right.member_index)));
        Ok(list)
    }

    fn add(&mut self, reader: &mut JobReader, member: &ListedJob) -> Result<(), Error> {
        let executor = current_place(member).map_or("", |place| &place.executor);
        self.by_executor.entry(executor.into()).or_default().enter(member.job.state);
        if self.jobs.len() < MAX_MEMBERS {
            self.jobs.push(summarize(reader, member, "")?);
        }
        Ok(())
    }

    /// Returns a group for each executor that has a member.
    pub fn clusters(&self) -> Vec<JobGroup> {
        let group = |(name, jobs): (&String, &JobCounts)| JobGroup {
            name: name.clone(),
            jobs: Some(to_proto_counts(jobs)),
            example: None,
        };
        self.by_executor.iter().filter(|(_, jobs)| jobs.total() > 0).map(group).collect()
    }
}

/// Counts a job set's jobs by their executor.
fn count_job_set(snapshot: &Snapshot, queue: &str, job_set: &str) -> Result<BTreeMap<String, JobCounts>, Error> {
    let rows = snapshot.job_set_executors(queue, job_set)?;
    let mut unplaced = snapshot.job_set(queue, job_set)?.unwrap_or_default().jobs;
    for (_, row) in &rows {
        unplaced.subtract(&row.jobs);
    }
    Ok(rows.into_iter().map(|(executor, row)| (executor, row.jobs)).chain([(String::new(), unplaced)]).collect())
}
