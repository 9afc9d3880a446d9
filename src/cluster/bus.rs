//! The connection to NATS, its work queues, and the object store for what no message can hold.

use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{self, object_store, stream};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use bytes::Bytes;
use tokio::io::AsyncReadExt;
use tokio::sync::watch;

use super::new_name;
use super::wire::{self, PROTOCOL, Queue};
use crate::domain::flow::NatsUrl;
use crate::error::{Error, Result};
use crate::settings::variable;

/// A job that a worker was given and has not claimed goes to another after this long.
const CLAIM_WITHIN: Duration = Duration::from_secs(5);
/// For what a killed process has left behind.
const KEEP_FOR: Duration = Duration::from_hours(2 * 24);
const PARCEL_TIME: Duration = Duration::from_mins(2);
pub const TRY_AGAIN: Duration = Duration::from_millis(250);

type Tried<T> = std::result::Result<T, async_nats::Error>;

#[derive(Clone)]
pub struct Bus {
    pub client: Client,
    jetstream: jetstream::Context,
    /// Changes with each new connection.
    connections: watch::Receiver<()>,
    /// Without credentials.
    pub url: String,
}

impl Bus {
    /// Its work is done by the runtime that this is called in.
    pub async fn connect(url: &NatsUrl, name: String) -> Result<Self> {
        let (announce, connections) = watch::channel(());
        let bad = |why: &dyn std::fmt::Display| {
            Error::input(format!("`{url}` is no NATS URL: {why}"))
                .next("write it like nats://127.0.0.1:4222")
        };
        let servers = url.0.split(',').map(|one| one.trim().parse::<ServerAddr>());
        let servers = servers.collect::<std::io::Result<Vec<_>>>().map_err(|error| bad(&error))?;
        let options = with_credentials(&servers[0]).await?.name(name);
        let options = options
            .reconnect_delay_callback(|tries| TRY_AGAIN * tries.saturating_sub(1).min(2) as u32);
        let options = options.ping_interval(Duration::from_secs(10)).event_callback(move |event| {
            matches!(event, Event::Connected).then(|| announce.send_replace(()));
            async {}
        });
        let client = options.connect(servers).await.map_err(|error| {
            use ConnectErrorKind::*;
            Error::input(format!("cannot connect to NATS at {url}: {error}")).next(match error.kind() {
                Authentication | AuthorizationViolation => {
                    "set NATS_CREDS, NATS_NKEY, NATS_TOKEN, or NATS_USER and NATS_PASSWORD"
                }
                _ => "start it with `nats-server -js`, or check the URL; for a private authority's certificate, set NATS_CA",
            })
        })?;
        let (jetstream, url) = (jetstream::new(client.clone()), url.to_string());
        let bus = Self { client, jetstream, connections, url };
        if !bus.client.server_info().jetstream {
            return Err(Error::input(format!("NATS at {} has no JetStream", bus.url))
                .next("start it with `nats-server -js`"));
        }
        bus.stream().await.map_err(|error| {
            Error::input(format!("cannot use JetStream at {}: {error}", bus.url))
                .next("see that this account may use it, and has room")
        })?;
        Ok(bus)
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Returns at the next connection after this call.
    pub fn reconnected(&self) -> impl Future<Output = ()> + use<> {
        let mut connections = self.connections.clone();
        connections.mark_unchanged();
        async move {
            if connections.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// One that an operator has made, say with replicas, is left as it is.
    async fn stream(&self) -> Tried<stream::Stream> {
        let config = stream::Config {
            name: format!("CALLSHEET_{PROTOCOL}"),
            subjects: vec![wire::subject(format_args!("queue.>"))],
            retention: stream::RetentionPolicy::WorkQueue,
            max_age: KEEP_FOR,
            ..Default::default()
        };
        Ok(self.jetstream.get_or_create_stream(config).await?)
    }

    /// Returns once JetStream has stored it.
    pub async fn push(&self, queue: &Queue, sitting: &str, message: Bytes) -> Tried<()> {
        let subject = wire::subject(format_args!("queue.{}.{sitting}", queue.name()));
        let stored = self.jetstream.publish(subject, message).await?.await;
        if stored.is_err() {
            // The server may have come back with nothing.
            self.stream().await?;
        }
        Ok(stored.map(drop)?)
    }

    /// All the workers of a queue share one consumer.
    pub async fn consumer(&self, queue: &Queue) -> Tried<PullConsumer> {
        let name = queue.name().replace('.', "_");
        let config = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: wire::subject(format_args!("queue.{}.*", queue.name())),
            ack_wait: CLAIM_WITHIN,
            max_ack_pending: -1,
            max_waiting: 100_000,
            inactive_threshold: Duration::from_hours(1),
            ..Default::default()
        };
        Ok(self.stream().await?.get_or_create_consumer(&name, config).await?)
    }

    /// Removes what a sitting has left in the queues and in its bucket.
    pub async fn clear_away(&self, sitting: &str) {
        let its_own = wire::subject(format_args!("queue.*.*.{sitting}"));
        let purge = async { Tried::Ok(self.stream().await?.purge().filter(its_own).await?) };
        let _ = tokio::join!(purge, self.jetstream.delete_object_store(bucket(sitting)));
    }

    /// Each sitting has its own, so that a failed upload's pieces go when it ends.
    async fn store(&self, sitting: &str) -> Tried<object_store::ObjectStore> {
        let bucket = bucket(sitting);
        if let Ok(store) = self.jetstream.get_object_store(&bucket).await {
            return Ok(store);
        }
        let num_replicas = self.stream().await?.cached_info().config.num_replicas;
        let config =
            object_store::Config { bucket, max_age: KEEP_FOR, num_replicas, ..Default::default() };
        Ok(self.jetstream.create_object_store(config).await?)
    }

    /// `content` if a message can hold it, and else the name that it has been stored under.
    pub async fn wrap(&self, sitting: &str, content: Bytes) -> Result<Parcel> {
        if content.len() < self.client.max_payload() / 2 {
            return Ok(Parcel(content));
        }
        let name = new_name();
        let put = async || Ok(self.store(sitting).await?.put(&*name, &mut &content[..]).await?);
        self.persist("store", put).await.map(|_| Parcel(name.into()))
    }

    pub async fn unwrap(&self, sitting: &str, parcel: &Parcel) -> Result<Bytes> {
        let Some(name) = parcel.object() else { return Ok(parcel.0.clone()) };
        let get = async || {
            let mut content = Vec::new();
            let store = self.jetstream.get_object_store(bucket(sitting)).await?;
            store.get(name).await?.read_to_end(&mut content).await?;
            Ok(content.into())
        };
        self.persist("fetch", get).await
    }

    pub async fn discard(&self, sitting: &str, parcel: Parcel) {
        if let Some(name) = parcel.object()
            && let Ok(store) = self.jetstream.get_object_store(bucket(sitting)).await
        {
            let _ = store.delete(name).await;
        }
    }

    /// Tries for long enough to see a restart of the server through.
    async fn persist<T, F>(&self, verb: &str, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Tried<T>>,
    {
        let mut why = String::new();
        for _ in 0..8 {
            tokio::select! {
                tried = tokio::time::timeout(PARCEL_TIME, attempt()) => match tried {
                    Ok(Ok(done)) => return Ok(done),
                    Ok(Err(error)) => why = error.to_string(),
                    Err(late) => why = late.to_string(),
                },
                () = self.reconnected() => {}
            }
            tokio::time::sleep(TRY_AGAIN).await;
        }
        Err(Error::system(format!("cannot {verb} a large message at {}: {why}", self.url)))
    }
}

fn bucket(sitting: &str) -> String {
    format!("callsheet-{sitting}")
}

/// A frame, or the name of an object that holds one.
#[derive(Clone, Default)]
pub struct Parcel(pub Bytes);

impl Parcel {
    pub fn object(&self) -> Option<&str> {
        self.0.first().filter(|first| first.is_ascii_alphanumeric())?;
        str::from_utf8(&self.0).ok()
    }
}

/// From the URL, or from the variables that NATS's own tools read.
async fn with_credentials(server: &ServerAddr) -> Result<ConnectOptions> {
    let unreadable = |name: &'static str| {
        move |error| Error::input(error).at(name).next("name a file that you can read")
    };
    let mut options = ConnectOptions::new();
    let decoded =
        |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
    let user = server.username().map(decoded).or(variable("NATS_USER"));
    match (user, server.password().map(decoded).or(variable("NATS_PASSWORD"))) {
        (Some(user), Some(password)) => options = options.user_and_password(user, password),
        (token, _) => {
            options =
                token.or(variable("NATS_TOKEN")).into_iter().fold(options, ConnectOptions::token)
        }
    }
    if let Some(file) = variable("NATS_CREDS") {
        options = options.credentials_file(file).await.map_err(unreadable("NATS_CREDS"))?;
    }
    if let Some(file) = variable("NATS_NKEY") {
        let seed = std::fs::read_to_string(file).map_err(unreadable("NATS_NKEY"))?;
        options = options.nkey(seed.trim().to_owned());
    }
    if let Some(file) = variable("NATS_CA") {
        options = options.add_root_certificates(file.into()).require_tls(true);
    }
    if let Some((certificate, key)) = variable("NATS_CERT").zip(variable("NATS_KEY")) {
        options = options.add_client_certificate(certificate.into(), key.into()).require_tls(true);
    }
    Ok(options)
}
