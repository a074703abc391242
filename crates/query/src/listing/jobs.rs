//! Lists jobs, a page at a time.

use std::ops::ControlFlow;

use muster_ingester::{Error, Snapshot};
use muster_model::require;
use muster_proto::v1::{JobField, ListJobsRequest, ListJobsResponse, ListUnitsRequest, ListUnitsResponse};

use super::order::{JobListPage, JobOrder, SortKey};
use super::paging::{INVALID_TOKEN, MAX_ROWS_EXAMINED, decode_token, encode_token, page_size};
use super::reader::JobReader;
use super::selection::JobSelection;
use super::summary::summarize;
use super::visibility::QueueVisibility;
use crate::named_jobs::NamedJobs;
use crate::scheduling_units;
use crate::search::SearchDirection;

pub fn list_jobs(
    snapshot: &Snapshot,
    visibility: &QueueVisibility,
    request: &ListJobsRequest,
) -> Result<ListJobsResponse, Error> {
    let mut reader = JobReader::new(snapshot);
    let page = find_page(&mut reader, visibility, request)?;
    let jobs = page.jobs.iter().map(|listed| summarize(&mut reader, listed, &request.annotation));
    Ok(ListJobsResponse { jobs: jobs.collect::<Result<_, _>>()?, next_page_token: encode_token(page.end) })
}

/// Lists one job, or the tasks of one array, which the caller may read. A page's token is the task that it starts with.
pub fn list_named_jobs(
    snapshot: &Snapshot,
    named: &NamedJobs,
    request: &ListJobsRequest,
) -> Result<ListJobsResponse, Error> {
    let is_in_order = matches!(request.order(), JobField::Queue | JobField::Submitted) && !request.descending;
    require!(is_in_order, "the tasks of an array are listed only in order of index");
    let ListJobsRequest { queue, job_set, states, filter, .. } = request;
    let selection = JobSelection::new(&QueueVisibility::unlimited(), queue, job_set, states, filter)?;
    let mut reader = JobReader::new(snapshot);
    let mut page = ListJobsResponse::default();
    let mut examined = 0;
    named.visit_from(snapshot, &selection.states, decode_token(&request.page_token)?.unwrap_or(0), |listed| {
        if page.jobs.len() == page_size(request.page_size) || examined == MAX_ROWS_EXAMINED {
            page.next_page_token = encode_token(Some(listed.id.index()));
            return Ok(ControlFlow::Break(()));
        }
        examined += 1;
        if reader.is_selected(&listed, &selection)? {
            page.jobs.push(summarize(&mut reader, &listed, &request.annotation)?);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(page)
}

/// Lists the units that start within one page of jobs. A unit is what the scheduler places as a whole: a gang, or a job
/// that is in none.
pub fn list_units(
    snapshot: &Snapshot,
    visibility: &QueueVisibility,
    request: &ListUnitsRequest,
) -> Result<ListUnitsResponse, Error> {
    let ListUnitsRequest { queue, job_set, page_size, page_token } = request.clone();
    let request = ListJobsRequest { queue, job_set, page_size, page_token, ..Default::default() };
    let page = find_page(&mut JobReader::new(snapshot), visibility, &request)?;
    Ok(ListUnitsResponse {
        units: scheduling_units::units_starting_in(snapshot, &page.jobs)?,
        next_page_token: encode_token(page.end),
    })
}

fn find_page(
    reader: &mut JobReader,
    visibility: &QueueVisibility,
    request: &ListJobsRequest,
) -> Result<JobListPage, Error> {
    let selection = JobSelection::new(visibility, &request.queue, &request.job_set, &request.states, &request.filter)?;
    let field = request.order();
    let after = decode_token::<SortKey>(&request.page_token)?;
    require!(after.as_ref().is_none_or(SortKey::is_valid), "{INVALID_TOKEN}");
    require!(field != JobField::Annotation || !request.annotation.is_empty(), "name the annotation to sort by");
    require!(field != JobField::Cause, "jobs can be grouped by cause, but not sorted by it");
    let direction = if request.descending { SearchDirection::Descending } else { SearchDirection::Ascending };
    let order = JobOrder { field, annotation: &request.annotation, direction };
    order.page(reader, &selection, after, page_size(request.page_size))
}
