//! One session with a server, over stdio or streamable HTTP. Its errors may hold secrets.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{CallToolRequestParams, CallToolResult, Tool};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::transport::DynamicTransportError;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::{RoleClient, ServiceError, ServiceExt};

use super::client::Client;
use super::program::Program;
use crate::error::with_causes;
use crate::settings::McpServer;
use crate::web::{client_builder, is_loopback};

const MAX_HTTP_CALLS_AT_ONCE: usize = 256;
/// At taking up a reply whose stream broke off.
const MAX_STREAM_RETRIES: usize = 3;

pub struct Connection {
    session: RunningService<RoleClient, Client>,
    program: Option<Program>,
    broken: AtomicBool,
}

impl Connection {
    pub async fn open(server: &McpServer, dir: &Path, patience: Duration) -> Result<Self, String> {
        let client = Client { accept_defaults: server.accept_defaults };
        let (program, handshake) = match &server.url {
            Some(url) => (None, client.serve(http(url, server)?).boxed()),
            None => {
                let (program, pipes) = Program::start(server, dir)?;
                (Some(program), client.serve(pipes).boxed())
            }
        };
        let why = match tokio::time::timeout(patience, handshake).await {
            Ok(Ok(session)) => return Ok(Self { session, program, broken: false.into() }),
            Ok(Err(error)) if error.is_authorization_required() => {
                "it wants authorisation: put a token in `headers`, as OAuth is not supported".into()
            }
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => cause(&error),
            Ok(Err(ClientInitializeError::ConnectionClosed(_))) => "it hung up".into(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it did not answer within {}", humantime::format_duration(patience)),
        };
        Err(with_last_words(why, program.as_ref()).await)
    }

    pub fn is_broken(&self) -> bool {
        self.broken.load(Relaxed) || self.session.is_transport_closed()
    }

    pub async fn tools(&self) -> Result<Vec<Tool>, String> {
        match self.session.list_all_tools().await {
            Ok(tools) => Ok(tools),
            Err(error) => Err(format!("cannot list its tools: {}", self.explain(error).await)),
        }
    }

    /// If this future is dropped, rmcp tells the server that the call is cancelled.
    pub async fn call(&self, call: CallToolRequestParams) -> Result<CallToolResult, String> {
        match self.session.call_tool(call).await {
            Ok(result) => Ok(result),
            Err(ServiceError::McpError(refusal)) => Err(refusal.message.into_owned()),
            Err(error) => Err(format!(
                "{}\nThe call was not repeated, and may or may not have taken effect.",
                self.explain(error).await
            )),
        }
    }

    /// Ends the HTTP session, or closes the program's input and waits for it to exit.
    pub async fn close(mut self) {
        let _ = self.session.close().await;
        if let Some(program) = &self.program {
            program.exit().await;
        }
    }

    async fn explain(&self, error: ServiceError) -> String {
        let why = match error {
            ServiceError::TransportClosed => "it hung up".into(),
            ServiceError::TransportSend(error) => cause(&error),
            other => return other.to_string(),
        };
        self.broken.store(true, Relaxed);
        with_last_words(why, self.program.as_ref()).await
    }
}

fn http(
    url: &Url,
    server: &McpServer,
) -> Result<StreamableHttpClientTransport<reqwest::Client>, String> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .max_concurrent_requests(MAX_HTTP_CALLS_AT_ONCE);
    let mut retries = ExponentialBackoff::default();
    retries.max_times = Some(MAX_STREAM_RETRIES);
    config.retry_config = Arc::new(retries);
    for (name, value) in &server.headers {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, mut value) = header.ok_or("`headers` holds a character that HTTP forbids")?;
        value.set_sensitive(true);
        config.custom_headers.insert(name, value);
    }
    // A redirect would carry the headers to wherever it points.
    let client = client_builder().redirect(reqwest::redirect::Policy::none());
    let client = if is_loopback(url) { client.no_proxy() } else { client };
    let client = client.build().map_err(|error| with_causes(&error))?;
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

/// rmcp's own message names Rust types, and leaves out why a request could not be sent.
fn cause(error: &DynamicTransportError) -> String {
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => with_causes(error),
        _ => error.error.to_string(),
    }
}

async fn with_last_words(why: String, program: Option<&Program>) -> String {
    match program {
        Some(program) => why + &program.last_words().await,
        None => why,
    }
}
