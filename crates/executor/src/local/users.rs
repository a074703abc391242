//! Decides which user and group a local job's processes run as.
//!
//! The executor's `--user` or `--as-submitter` always holds. Without those, a pod may choose with `runAsUser` and
//! `runAsGroup`, provided that the executor can grant the choice: it must be root, or use a container runtime.

use std::ffi::CString;
use std::io;

use muster_model::excerpt;
use muster_model::privacy::ANONYMOUS;
use muster_proto::core::{Container, PodSpec};
use nix::unistd::{Gid, Uid, User, getgrouplist};

use super::supervisor::protocol::UserIds;

/// Which account the executor runs jobs under.
pub enum AccountPolicy {
    /// Its own, which has this name.
    Executor(String),
    /// That of `--user`.
    Fixed(User),
    /// The one that has the name under which the job's owner signed in.
    Submitter,
}

/// The account of one job, where the executor chooses it.
pub struct JobAccount {
    pub user: User,
    pub supplementary_groups: Vec<u32>,
}

impl AccountPolicy {
    /// Takes the executor's `--user` and `--as-submitter`, and checks that this process can do as they say.
    pub fn new(user: Option<&str>, as_submitter: bool) -> io::Result<Self> {
        match (user, as_submitter) {
            (Some(name), false) => find_account(name).map(Self::Fixed),
            (None, false) => Ok(Self::Executor(own_account_name())),
            (None, true) if Uid::effective().is_root() => Ok(Self::Submitter),
            (None, true) => Err(io::Error::other("only root can run jobs as their submitters")),
            (Some(_), true) => Err(io::Error::other("jobs cannot run both as one user and as their submitters")),
        }
    }

    /// Returns the account for a job of `owner`, or `None` if the job keeps the executor's.
    pub fn account_for(&self, owner: &str) -> Result<Option<JobAccount>, String> {
        match self {
            Self::Executor(_) => Ok(None),
            Self::Fixed(user) => Ok(Some(JobAccount { user: user.clone(), supplementary_groups: Vec::new() })),
            Self::Submitter => {
                let refusal = |cause| format!("jobs here run as their submitters, and {cause}");
                find_submitter(owner).map(Some).map_err(refusal)
            }
        }
    }
}

/// Returns the name of this process's account, or its number if it has no name.
pub fn own_account_name() -> String {
    let uid = Uid::effective();
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

/// Unlike `--user`, an owner's name is never read as a number.
fn find_submitter(owner: &str) -> Result<JobAccount, String> {
    if owner == ANONYMOUS {
        return Err("this one has not signed in; the server needs --auth".into());
    }
    let shown = excerpt(owner);
    let unreadable = |error: nix::Error| format!("the account {shown:?} cannot be looked up: {error}");
    // Some directories of users take a name in any case, under which another person may have signed in.
    let user = User::from_name(owner).map_err(unreadable)?.filter(|user| user.name == owner);
    let (user, name) =
        user.zip(CString::new(owner).ok()).ok_or_else(|| format!("this machine has no user {shown:?}"))?;
    if user.uid.is_root() {
        return Err(format!("never as root, which {shown:?} is"));
    }
    let groups = getgrouplist(&name, user.gid).map_err(unreadable)?;
    let supplementary_groups = groups.into_iter().filter(|&group| group != user.gid).map(Gid::as_raw).collect();
    Ok(JobAccount { user, supplementary_groups })
}

/// Looks up the account that `--user` gives by name or number, and checks that this process can run jobs as it.
fn find_account(name: &str) -> io::Result<User> {
    let found = match name.parse() {
        Ok(uid) => User::from_uid(Uid::from_raw(uid))?,
        Err(_) => User::from_name(name)?,
    };
    let account = found.ok_or_else(|| io::Error::other(format!("this machine has no user {name:?}")))?;
    let executor_uid = Uid::effective();
    if !executor_uid.is_root() && executor_uid != account.uid {
        return Err(io::Error::other(format!("only root can run jobs as {name:?}")));
    }
    Ok(account)
}

/// Returns the ids that a container is to run as. `None` leaves them as they are: the executor's for a plain process,
/// and the image's under a container runtime. `account` is the one that the executor has chosen.
pub fn choose_ids(
    container: &Container,
    pod: &PodSpec,
    account: Option<&User>,
    has_runtime: bool,
) -> Result<Option<UserIds>, String> {
    let request = UserRequest::read(container, pod)?;
    let executor_ids = UserIds { uid: Uid::effective().as_raw(), gid: Gid::effective().as_raw() };
    let account_ids = account.map(|account| UserIds { uid: account.uid.as_raw(), gid: account.gid.as_raw() });
    // An image's own user is not known here, and may be root.
    let may_default_to_root = executor_ids.uid == 0 || has_runtime;

    let ids = if account_ids.is_none() && may_default_to_root {
        request.ids_or(executor_ids.uid)
    } else {
        request.check_agrees_with(account_ids.unwrap_or(executor_ids))?;
        account_ids
    };
    let may_be_root = ids.map_or(may_default_to_root, |ids| ids.uid == 0);
    if request.must_not_be_root && may_be_root {
        return Err("it has runAsNonRoot, and needs a runAsUser for that".into());
    }
    Ok(ids)
}

/// What a container's security context asks for, or else the pod's.
struct UserRequest {
    uid: Option<u32>,
    gid: Option<u32>,
    must_not_be_root: bool,
}

impl UserRequest {
    fn read(container: &Container, pod: &PodSpec) -> Result<Self, String> {
        let of_container = container.security_context.as_ref();
        let of_pod = pod.security_context.as_ref();
        let uid = of_container.and_then(|context| context.run_as_user);
        let uid = uid.or(of_pod.and_then(|context| context.run_as_user));
        let gid = of_container.and_then(|context| context.run_as_group);
        let gid = gid.or(of_pod.and_then(|context| context.run_as_group));
        let non_root = of_container.and_then(|context| context.run_as_non_root);
        let non_root = non_root.or(of_pod.and_then(|context| context.run_as_non_root));
        let checked =
            |id: Option<i64>| id.map(u32::try_from).transpose().map_err(|_| "runAsUser or runAsGroup is out of range");
        Ok(Self { uid: checked(uid)?, gid: checked(gid)?, must_not_be_root: non_root == Some(true) })
    }

    /// Returns the ids that were asked for, if any were. A user without a group gets the group of the same number.
    fn ids_or(&self, default_uid: u32) -> Option<UserIds> {
        let gid = self.gid.or(self.uid)?;
        Some(UserIds { uid: self.uid.unwrap_or(default_uid), gid })
    }

    fn check_agrees_with(&self, UserIds { uid, gid }: UserIds) -> Result<(), String> {
        if self.uid.is_some_and(|asked| asked != uid) || self.gid.is_some_and(|asked| asked != gid) {
            return Err(format!("it asks for another runAsUser or runAsGroup, and jobs here run as {uid}:{gid}"));
        }
        Ok(())
    }
}
