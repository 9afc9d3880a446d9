//! `fetch{url}`

mod address;
mod html;
mod page;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::{Client, Response, Url, redirect};
use serde::Deserialize;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::{Action, Outcome, ReadyTool, Root, arguments};
use crate::domain::text::{Json, abridge};
use crate::domain::tooling::{Effect, FetchRules, ToolSpec};
use crate::error::with_causes;
use crate::web::client_builder;
use address::{PublicOnly, Reach};

const MAX_REDIRECTS: usize = 10;
const MAX_DOWNLOAD_BYTES: usize = 5 << 20;
/// Of the page that comes with an error status.
const ERROR_PAGE_BYTES: usize = 2000;

pub fn tool() -> ReadyTool {
    let description = "Get a web page or a text file by its http or https URL. HTML comes as text.";
    let parameters =
        r#"{"type":"object","properties":{"url":{"type":"string"}},"required":["url"]}"#;
    ReadyTool::new(
        ToolSpec::new("fetch", description, parameters),
        Effect::Fetches,
        Fetch::default(),
    )
}

#[derive(Default)]
struct Fetch {
    /// One for each [`Reach`], made when first needed.
    clients: [OnceCell<Client>; 3],
}

#[derive(Deserialize)]
struct Arguments {
    url: String,
}

impl Action for Fetch {
    fn preview(&self, root: &Root, arguments: &Json) -> Outcome {
        let url = url_in(arguments)?;
        address::check(&url, &root.plan.fetch).map(|_| format!("GET {url}"))
    }

    fn run<'a>(&'a self, root: &'a Arc<Root>, arguments: &'a Json) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let asked = url_in(arguments)?;
            let response = self.follow(asked.clone(), &root.plan.fetch).await?;
            let (status, url) = (response.status(), response.url().clone());
            let (text, most) = (read(response).await, root.limits.max_output_bytes);
            if !status.is_success() {
                let page = text.unwrap_or_default();
                let page = abridge(&page, ERROR_PAGE_BYTES.min(most));
                return Err(format!("{url} answered {status}.\n{page}"));
            }
            let moved = url.as_str() != asked.as_str().split('#').next().unwrap_or_default();
            let note = if moved { format!("[Redirected to {url}]\n") } else { String::new() };
            Ok(abridge(&(note + &text?), most).into_owned())
        })
    }
}

impl Fetch {
    /// Redirects are followed here rather than by the client, so that each is checked like the first.
    async fn follow(&self, mut url: Url, rules: &FetchRules) -> Result<Response, String> {
        for _ in 0..=MAX_REDIRECTS {
            let reach = address::check(&url, rules)?;
            let client = self.clients[reach as usize].get_or_try_init(|| client(reach)).await?;
            let response = client.get(url.clone()).send().await.map_err(|e| failed(&url, e))?;
            let location = response.headers().get(LOCATION);
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok(response);
            };
            let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
            url = next.map_err(|error| format!("{url} redirects to a bad URL: {error}"))?;
        }
        Err(format!("It redirects more than {MAX_REDIRECTS} times, lastly to {url}."))
    }
}

fn url_in(json: &Json) -> Result<Url, String> {
    let Arguments { url } = arguments(json)?;
    url.parse().map_err(|error| format!("`{url}` is not a URL like https://example.com/: {error}"))
}

async fn client(reach: Reach) -> Result<Client, String> {
    let builder = client_builder()
        .redirect(redirect::Policy::none())
        // Arbiters share the client, but a connection lives on the one that made it.
        .pool_max_idle_per_host(0);
    // A proxy looks names up by itself, where we could not check the answer.
    let builder = match reach {
        Reach::Public => builder.no_proxy().dns_resolver(PublicOnly),
        Reach::Direct => builder.no_proxy(),
        Reach::Anywhere => builder,
    };
    // It reads the system's certificates.
    let built = spawn_blocking(|| builder.build()).await.map_err(|panic| panic.to_string())?;
    built.map_err(|error| with_causes(&error))
}

async fn read(mut response: Response) -> Outcome {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let (content_type, mut body) = (content_type.unwrap_or_default().to_lowercase(), Vec::new());
    page::refuse_if_binary(&content_type)?;
    while body.len() <= MAX_DOWNLOAD_BYTES
        && let Some(bytes) = response.chunk().await.map_err(|e| failed(response.url(), e))?
    {
        body.extend_from_slice(&bytes);
    }
    let is_cut = body.len() > MAX_DOWNLOAD_BYTES;
    body.truncate(MAX_DOWNLOAD_BYTES);
    let text = spawn_blocking(move || page::text(&body, &content_type));
    let mut text = text.await.map_err(|panic| format!("The page cannot be read: {panic}"))??;
    if is_cut {
        text += &format!("\n[Only the first {} MiB were downloaded.]", MAX_DOWNLOAD_BYTES >> 20);
    }
    Ok(text)
}

fn failed(url: &Url, error: reqwest::Error) -> String {
    format!("Cannot get {url}: {}", with_causes(&error.without_url()))
}
