//! Calls that list nodes, or act on a node and the jobs that run there.

use std::time::SystemTime;

use futures_util::TryStreamExt;
use muster_proto::api::node_client::NodeClient;
use muster_proto::api::{NodeCancelRequest, NodePreemptRequest};
use muster_proto::v1::cell_client::CellClient;
use muster_proto::v1::query_client::QueryClient;
use muster_proto::v1::{CordonNodeRequest, ListNodesRequest, NodeReference, NodeStatus, SetNodeDepartureRequest};

use crate::client::{Client, call};
use crate::error::Error;

/// Nodes. Each belongs to an *executor*, the program that offers it to the server and runs jobs on it.
impl Client {
    /// Returns all nodes, in order of executor and name.
    pub async fn nodes(&self) -> Result<Vec<NodeStatus>, Error> {
        self.nodes_of("").await
    }

    /// Returns the nodes of one executor. An empty name stands for all executors.
    pub async fn nodes_of(&self, executor: &str) -> Result<Vec<NodeStatus>, Error> {
        let stream = call!(self, QueryClient::list_nodes, ListNodesRequest { executor: executor.into() })?;
        stream.try_collect().await.map_err(|status| self.interpret(status))
    }

    /// Cordons a node, or lifts the cordon. A cordoned node keeps its running jobs and takes no new ones.
    ///
    /// `executor` may be empty if only one executor has a node of this name. The call returns the executor's name.
    pub async fn cordon_node(&self, executor: &str, node: &str, cordoned: bool) -> Result<String, Error> {
        let request = CordonNodeRequest { executor: executor.into(), node: node.into(), cordoned };
        Ok(call!(self, CellClient::cordon_node, request)?.executor)
    }

    /// Says when a node leaves, or with `None` that it stays. It takes only jobs whose deadlines end before then. Like
    /// [`Self::cordon_node`], this returns the executor's name.
    pub async fn set_node_departure(
        &self,
        executor: &str,
        node: &str,
        at: Option<SystemTime>,
    ) -> Result<String, Error> {
        let request =
            SetNodeDepartureRequest { executor: executor.into(), node: node.into(), leaves_at: at.map(Into::into) };
        Ok(call!(self, CellClient::set_node_departure, request)?.executor)
    }

    /// Forgets a node that has no jobs. Like [`Self::cordon_node`], this returns the executor's name.
    pub async fn remove_node(&self, executor: &str, node: &str) -> Result<String, Error> {
        let request = NodeReference { executor: executor.into(), node: node.into() };
        Ok(call!(self, CellClient::remove_node, request)?.executor)
    }

    /// Stops the jobs that run on the node, with their gangs, and queues them again.
    pub async fn requeue_on_node(&self, executor: &str, node: &str) -> Result<(), Error> {
        let request = NodeReference { executor: executor.into(), node: node.into() };
        call!(self, CellClient::requeue_on_node, request).map(drop)
    }

    /// Cancels the jobs of these queues that run on the node.
    pub async fn cancel_on_node(&self, executor: &str, node: &str, queues: Vec<String>) -> Result<(), Error> {
        let request = NodeCancelRequest { executor: executor.into(), name: node.into(), queues, ..Default::default() };
        call!(self, NodeClient::cancel_on_node, request)
    }

    /// Preempts the jobs of these queues that run on the node and are of a preemptible priority class.
    pub async fn preempt_on_node(&self, executor: &str, node: &str, queues: Vec<String>) -> Result<(), Error> {
        let request = NodePreemptRequest { executor: executor.into(), name: node.into(), queues, ..Default::default() };
        call!(self, NodeClient::preempt_on_node, request)
    }
}
