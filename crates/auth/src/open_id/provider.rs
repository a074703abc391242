//! Checks the tokens (JWTs) that an OpenID Connect provider has signed, and gets such tokens for the web page.

use std::path::Path;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Header, Validation};
use muster_model::{Invalid, require};
use muster_proto::v1::OpenIdIssuer;
use reqwest::{Client, Url};
use serde::Deserialize;
use serde_json::{Map, Value as Json};
use tokio::sync::Semaphore;
use tonic::Status;

use super::browser::{AuthorizationCode, AuthorizationRequest};
use super::discovery::{MetadataCache, ProviderMetadata};
use crate::reloading::parse_file;
use crate::{Identity, http};

const CLOCK_SKEW_SECONDS: u64 = 30;

/// Anybody may bring a code, and each costs the provider a call, so only a few are redeemed at a time.
static REDEMPTION_PERMITS: Semaphore = Semaphore::const_new(16);

type JwtClaims = Map<String, Json>;

/// The provider that `openIdAuth` in the settings names.
pub struct OpenIdProvider {
    settings: OpenIdIssuer,
    client: Client,
    metadata: MetadataCache,
}

impl OpenIdProvider {
    pub fn new(settings: OpenIdIssuer) -> Result<Self, Invalid> {
        let url = Url::parse(&settings.provider_url).ok().filter(|url| url.scheme().starts_with("http"));
        let url = url.ok_or_else(|| Invalid("providerUrl must be a URL, such as https://sign-in.example".into()))?;
        require!(
            !settings.client_id.is_empty() || settings.skip_client_id_check,
            "give the clientId that tokens must have as their audience, or set skipClientIDCheck"
        );
        let client_trusting = |pem: &[u8]| http::client(pem, &url).map_err(|error| Invalid(error.to_string()));
        let client = if settings.ca_file.is_empty() {
            client_trusting(&[])?
        } else {
            parse_file(Path::new(&settings.ca_file), client_trusting)?
        };
        let metadata = MetadataCache::new(settings.provider_url.clone(), client.clone());
        Ok(Self { settings, client, metadata })
    }

