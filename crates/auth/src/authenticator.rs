//! Turns a call's credentials into its [`Caller`], by the settings in the server's `--auth` file.

use std::path::Path;

use muster_model::object::Object;
use muster_model::{Invalid, check_name, files, require};
use muster_proto::json::same_name;
use muster_proto::v1::{AuthFile, AuthSettings};
use serde::Serialize;
use tonic::Status;

use crate::grants::{Grants, LISTED};
use crate::identity::ANONYMOUS;
use crate::methods::SignInMethods;
use crate::open_id::AuthorizationRequest;
use crate::reloading::{Reloading, parse_file};
use crate::{
    AuthorizationCode, Caller, Identity, Peer, Permission, PresentedCredentials, executor_bindings, hash_token,
    new_token,
};

/// The name of the executor in the server's own process.
const OWN_EXECUTOR: &str = "local";

/// The limit on a user's groups, all of which go into the record of each submission.
const MAX_GROUP_BYTES: usize = 64 << 10;

/// Identifies the callers of one server.
pub struct Authenticator {
    policy: Reloading<AccessPolicy>,
    /// The token of the executor in the server's own process. It is made at the start and stored nowhere.
    own_token: String,
}

/// What the web page offers to somebody who has not signed in.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaysToSignIn {
    password: bool,
    token: bool,
    open_id: Option<AuthorizationRequest>,
    /// The server has an OpenID provider, but cannot ask it where a browser signs in.
    provider_is_unreachable: bool,
}

/// Who may sign in, and what they may then do. The default admits nobody.
#[derive(Default)]
struct AccessPolicy {
    /// Whether the server has no settings, and so looks at no credentials.
    is_open: bool,
    /// Whether an open server takes calls only from this process's user and from root.
    is_for_own_user: bool,
    methods: SignInMethods,
    grants: Grants,
}

impl Authenticator {
    /// Returns an authenticator for which everybody is `anonymous`, and may do everything.
    pub fn open() -> Self {
        Self::without_settings(false)
    }

    /// Like [`Self::open`], but only for callers on this machine who run as this process's user or as root.
    pub fn open_to_own_user() -> Self {
        Self::without_settings(true)
    }

    fn without_settings(is_for_own_user: bool) -> Self {
        let load = move || {
            let methods = SignInMethods { admits_anonymous: true, ..Default::default() };
            Ok(AccessPolicy { is_open: true, is_for_own_user, methods, grants: Grants::everything_to_everyone() })
        };
        Self { policy: Reloading::new(Vec::new(), load).expect("nothing is read"), own_token: new_token() }
    }

    /// Reads the settings from `file`, now and whenever it changes. With `accepts_certificates`, clients' certificates
    /// count as a method. Unless `may_admit_anonymous`, settings that admit anonymous callers are refused.
    pub fn from_file(file: &Path, accepts_certificates: bool, may_admit_anonymous: bool) -> Result<Self, Invalid> {
        let parse = move |bytes: &[u8]| {
            let settings = parse_settings(bytes)?;
            let grants = Grants::new(&settings)?;
            let methods = SignInMethods::new(settings, accepts_certificates)?;
            require!(
                methods.has_any(),
                "it enables no method: basicAuth, tokenAuth, openIdAuth, kubernetesAuth or anonymousAuth"
            );
            require!(
                may_admit_anonymous || !methods.admits_anonymous,
                "anonymousAuth on an address beyond loopback needs --allow-unauthenticated"
            );
            Ok(AccessPolicy { is_open: false, is_for_own_user: false, methods, grants })
        };
        let path = file.to_owned();
        let policy = Reloading::new(vec![path.clone()], move || parse_file(&path, parse))?;
        Ok(Self { policy, own_token: new_token() })
    }

    /// Returns an authenticator that accepts this one's [`Self::own_token`], and nothing else.
    pub fn own_token_only(&self) -> Self {
        let policy = Reloading::new(Vec::new(), || Ok(AccessPolicy::default())).expect("nothing is read");
        Self { policy, own_token: self.own_token.clone() }
    }

    /// Returns the token for the executor in the server's own process. It gives `execute_jobs` for the executor
    /// `local`, and no other process accepts it.
    pub fn own_token(&self) -> &str {
        &self.own_token
    }

    /// Whether there are no settings, so that nobody's rights can ever change.
    pub fn is_open(&self) -> bool {
        self.policy.get().is_open
    }

    /// Returns a number that rises whenever the settings have been read again.
    pub fn generation(&self) -> u64 {
        self.policy.generation()
    }

    pub fn admits_anonymous(&self) -> bool {
        self.policy.get().methods.admits_anonymous
    }

