use bytes::Bytes;
use muster_ingester::events::Cursor;
use muster_ingester::{Error, Fold, Folded, Outcome, Refusal, Snapshot, Store, encode_record};
use muster_log::Entry;
use muster_model::job::Job;
use muster_model::{JobId, RecordId, RunId, admission, config, files};
use muster_proto::api::{EventStreamMessage, JobSubmitRequest, JobSubmitRequestItem};
use muster_proto::v1::{self, record::Body, run_report::Kind};
use muster_scheduler::{Decision, View};
use tempfile::TempDir;

pub const CLASSES: &str = "priorityClasses:
  low: {priority: 10, preemptible: true}
  middle: {priority: 100, preemptible: true}
  steady: {priority: 10}
";

pub struct World {
    pub fold: Fold,
    /// Has followed every change.
    pub warm: View,
    pub entries: Vec<Entry>,
    _directory: TempDir,
}

pub fn parse<M: prost::Name + Default>(yaml: &str) -> M {
    files::parse_one(yaml.as_bytes()).unwrap()
}

/// `pod` is more of the pod's fields.
pub fn item(requests: &str, pod: &str) -> JobSubmitRequestItem {
    parse(&format!("podSpec: {{containers: [{{resources: {{requests: {{{requests}}}}}}}], {pod}}}"))
}

pub fn report(run: RunId, kind: Kind) -> Body {
    let report = v1::RunReport { run: Some(run.into()), kind: kind.into(), ..Default::default() };
    Body::RunReports(v1::RunReports { executor: String::new(), reports: vec![report] })
}

pub fn cancel(queue: &str, jobs: &[JobId]) -> Body {
    let jobs = jobs.iter().map(|&job| job.into()).collect();
    Body::Cancel(v1::Cancel { queue: queue.into(), jobs, announce: true, ..Default::default() })
}

impl World {
    pub fn new(settings: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let fold = Fold::open(Store::open(directory.path()).unwrap()).unwrap();
        let mut world = Self { fold, warm: View::default(), entries: Vec::new(), _directory: directory };
        world.write(Body::Configure(config::from_file([CLASSES, settings].concat().as_bytes()).unwrap())).unwrap();
        world
    }

    pub fn state(&self) -> &Snapshot {
        self.fold.snapshot()
    }

    pub fn next_id(&self) -> RecordId {
        // Not in order, as the ids of different writers are not.
        RecordId(u128::from((self.entries.len() as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)) << 32)
    }

    pub fn encode(&self, body: Body) -> Bytes {
        encode_record(self.next_id(), &self.state().progress, "tester", body)
    }

    pub fn append(&mut self, bytes: Bytes) -> Result<Folded, Error> {
        let position = self.entries.len() as u64 + 1;
        // The log's clock sometimes goes back.
        self.entries.push(Entry { position, time: (1000 * position - 1500 * (position % 5 / 4)) as i64, bytes });
        let folded = self.fold.apply(&self.entries[self.entries.len() - 1..])?;
        folded.changes.iter().for_each(|change| self.warm.apply(change));
        Ok(folded)
    }

    pub fn write(&mut self, body: Body) -> Result<Outcome, Refusal> {
        self.append(self.encode(body)).unwrap().outcomes.remove(0).1.map(|(_, outcome)| outcome)
    }

    pub fn put_queue(&mut self, yaml: &str) {
        self.write(Body::PutQueue(v1::PutQueue { queue: Some(parse(yaml)), only_if_absent: false })).unwrap();
    }

    pub fn put_nodes(&mut self, yaml: &str) {
        let put = files::nodes::parse(format!("nodes: [{yaml}]").as_bytes()).unwrap();
        self.write(Body::NodeChanges(v1::NodeChanges { executor: "cluster".into(), put, removed: Vec::new() }))
            .unwrap();
    }

    pub fn submission(&self, queue: &str, job_request_items: Vec<JobSubmitRequestItem>) -> Body {
        let request = JobSubmitRequest { queue: queue.into(), job_set_id: "set".into(), job_request_items };
        Body::Submit(admission::admit(request, self.state().config.as_ref().unwrap()).unwrap())
    }

    /// Makes the queue if there is none.
    pub fn submit(&mut self, queue: &str, items: Vec<JobSubmitRequestItem>) -> Vec<JobId> {
        if self.state().queue(queue).unwrap().is_none() {
            self.put_queue(&format!("{{name: {queue}, priorityFactor: 1}}"));
        }
        let record = self.next_id();
        let mut ids: Vec<_> = (0..items.len() as u32).map(|index| record.job(index)).collect();
        let outcome = self.write(self.submission(queue, items)).unwrap();
        outcome.duplicates.into_iter().for_each(|(index, original)| ids[index as usize] = original);
        ids
    }

    /// Also checks that a cold scheduler decides the same.
    pub fn decide(&mut self) -> Vec<Decision> {
        let state = self.fold.snapshot();
        let decisions = muster_scheduler::round(&mut self.warm, &**state).unwrap();
        assert_eq!(decisions, muster_scheduler::round(&mut state.view().unwrap(), &**state).unwrap());
        decisions
    }

    pub fn round_record(&self, decisions: &[Decision]) -> Body {
        let progress = &self.state().progress;
        Body::Round(muster_scheduler::to_record(decisions, progress.epoch, progress.position))
    }

    /// Runs rounds until one decides nothing, and gives all their decisions.
    pub fn settle(&mut self) -> Vec<Decision> {
        let mut all = Vec::new();
        for _ in 0..1000 {
            let decisions = self.decide();
            if decisions.is_empty() {
                return all;
            }
            self.write(self.round_record(&decisions)).unwrap();
            all.extend(decisions);
        }
        panic!("the scheduler does not come to rest");
    }

    pub fn job(&self, id: JobId) -> Job {
        self.state().job(id).unwrap().unwrap().job
    }

    /// Each job's node, or "-".
    pub fn nodes_of(&self, ids: &[JobId]) -> Vec<String> {
        ids.iter().map(|&id| self.job(id).live_run().map_or("-".into(), |run| run.place.node.to_string())).collect()
    }

    pub fn running(&self, ids: &[JobId]) -> usize {
        ids.iter().filter(|&&id| self.job(id).state.has_live_run()).count()
    }

    pub fn events(&self, queue: &str) -> Vec<EventStreamMessage> {
        Cursor::new(queue.into(), "set".into(), None).read(self.state(), u64::MAX, usize::MAX).unwrap()
    }

    /// The kinds of a queue's events, joined by spaces.
    pub fn story(&self, queue: &str) -> String {
        let kind = |event: &EventStreamMessage| {
            let json = muster_proto::json::to_json(event.message.as_ref().unwrap()).unwrap();
            json.as_object().unwrap().keys().next().unwrap().clone()
        };
        self.events(queue).iter().map(kind).collect::<Vec<_>>().join(" ")
    }
}
