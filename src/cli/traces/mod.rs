//! Sends callsheet's spans to an OpenTelemetry collector, if the `OTEL_*` variables name one.

mod layer;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use callsheet::{Error, Result};
use layer::SpanLayer;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, SpanData, SpanExporter,
};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::{Layer, Registry};

use super::terminal::tell;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The usual 2,048 is less than a wide swarm can end in one instant.
const QUEUED_SPANS: usize = 32_768;
/// How long the exit waits for a collector that takes nothing.
const PATIENCE: Duration = Duration::from_secs(2);

/// Dropping it sends what is left.
pub struct Traces {
    provider: SdkTracerProvider,
    counts: Arc<Counts>,
}

#[derive(Debug, Default)]
struct Counts {
    ended: AtomicU64,
    delivered: AtomicU64,
}

impl Traces {
    /// A mistake in the variables stops no run: they are often set for other programs.
    pub fn from_environment() -> Option<Self> {
        let start = || is_wanted()?.then(Self::start).transpose();
        start().inspect_err(|error| tell(format_args!("note: no traces are sent: {error}"))).ok()?
    }

    fn start() -> Result<Self> {
        let exporter =
            opentelemetry_otlp::SpanExporter::builder().with_http().with_protocol(protocol()?);
        // Its own message would quote the URL, which can hold a password.
        let exporter = exporter.build().map_err(|_| {
            Error::input("the OTEL_EXPORTER_OTLP_* variables cannot be used")
                .next("see that the endpoint is a URL, and that no compression is asked for")
        })?;
        let counts = Arc::<Counts>::default();
        let batches = match variable("OTEL_BSP_MAX_QUEUE_SIZE") {
            Some(_) => BatchConfigBuilder::default(),
            None => BatchConfigBuilder::default().with_max_queue_size(QUEUED_SPANS),
        };
        let processor = BatchSpanProcessor::builder(Counting { exporter, counts: counts.clone() })
            .with_batch_config(batches.build());
        let provider = SdkTracerProvider::builder()
            .with_span_processor(processor.build())
            .with_resource(resource());
        Ok(Self { provider: provider.build(), counts })
    }

    pub fn layer(&self) -> impl Layer<Registry> + use<> {
        let scope = InstrumentationScope::builder("callsheet").with_version(VERSION).build();
        let tracer = self.provider.tracer_with_scope(scope);
        SpanLayer { tracer, root: inherited_parent(), counts: self.counts.clone() }
            .with_filter(Targets::new().with_target("callsheet", Level::TRACE))
    }
}

impl Drop for Traces {
    /// Waits for as long as the collector goes on taking spans.
    fn drop(&mut self) {
        let (provider, (done, is_done)) = (self.provider.clone(), mpsc::channel());
        std::thread::spawn(move || {
            done.send(provider.shutdown_with_timeout(Duration::from_mins(1)))
        });
        let timeout = exporter_variable("TIMEOUT").and_then(|millis| millis.parse().ok());
        let patience = timeout.map_or(PATIENCE, Duration::from_millis);
        let delivered = || self.counts.delivered.load(Relaxed);
        let mut before = delivered();
        while is_done.recv_timeout(patience).is_err() && delivered() > before {
            before = delivered();
        }
        let ended = self.counts.ended.load(Relaxed);
        if let lost @ 1.. = ended.saturating_sub(delivered()) {
            tell(format_args!(
                "note: {lost} of {ended} spans did not reach the collector; check its endpoint and \
                 headers, or if it is slow, raise OTEL_BSP_MAX_QUEUE_SIZE"
            ));
        }
    }
}

/// The SDK drops spans without a word, so we count those that arrive.
#[derive(Debug)]
struct Counting {
    exporter: opentelemetry_otlp::SpanExporter,
    counts: Arc<Counts>,
}

impl SpanExporter for Counting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let spans = batch.len() as u64;
        self.exporter.export(batch).await?;
        self.counts.delivered.fetch_add(spans, Relaxed);
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

fn is_wanted() -> Result<bool> {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(false);
    }
    match variable("OTEL_TRACES_EXPORTER").map(|names| names.to_lowercase()).as_deref() {
        None => Ok(exporter_variable("ENDPOINT").is_some()),
        Some("none") => Ok(false),
        Some(names) if names.split(',').any(|name| name.trim() == "otlp") => Ok(true),
        Some(names) => Err(Error::input(format!("the exporter `{names}` is not built in"))
            .next("set OTEL_TRACES_EXPORTER to otlp or none")),
    }
}

fn protocol() -> Result<Protocol> {
    match exporter_variable("PROTOCOL").map(|name| name.to_lowercase()).as_deref() {
        None | Some("http/protobuf") => Ok(Protocol::HttpBinary),
        Some("http/json") => Ok(Protocol::HttpJson),
        Some(name) => Err(Error::input(format!("the protocol `{name}` is not built in")).next(
            "set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to http/protobuf, and use the collector's HTTP \
             port, usually 4318",
        )),
    }
}

fn resource() -> Resource {
    let given = Resource::builder().build();
    let name = given.get(&"service.name".into());
    if name.is_some_and(|name| !name.as_str().starts_with("unknown_service")) {
        return given;
    }
    let version = KeyValue::new("service.version", VERSION);
    Resource::builder().with_service_name("callsheet").with_attribute(version).build()
}

/// The span of whatever started us, such as a CI job.
fn inherited_parent() -> Context {
    let header = |name: &str| Some((name.to_lowercase(), variable(name)?));
    let headers: std::collections::HashMap<_, _> =
        ["TRACEPARENT", "TRACESTATE"].into_iter().filter_map(header).collect();
    TraceContextPropagator::new().extract(&headers)
}

/// The one for traces, or else the one for every signal.
fn exporter_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