    pub async fn ways_to_sign_in(&self) -> WaysToSignIn {
        let methods = &self.policy.get().methods;
        let open_id = match &methods.open_id {
            Some(provider) => provider.authorization_request().await,
            None => Ok(None),
        };
        let token = methods.tokens.is_some() || methods.open_id.is_some();
        WaysToSignIn {
            password: methods.passwords.is_some(),
            token,
            provider_is_unreachable: open_id.is_err(),
            open_id: open_id.unwrap_or_default(),
        }
    }

    /// Exchanges the code that a browser has brought from the OpenID provider for a bearer token.
    pub async fn redeem(&self, code: AuthorizationCode) -> Result<String, Status> {
        match &self.policy.get().methods.open_id {
            Some(provider) => provider.redeem(code).await,
            None => Err(Status::failed_precondition("this server has no openIdAuth")),
        }
    }

    /// Checks a call's credentials, and returns who makes it.
    pub async fn identify(&self, credentials: &PresentedCredentials) -> Result<Caller, Status> {
        Ok(Caller { came_from: credentials.peer_address(), ..self.check_credentials(credentials).await? })
    }

    async fn check_credentials(&self, credentials: &PresentedCredentials) -> Result<Caller, Status> {
        let policy = self.policy.get();
        if policy.is_open {
            if policy.is_for_own_user {
                require_own_user(&credentials.peer)?;
            }
            return Ok(policy.grants.caller_for(Identity::anonymous()));
        }
        let (scheme, secret) = credentials.scheme_and_secret();
        if scheme == "bearer" && hash_token(&secret) == hash_token(&self.own_token) {
            return Ok(Caller {
                permissions: [Permission::ExecuteJobs].into(),
                executor_bindings: vec![executor_bindings::in_any_pool(OWN_EXECUTOR)],
                ..policy.grants.caller_for(Identity::new("local-executor", []))
            });
        }
        let identity = policy.methods.identify(&scheme, &secret, credentials.certificate.as_deref()).await?;
        check_name("user's name", &identity.name).map_err(|Invalid(cause)| Status::unauthenticated(cause))?;
        if identity.groups.iter().map(|group| group.len() + 2).sum::<usize>() > MAX_GROUP_BYTES {
            return Err(Status::unauthenticated(format!(
                "the user's groups pass the limit of {MAX_GROUP_BYTES} bytes"
            )));
        }
        Ok(policy.grants.caller_for(identity))
    }

    /// Returns the rights of somebody who needs no credentials, such as the user whom the configuration names for a
    /// submit topic.
    pub fn caller_for(&self, identity: Identity) -> Caller {
        self.policy.get().grants.caller_for(identity)
    }

    /// Returns an object's owner with today's rights, or `None` if the owner could no longer sign in. It is for work
    /// that Muster does in the owner's name later, such as starting a workload's jobs.
    ///
    /// An OpenID provider or a Kubernetes cluster can only be asked with the user's token. So what they said when the
    /// object was written, which is in its groups and its grounds (see [`Caller::grounds`]), still counts.
    pub fn caller_for_owner(&self, object: &Object) -> Option<Caller> {
        let Object { owner, groups, grounds, .. } = object;
        let AccessPolicy { is_open, methods, grants, .. } = &*self.policy.get();
        let as_listed = || methods.listed_user(owner);
        let as_external = || methods.has_outside_authority().then(|| grants.recall_identity(owner, groups, grounds));
        let identity = if *is_open || owner == ANONYMOUS {
            methods.admits_anonymous.then(Identity::anonymous)
        } else {
            match grounds.first() {
                Some(first) if first == LISTED => as_listed(),
                Some(_) => as_external(),
                // Release 0.1.0 kept no grounds.
                None => as_listed().or_else(as_external),
            }
        };
        Some(grants.caller_for(identity?))
    }
}

/// Reads the settings, which stand alone or else under `auth:`, as in Armada's configuration.
fn parse_settings(bytes: &[u8]) -> Result<AuthSettings, Invalid> {
    let documents = files::parse_values(bytes)?;
    let mut keys = documents.iter().filter_map(|document| document.as_object()).flat_map(|fields| fields.keys());
    if keys.any(|key| same_name(key, "auth")) {
        return Ok(files::parse_one::<AuthFile>(bytes)?.auth.unwrap_or_default());
    }
    files::parse_one(bytes)
}

fn require_own_user(peer: &Peer) -> Result<(), Status> {
    let rule = "without --auth, this server takes calls only from the user who started it and from root";
    match peer.local_user() {
        Ok(user) if user == 0 || user == rustix::process::geteuid().as_raw() => Ok(()),
        Ok(user) => Err(Status::permission_denied(format!("{rule}, and this one is from user {user}"))),
        Err(cause) => Err(Status::permission_denied(format!(
            "{rule}, and cannot tell whose this one is: {cause}. --allow-unauthenticated lets everybody in"
        ))),
    }
}
