//! Reads of queues, nodes, live runs and the backlog. None of them costs more for a longer history.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::change::{Change, Lane, LiveRun, NodeState, Ticket};
use muster_model::job::{NodeId, ShapeId};
use muster_model::resources::{self, Amounts};
use muster_model::{JobId, Name};
use muster_proto::api::Queue;
use muster_proto::v1::Shape;
use muster_scheduler::{Backlog, View};

use super::Snapshot;
use super::keys::{Key, Table};
use super::rows::{NodeRow, Page, Proto};
use crate::Error;

#[derive(Clone, Debug, Default)]
pub struct NodeUse {
    pub allocated: Amounts,
    pub runs: u32,
}

impl NodeUse {
    pub fn add(&mut self, shape: &Shape) {
        resources::add(&mut self.allocated, &shape.requests);
        self.runs += 1;
    }

    pub fn remove(&mut self, shape: &Shape) {
        resources::subtract(&mut self.allocated, &shape.requests);
        self.runs -= 1;
    }
}

impl Table {
    pub(crate) fn lane(self, queue: &str, shape: ShapeId) -> Key {
        self.key().name(queue).number(shape.0)
    }

    /// The row that holds the ticket's bit.
    pub(crate) fn queued(queue: &str, shape: ShapeId, ticket: Ticket) -> Key {
        let (first, _) = Page::locate(ticket.job);
        Self::Queued.lane(queue, shape).number(ticket.priority.into()).number(ticket.position).id(first.0)
    }
}

impl Snapshot {
    pub fn queue(&self, name: &str) -> Result<Option<Arc<Queue>>, Error> {
        Ok(self.get(&Table::Queues.key().name(name))?.map(|Proto(queue)| queue))
    }

    /// By name.
    pub fn queues(&self) -> Result<Vec<Arc<Queue>>, Error> {
        self.scan(&Table::Queues.key()).collect(|_, Proto(queue)| queue)
    }

    pub fn shape(&self, id: ShapeId) -> Result<Arc<Shape>, Error> {
        let shape = self.get(&Table::Shapes.key().number(id.0))?.map(|Proto(shape)| shape);
        shape.ok_or_else(|| Error::Damaged(format!("shape {} is absent", id.0)))
    }

    /// For reading many shapes of which few differ.
    pub fn shape_reader(&self) -> impl FnMut(ShapeId) -> Result<Arc<Shape>, Error> {
        let mut known = HashMap::<ShapeId, Arc<Shape>>::default();
        move |id| match known.get(&id) {
            Some(shape) => Ok(shape.clone()),
            None => Ok(known.entry(id).or_insert(self.shape(id)?).clone()),
        }
    }

    /// The reason for each cordoned executor.
    pub fn cordons(&self) -> Result<BTreeMap<String, String>, Error> {
        Ok(self.scan(&Table::Cordons.key()).collect(|mut key, reason| (key.name(), reason))?.into_iter().collect())
    }

    pub(crate) fn node_rows(&self) -> Result<Vec<NodeRow>, Error> {
        self.scan(&Table::Nodes.key()).collect(|_, row| row)
    }

    pub fn nodes(&self) -> Result<Vec<NodeState>, Error> {
        let cordons = self.cordons()?;
        let state = |NodeRow { place, node }| {
            Some(NodeState { executor_cordoned: cordons.contains_key(&*place.executor), place, node: node?.0 })
        };
        Ok(self.node_rows()?.into_iter().filter_map(state).collect())
    }

    pub fn live_runs(&self) -> Result<Vec<LiveRun>, Error> {
        let (mut runs, mut shape_of) = (Vec::new(), self.shape_reader());
        let mut pages = self.scan(&Table::RunningPages.key());
        while let Some((key, ())) = pages.next()? {
            let first = JobId(key.last_id());
            let page = self.indexed_page(first)?;
            for (id, job) in page.jobs_from(first).filter(|(_, job)| job.state.has_live_run()) {
                runs.extend(LiveRun::of(id, job, &page.queue, shape_of(job.shape)?));
            }
        }
        Ok(runs)
    }

    pub fn node_use(&self) -> Result<HashMap<NodeId, NodeUse>, Error> {
        let mut uses = HashMap::<NodeId, NodeUse>::default();
        for run in self.live_runs()? {
            uses.entry(run.place.id).or_default().add(&run.shape);
        }
        Ok(uses)
    }

    /// Each lane that has jobs, with their number.
    pub(crate) fn lanes(&self) -> Result<BTreeMap<(Name, ShapeId), u64>, Error> {
        let lanes = self
            .scan(&Table::Lanes.key())
            .collect(|mut key, count| ((key.name().into(), ShapeId(key.number())), count));
        Ok(lanes?.into_iter().collect())
    }

    /// The changes that lead from nothing to this state, apart from its queued jobs.
    pub fn as_changes(&self) -> Result<Vec<Change>, Error> {
        let mut changes: Vec<_> = self.config.clone().map(Change::Config).into_iter().collect();
        changes.extend(self.queues()?.into_iter().map(Change::QueuePut));
        changes.extend(self.nodes()?.into_iter().map(Change::NodePut));
        changes.extend(self.live_runs()?.into_iter().map(Change::RunStarted));
        Ok(changes)
    }

    /// A cold scheduler's view.
    pub fn view(&self) -> Result<View, Error> {
        let (mut view, mut shape_of) = (View::default(), self.shape_reader());
        self.as_changes()?.iter().for_each(|change| view.apply(change));
        for ((queue, shape_id), count) in self.lanes()? {
            view.load_lane(&Lane { queue, shape_id, shape: shape_of(shape_id)? }, count);
        }
        Ok(view)
    }
}

impl Backlog for Snapshot {
    type Error = Error;

    fn page(&self, queue: &str, shape: ShapeId, after: Option<Ticket>, limit: usize) -> Result<Vec<Ticket>, Error> {
        let lane = Table::Queued.lane(queue, shape);
        let start = after.map_or_else(|| lane.clone(), |ticket| Table::queued(queue, shape, ticket));
        let (mut rows, mut tickets) = (self.scan_from(&lane, &start), Vec::new());
        while tickets.len() < limit
            && let Some((mut key, bits)) = rows.next::<u64>()?
        {
            let first = Ticket { priority: key.number() as u32, position: key.number(), job: JobId(key.last_id()) };
            let in_row = (0..Page::JOBS).filter(|slot| bits >> slot & 1 == 1).map(|slot| first.plus(slot));
            tickets.extend(in_row.filter(|&ticket| Some(ticket) > after));
        }
        Ok(tickets)
    }
}