    /// Returns whose token this is, if the provider has signed it and it is valid.
    pub async fn check(&self, token: &str) -> Result<Identity, Status> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| refusal("it is not a signed JWT"))?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(refusal("it is signed with a shared secret"));
        }
        if let Some(metadata) = self.metadata.cached()
            && let Some(verified) = self.verify(token, &header, &metadata).transpose()
        {
            self.metadata.refresh_if_old(&metadata).await;
            return self.identity_in(&verified?);
        }
        // None of the known keys has signed the token, but the provider may have a new one.
        let metadata = self.metadata.fresh().await?;
        match self.verify(token, &header, &metadata)? {
            Some(claims) => self.identity_in(&claims),
            None => Err(refusal("no key of the provider has signed it")),
        }
    }

    /// Returns the token's claims, or `None` if none of the keys has signed it. A signed token that is not valid fails.
    fn verify(&self, token: &str, header: &Header, metadata: &ProviderMetadata) -> Result<Option<JwtClaims>, Status> {
        let mut rules = Validation::new(header.alg);
        rules.leeway = CLOCK_SKEW_SECONDS;
        rules.validate_nbf = true;
        rules.validate_aud = !self.settings.skip_client_id_check;
        rules.set_issuer(&[&metadata.document.issuer]);
        rules.set_audience(&[&self.settings.client_id]);
        if rules.validate_aud {
            rules.set_required_spec_claims(&["exp", "iss", "sub", "aud"]);
        } else {
            rules.set_required_spec_claims(&["exp", "iss", "sub"]);
        }
        for candidate in metadata.keys.iter().filter(|key| header.kid.is_none() || key.id == header.kid) {
            let error = match jsonwebtoken::decode(token, &candidate.key, &rules) {
                Ok(decoded) => return Ok(Some(decoded.claims)),
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::ExpiredSignature => return Err(refusal("it has expired")),
                ErrorKind::ImmatureSignature => return Err(refusal("it is not valid yet")),
                ErrorKind::InvalidAudience => return Err(refusal("it is for another audience")),
                ErrorKind::InvalidIssuer => return Err(refusal("it is from another issuer")),
                ErrorKind::MissingRequiredClaim(name) => return Err(refusal(&format!("it lacks the claim {name}"))),
                // Another key may have signed it.
                _ => {}
            }
        }
        Ok(None)
    }

    fn identity_in(&self, claims: &JwtClaims) -> Result<Identity, Status> {
        let scopes = [claim_values(claims, "scope"), claim_values(claims, "scp")].concat();
        Ok(Identity {
            name: claims.get("sub").and_then(Json::as_str).ok_or_else(|| refusal("its sub is not a text"))?.into(),
            groups: claim_values(claims, &self.settings.groups_claim),
            scopes: scopes.iter().flat_map(|text| text.split_whitespace()).map(String::from).collect(),
            claims: claims.keys().cloned().collect(),
            is_listed: false,
        })
    }

    /// Returns where the web page should send a browser to sign in, or `None` if the provider has no such place.
    /// It fails if the provider has never answered.
    pub async fn authorization_request(&self) -> Result<Option<AuthorizationRequest>, Status> {
        let document = &self.metadata.cached_or_fresh().await?.document;
        let OpenIdIssuer { client_id, groups_claim, .. } = &self.settings;
        let url = document.authorization_endpoint.clone().unwrap_or_default();
        if !url.starts_with("http") || client_id.is_empty() {
            return Ok(None);
        }
        // Some providers give the groups only to those who ask for the scope of that name.
        let has_groups_scope = document.scopes_supported.contains(groups_claim);
        let scope = if has_groups_scope { format!("openid {groups_claim}") } else { "openid".into() };
        Ok(Some(AuthorizationRequest { url, client_id: client_id.clone(), scope }))
    }

    /// Exchanges the code that a browser has brought for a token that this server accepts.
    pub async fn redeem(&self, code: AuthorizationCode) -> Result<String, Status> {
        #[derive(Deserialize)]
        struct IssuedTokens {
            access_token: String,
            id_token: Option<String>,
        }
        let _permit =
            REDEMPTION_PERMITS.try_acquire().map_err(|_| Status::unavailable("too many are signing in; try again"))?;
        let url = self.metadata.cached_or_fresh().await?.document.token_endpoint.clone();
        let url = url.ok_or_else(|| Status::failed_precondition("the OpenID provider has no token endpoint"))?;
        let form = [
            ("grant_type", "authorization_code"),
            ("client_id", &self.settings.client_id),
            ("code", &code.code),
            ("code_verifier", &code.verifier),
            ("redirect_uri", &code.redirect_uri),
        ];
        let issued = http::fetch_json(self.client.post(url).form(&form)).await.map_err(|cause| {
            tracing::info!(%cause, "the OpenID provider gave no token for a code");
            Status::unauthenticated("the OpenID provider gave no token for the code; the server's log says why")
        });
        let IssuedTokens { access_token, id_token } = issued?;
        // The access token has the scopes, but only the ID token is sure to be a JWT for this client.
        match (self.check(&access_token).await, id_token) {
            (Err(_), Some(id_token)) => self.check(&id_token).await.map(|_| id_token),
            (checked, _) => checked.map(|_| access_token),
        }
    }
}

/// Returns the text or the texts of a claim. `name` may be a path with dots, but a claim's own name is tried first,
/// since that may have dots too, as those that are URLs do.
fn claim_values(claims: &JwtClaims, name: &str) -> Vec<String> {
    let nested = || {
        let mut path = name.split('.');
        let outermost = claims.get(path.next()?)?;
        path.try_fold(outermost, |claim, field| claim.get(field))
    };
    match claims.get(name).or_else(nested) {
        Some(Json::Array(items)) => items.iter().filter_map(Json::as_str).map(String::from).collect(),
        Some(Json::String(text)) => vec![text.clone()],
        _ => Vec::new(),
    }
}

fn refusal(cause: &str) -> Status {
    Status::unauthenticated(format!("the token is refused: {cause}"))
}
