//! From a call's credentials to its caller.

use std::path::Path;

use muster_model::{Invalid, check_name, files, require};
use muster_proto::json::same_name;
use muster_proto::v1::{AuthFile, AuthSettings};
use tonic::Status;

use crate::grants::Grants;
use crate::kubernetes::Clusters;
use crate::open_id::Provider;
use crate::passwords::Passwords;
use crate::tokens::Tokens;
use crate::watched::{self, Watched};
use crate::{Caller, Grant, Identity, Permission, WaysToSignIn, hash_token, new_token};

/// Every submission's record holds its caller's groups.
const MAX_GROUP_BYTES: usize = 64 << 10;

/// The settings alone, or under `auth:` as in Armada's configuration.
pub fn read_settings(bytes: &[u8]) -> Result<AuthSettings, Invalid> {
    let keys = files::parse_values(bytes)?.into_iter().filter_map(|document| document.as_object().cloned()).flatten();
    if keys.into_iter().any(|(key, _)| same_name(&key, "auth")) {
        return Ok(files::parse_one::<AuthFile>(bytes)?.auth.unwrap_or_default());
    }
    files::parse_one(bytes)
}

pub struct Authenticator {
    methods: Watched<Methods>,
    /// For the executor in the server's own process. It is made at the start and stored nowhere.
    own_token: String,
}

#[derive(Default)]
struct Methods {
    /// There are no settings, so no credentials are looked at.
    is_open: bool,
    admits_anonymous: bool,
    passwords: Option<Passwords>,
    tokens: Option<Tokens>,
    provider: Option<Provider>,
    clusters: Option<Clusters>,
    grants: Grants,
}

impl Methods {
    fn new(settings: AuthSettings) -> Result<Self, Invalid> {
        fn method<S: Default + PartialEq, M>(
            key: &str,
            settings: Option<S>,
            make: fn(S) -> Result<M, Invalid>,
        ) -> Result<Option<M>, Invalid> {
            settings.filter(|given| *given != S::default()).map(make).transpose().map_err(|error| error.within(key))
        }
        Ok(Self {
            is_open: false,
            grants: Grants::new(&settings)?,
            admits_anonymous: settings.anonymous_auth,
            passwords: method("basicAuth", settings.basic_auth, Passwords::new)?,
            tokens: method("tokenAuth", settings.token_auth, Tokens::new)?,
            provider: method("openIdAuth", settings.open_id_auth, Provider::new)?,
            clusters: method("kubernetesAuth", settings.kubernetes_auth, Clusters::new)?,
        })
    }

    /// Nothing if no method knows the scheme.
    async fn check(&self, scheme: &str, secret: &str) -> Result<Option<Identity>, Status> {
        let holder = || self.tokens.as_ref()?.holder(secret);
        Ok(Some(match (scheme, self) {
            ("basic", Self { passwords: Some(passwords), .. }) => passwords.check(secret).await?,
            ("kubernetesauth", Self { clusters: Some(clusters), .. }) => clusters.check(secret).await?,
            ("bearer", _) => match (holder(), &self.provider) {
                (Some(holder), _) => holder,
                (None, Some(provider)) => provider.check(secret).await?,
                _ if self.tokens.is_some() => return Err(Status::unauthenticated("the token is not known")),
                _ => return Ok(None),
            },
            _ => return Ok(None),
        }))
    }
}

impl Authenticator {
    /// Everybody is `anonymous`, and may do everything.
    pub fn open() -> Self {
        let methods = || {
            let grants = Grants::everything_to_everyone();
            Ok(Methods { is_open: true, admits_anonymous: true, grants, ..Methods::default() })
        };
        Self { methods: Watched::new(Vec::new(), methods).expect("nothing is read"), own_token: new_token() }
    }

