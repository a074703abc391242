//! `muster.v1.Commands`, which lowers commands to jobs, keeps their attachments, and submits them like any other jobs.

use std::fmt::Display;

use muster_ingester::Error;
use muster_model::command::{self, attachments};
use muster_model::privacy::ANONYMOUS;
use muster_model::{ArrayId, RecordId, queue};
use muster_proto::v1::commands_server::Commands;
use muster_proto::v1::{RunCommandsRequest, RunCommandsResponse, SubmittedCommand};
use muster_secrets::AttachmentStore;
use tonic::{Request, Status};

use crate::armada::{SubmitServiceHandler, trace_of};
use crate::call::{Reply, invalid_argument, reply, run_blocking, to_status};
use crate::objects::{SecretStore, vault_status};
use crate::operations::references::with_full_ids;

/// Serves `muster.v1.Commands` for one call.
pub struct CommandsHandler {
    pub jobs: SubmitServiceHandler,
    pub secrets: SecretStore,
}

impl CommandsHandler {
    fn attachment_store(&self) -> Result<AttachmentStore<'_>, Status> {
        let refusal = |cause: &dyn Display| Status::failed_precondition(format!("{}: {cause}", attachments::NOT_KEPT));
        let journal = self.jobs.reader.journal();
        let vault = self.secrets.vault();
        let vault = vault.map_err(|_| refusal(&"on Kafka, give every replica the same --secrets and --secrets-key"))?;
        journal.snapshot().progress.require_level(2, "that").map_err(|error| refusal(&error))?;
        Ok(vault.attachments(journal))
    }

    /// Callers who have not signed in cannot be told apart, and a journal at level 1 has no place for the name.
    fn user_who_takes_turns(&self) -> Option<&str> {
        let name: &str = &self.jobs.access.caller().principal;
        (name != ANONYMOUS && self.jobs.reader.journal().snapshot().progress.level >= 2).then_some(name)
    }
}

#[tonic::async_trait]
impl Commands for CommandsHandler {
    async fn run_commands(&self, request: Request<RunCommandsRequest>) -> Reply<RunCommandsResponse> {
        let trace = trace_of(&request);
        let mut request = request.into_inner();
        self.jobs.authorize(if request.queue.is_empty() { queue::DEFAULT_NAME } else { &request.queue }).await?;
        for command in &mut request.commands {
            for list in &mut command.after {
                *list = with_full_ids(&self.jobs.access, &self.jobs.reader, list).await?;
            }
        }
        let config = self.jobs.reader.journal().snapshot().config.clone().ok_or_else(|| to_status(Error::Behind))?;
        let lower = move || command::lower(request, &config, &RecordId::generate().job(0).text());
        let lowered = run_blocking(lower).await?.map_err(invalid_argument)?;

        let mut attachments = None;
        if let Some(bundle) = &lowered.bundle {
            let store = self.attachment_store()?;
            let sealed = store.seal(&self.jobs.access.caller().principal, bundle).map_err(vault_status)?;
            attachments = Some((store, sealed));
        }
        let job_counts = lowered.job_counts.clone();
        let digest = attachments.as_ref().map(|(_, sealed)| sealed.digest);
        let mut submit = self.jobs.validate(lowered.into_request(digest)).await?;
        if let Some(user) = self.user_who_takes_turns() {
            submit.shapes.iter_mut().for_each(|shape| shape.user = user.into());
        }
        let (queue, job_set) = (submit.queue.clone(), submit.job_set.clone());
        let task_count = submit.array.as_ref().map_or(0, |array| array.tasks);

        if let Some((store, sealed)) = &attachments {
            store.keep(sealed).await.map_err(vault_status)?;
        }
        let items = self.jobs.append(submit, trace).await?;
        if let Some(conflict) = items.iter().find(|item| !item.error.is_empty()) {
            return Err(Status::already_exists(conflict.error.clone()));
        }
        if let Some((store, sealed)) = &attachments {
            store.keep(sealed).await.map_err(vault_status)?;
        }

        // Armada's answer has the id of an array's first task.
        let array_id = |first: &str| first.parse().ok().filter(|_| task_count > 0).map(ArrayId::of);
        let mut ids = items.into_iter().map(|item| array_id(&item.job_id).map_or(item.job_id, |id| id.to_string()));
        let submitted = |count| SubmittedCommand { job_ids: ids.by_ref().take(count).collect(), task_count };
        reply(RunCommandsResponse { queue, job_set, commands: job_counts.into_iter().map(submitted).collect() })
    }
}
