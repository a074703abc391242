use std::error::Error as _;
use std::time::{Duration, Instant};

use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0:?} is not a server address, which looks like 127.0.0.1:50051")]
    Address(String),
    #[error("cannot reach a server at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("{}", if .0.message().is_empty() { .0.code().description() } else { .0.message() })]
    Status(Status),
}

impl Error {
    /// The gRPC code that the server answered with.
    pub fn code(&self) -> Option<Code> {
        if let Self::Status(status) = self { Some(status.code()) } else { None }
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. }) || self.code() == Some(Code::Unavailable)
    }
}

/// Cheap to clone. Clones share one connection, which is made again whenever it breaks.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
    address: String,
    patience: Duration,
}

impl Client {
    /// Fails at once if no server is at `HOST:PORT`.
    pub async fn connect(address: &str) -> Result<Self, Error> {
        let channel = endpoint(address)?.connect().await.map_err(|error| unreachable(address, &error))?;
        Ok(Self::over(channel, address))
    }

    /// Connects at the first call.
    pub fn connect_lazy(address: &str) -> Result<Self, Error> {
        Ok(Self::over(endpoint(address)?.connect_lazy(), address))
    }

    fn over(channel: Channel, address: &str) -> Self {
        Self { channel, address: address.to_owned(), patience: Duration::from_secs(60) }
    }

    /// Sets how long a call or a watch keeps trying while the server is unavailable. The default is a minute.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// For the generated clients in [`crate::api`] and [`crate::v1`].
    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    /// Tells a broken connection from the server's own answer.
    pub fn interpret(&self, status: Status) -> Error {
        match status.source() {
            Some(cause) => unreachable(&self.address, cause),
            None => Error::Status(status),
        }
    }

    pub(crate) fn backoff(&self) -> Backoff {
        Backoff { patience: self.patience, failing_since: None }
    }

    /// For calls that are harmless to repeat.
    pub(crate) async fn retrying<T, F>(&self, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut backoff = self.backoff();
        loop {
            match call().await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => backoff.pause_after(self.interpret(status)).await?,
            }
        }
    }
}

/// Calls a method that is harmless to repeat, until it gets an answer.
macro_rules! call {
    ($client:expr, $service:ident :: $method:ident, $request:expr) => {{
        let request = $request;
        let service = $service::new($client.channel()).max_decoding_message_size(muster_proto::MAX_MESSAGE_BYTES);
        $client
            .retrying(|| {
                let (mut service, request) = (service.clone(), request.clone());
                async move { service.$method(request).await }
            })
            .await
    }};
}
pub(crate) use call;

pub(crate) struct Backoff {
    patience: Duration,
    failing_since: Option<Instant>,
}

impl Backoff {
    pub fn reset(&mut self) {
        self.failing_since = None;
    }

    /// Gives the error back unless another try is worth it.
    pub async fn pause_after(&mut self, error: Error) -> Result<(), Error> {
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        if !error.is_transient() || failing_for >= self.patience {
            return Err(error);
        }
        tokio::time::sleep((failing_for / 4).clamp(Duration::from_millis(20), Duration::from_secs(1))).await;
        Ok(())
    }
}

fn endpoint(address: &str) -> Result<Endpoint, Error> {
    let authority = address.strip_prefix("http://").unwrap_or(address);
    let endpoint = Endpoint::from_shared(format!("http://{authority}")).ok();
    let endpoint = endpoint.filter(|it| it.uri().port_u16().is_some()).ok_or_else(|| Error::Address(address.into()))?;
    Ok(endpoint.connect_timeout(Duration::from_secs(10)).http2_keep_alive_interval(Duration::from_secs(30)))
}

fn unreachable(address: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    Error::Unreachable { address: address.to_owned(), cause: root.to_string() }
}