    /// It follows the file. With `has_certificates`, clients' certificates count as a method. Unless
    /// `may_admit_anonymous`, settings that admit anonymous callers are refused.
    pub fn from_file(file: &Path, has_certificates: bool, may_admit_anonymous: bool) -> Result<Self, Invalid> {
        let parse = move |bytes: &[u8]| {
            let methods = Methods::new(read_settings(bytes)?)?;
            let Methods { admits_anonymous, passwords, tokens, provider, clusters, .. } = &methods;
            let others = [passwords.is_some(), tokens.is_some(), provider.is_some(), clusters.is_some()];
            require!(
                *admits_anonymous || has_certificates || others.contains(&true),
                "it enables no method: basicAuth, tokenAuth, openIdAuth, kubernetesAuth or anonymousAuth"
            );
            require!(
                may_admit_anonymous || !admits_anonymous,
                "anonymousAuth on an address beyond loopback needs --allow-unauthenticated"
            );
            Ok(methods)
        };
        let path = file.to_owned();
        Ok(Self {
            methods: Watched::new(vec![path.clone()], move || watched::read(&path, parse))?,
            own_token: new_token(),
        })
    }

    /// One that takes [`Self::own_token`], and nothing else.
    pub fn own_token_only(&self) -> Self {
        let methods = Watched::new(Vec::new(), || Ok(Methods::default())).expect("nothing is read");
        Self { methods, own_token: self.own_token.clone() }
    }

    pub fn admits_anonymous(&self) -> bool {
        self.methods.get().admits_anonymous
    }

    pub async fn ways_to_sign_in(&self) -> WaysToSignIn {
        let methods = self.methods.get();
        let open_id = if let Some(provider) = &methods.provider { provider.authorization().await } else { None };
        let token = methods.tokens.is_some() || methods.provider.is_some();
        WaysToSignIn { password: methods.passwords.is_some(), token, open_id }
    }

    /// Gives a bearer token for a code of the OpenID provider.
    pub async fn redeem(&self, grant: Grant) -> Result<String, Status> {
        let (methods, absent) = (self.methods.get(), || Status::failed_precondition("this server has no openIdAuth"));
        methods.provider.as_ref().ok_or_else(absent)?.redeem(grant).await
    }

    /// It gives `execute_jobs`, on this process alone.
    pub fn own_token(&self) -> &str {
        &self.own_token
    }

    /// `header` is the call's `authorization`, and counts before its connection's certificate.
    pub async fn identify(&self, header: Option<&[u8]>, certificate: Option<&[u8]>) -> Result<Caller, Status> {
        let methods = self.methods.get();
        if methods.is_open {
            return Ok(methods.grants.caller(Identity::anonymous()));
        }
        let header = String::from_utf8_lossy(header.unwrap_or_default());
        let (scheme, secret) = header.trim().split_once(' ').unwrap_or((&header, ""));
        let (scheme, secret) = (scheme.to_ascii_lowercase(), secret.trim());
        if scheme == "bearer" && hash_token(secret) == hash_token(&self.own_token) {
            let caller = methods.grants.caller(Identity::new("local-executor", []));
            return Ok(Caller { permissions: [Permission::ExecuteJobs].into(), ..caller });
        }
        let identity = (methods.check(&scheme, secret).await?)
            .or_else(|| crate::tls::identity(certificate?))
            .or_else(|| methods.admits_anonymous.then(Identity::anonymous))
            .ok_or_else(|| match header.is_empty() {
                true => Status::unauthenticated("this server needs credentials, and the call has none"),
                false => Status::unauthenticated("this server does not take credentials of that kind"),
            })?;
        check_name("user's name", &identity.name).map_err(|Invalid(cause)| Status::unauthenticated(cause))?;
        if identity.groups.iter().map(|group| group.len() + 2).sum::<usize>() > MAX_GROUP_BYTES {
            return Err(Status::unauthenticated(format!(
                "the user's groups pass the limit of {MAX_GROUP_BYTES} bytes"
            )));
        }
        Ok(methods.grants.caller(identity))
    }

    /// For one whom the configuration vouches for, as it does for the writers of a submit topic.
    pub fn caller(&self, identity: Identity) -> Caller {
        self.methods.get().grants.caller(identity)
    }
}
