//! Finds the data objects (secrets and config maps) and the commands' attachments that must go to an executor with its
//! leases.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_ingester::{Error, Journal, Snapshot};
use muster_model::RunId;
use muster_model::command::attachments::AttachmentRef;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{Attachments, DataObject, RunDetail, RunReport};
use muster_secrets::{Error as VaultError, Vault, data_objects_for, has_data_objects};

use crate::lease::SubmittedSpecId;

const CANNOT_DELIVER: &str = "this executor cannot take them; use one of Muster's own";

/// The data objects for a batch of leases. A run that is in neither `by_run` nor `withheld` needs none.
#[derive(Default)]
pub struct LeaseData {
    pub by_run: HashMap<RunId, Arc<Vec<DataObject>>>,
    pub attachments: HashMap<RunId, Arc<Attachments>>,
    /// Runs that cannot get their data objects, and whose leases therefore must not be sent.
    pub withheld: HashSet<RunId>,
    /// A report that ends each withheld run. The caller must append these.
    pub endings: Vec<RunReport>,
}

impl LeaseData {
    /// `can_deliver` says whether the executor's protocol has a place for data objects.
    pub async fn load(
        journal: &Journal,
        vault: Option<&Vault>,
        state: &Snapshot,
        runs: Vec<RunId>,
        can_deliver: bool,
    ) -> Result<Self, Error> {
        let mut data = Self::default();
        data.load_attachments(journal, vault, state, &runs, can_deliver).await?;
        if runs.is_empty() || !has_data_objects(state)? {
            return Ok(data);
        }
        let mut by_spec = HashMap::default();
        for run in runs {
            if data.withheld.contains(&run) {
                continue;
            }
            let job = run.job();
            let submission = state.submission(job)?;
            let spec = SubmittedSpecId::new(&submission, job);
            if let Entry::Vacant(entry) = by_spec.entry(spec) {
                let mut found = data_objects_for(state, vault, &submission, job).await;
                // A secret may have been replaced just now, which erases the version that this state names.
                if let Err(VaultError::Missing) = found {
                    let latest = journal.catch_up().await?;
                    found = data_objects_for(&latest, vault, &submission, job).await;
                }
                entry.insert(found.map(Arc::new));
            }
            let what = "secrets and config maps";
            match &by_spec[&spec] {
                Ok(objects) if objects.is_empty() => {}
                Ok(objects) if can_deliver => {
                    data.by_run.insert(run, objects.clone());
                }
                Ok(_) => data.withhold(run, Kind::Failed, what, CANNOT_DELIVER),
                Err(error @ VaultError::Invalid(_)) => data.withhold(run, Kind::Failed, what, &error.to_string()),
                // An operator can mend any other error, so the job goes back to its queue to wait for that.
                Err(error) => data.withhold(run, Kind::Returned, what, &error.to_string()),
            }
        }
        Ok(data)
    }

    async fn load_attachments(
        &mut self,
        journal: &Journal,
        vault: Option<&Vault>,
        state: &Snapshot,
        runs: &[RunId],
        can_deliver: bool,
    ) -> Result<(), Error> {
        let what = "environment and files";
        let mut by_spec = HashMap::default();
        for &run in runs {
            let submission = state.submission(run.job())?;
            let Ok(Some(reference)) = AttachmentRef::of(submission.spec(run.job())) else { continue };
            if !can_deliver {
                // Such an executor runs containers, which do without the caller's environment anyway.
                if reference.file_set.is_some() {
                    self.withhold(run, Kind::Failed, what, CANNOT_DELIVER);
                }
                continue;
            }
            let spec = SubmittedSpecId::new(&submission, run.job());
            if let Entry::Vacant(entry) = by_spec.entry(spec) {
                entry.insert(match vault {
                    Some(vault) => vault.attachments(journal).read(&submission.owner, reference).await.map(Arc::new),
                    None => Err(VaultError::NoVault),
                });
            }
            match &by_spec[&spec] {
                Ok(attachments) => drop(self.attachments.insert(run, attachments.clone())),
                Err(VaultError::Missing) => {
                    let cause = "the secrets' folder has none that are its owner's; submit the command again";
                    self.withhold(run, Kind::Failed, what, cause);
                }
                Err(error @ VaultError::Invalid(_)) => self.withhold(run, Kind::Failed, what, &error.to_string()),
                Err(error) => self.withhold(run, Kind::Returned, what, &error.to_string()),
            }
        }
        Ok(())
    }

    fn withhold(&mut self, run: RunId, ending: Kind, what: &str, cause: &str) {
        let message = format!("The job cannot get its {what}: {cause}");
        let detail = RunDetail { message, ..Default::default() };
        self.endings.push(RunReport { detail: Some(detail.into()), ..run.report(ending) });
        self.withheld.insert(run);
    }
}
