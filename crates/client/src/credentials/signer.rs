//! Supplies the `authorization` header for each call of a client.

use std::time::Instant;

use http::HeaderValue;
use tokio::sync::Mutex;
use tonic::Status;

use super::grant::Grant;
use super::sign_in::Credentials;

/// Signs in when a call needs it, and no more often. All of a client's connections share one signer.
pub struct Signer {
    credentials: Credentials,
    /// The result of the last sign-in. The lock is held while signing in, so that calls which come together ask the
    /// user or the provider only once.
    grant: Mutex<Option<Grant>>,
}

impl Signer {
    /// Returns a signer that signs in when it is first asked for a header.
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, grant: Mutex::default() }
    }

    /// Returns the header, and first signs in if there is none or it is due for renewal.
    pub async fn header(&self) -> Result<HeaderValue, Status> {
        let mut grant = self.grant.lock().await;
        if let Some(current) = &*grant
            && Instant::now() < current.renew_at
        {
            return Ok(current.header.clone());
        }
        let refresh_token = grant.as_ref().and_then(|grant| grant.refresh_token.clone());
        let renewed = self.credentials.sign_in(refresh_token).await?;
        Ok(grant.insert(renewed).header.clone())
    }

    /// Makes the next call sign in again, because the server has refused the header. A refresh token is kept.
    pub async fn expire(&self) {
        if let Some(grant) = &mut *self.grant.lock().await {
            grant.renew_at = Instant::now();
        }
    }
}
