//! Who may ask: the token, and the checks that keep other sites' pages out.

use std::io::{ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{
    AUTHORIZATION, CACHE_CONTROL, HOST, ORIGIN, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use callsheet::{Error, Home, Result};
use subtle::ConstantTimeEq;

use super::Shared;
use super::error::ApiError;
use super::extract::MOST_BODY_BYTES;

const TOKEN_FILE: &str = "serve.token";
const SHORTEST_TOKEN: usize = 16;

pub struct Guard {
    token: String,
    address: SocketAddr,
    hosts: Vec<String>,
}

impl Guard {
    pub fn new(home: &Home, address: SocketAddr, hosts: Vec<String>) -> Result<Self> {
        let is_a_name = |host: &str| host.parse().is_ok_and(|it: Authority| it.host() == host);
        if let Some(host) = hosts.iter().find(|host| !is_a_name(host)) {
            return Err(Error::input(format!("server.hosts: `{host}` is not a host's name"))
                .next("leave out the scheme, the port and the path"));
        }
        let path = home.data.join(TOKEN_FILE);
        Ok(Self { token: token(&path).map_err(|error| error.at(path.display()))?, address, hosts })
    }

    /// What to open in a browser on this machine.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("http://{address}/?token={}", self.token)
    }

    /// Every route gets the checks of `Host` and `Origin`. Those under `/api` need the token too.
    pub fn protect(self, router: Router<Shared>) -> Router<Shared> {
        router
            .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
            .layer(from_fn_with_state(Arc::new(self), admit))
    }

    /// A page that has pointed its own name at this machine still sends that name.
    fn check_site(&self, headers: &HeaderMap) -> Result<()> {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let Some(host) = host.filter(|host| self.is_ours(host.host())) else {
            return Err(Error::input("the Host header does not name this server")
                .next("use the printed URL, or add the name to `server.hosts` in the settings"));
        };
        let is_our_page = |origin: &HeaderValue| {
            let origin = Uri::try_from(origin.as_bytes()).ok().filter(|it| it.scheme().is_some());
            let site = origin.as_ref().and_then(Uri::authority);
            site.is_some_and(|site| *site == host || self.is_listed(site.host()))
        };
        match headers.get_all(ORIGIN).iter().all(is_our_page) {
            true => Ok(()),
            false => Err(Error::input("the request comes from another site's page")
                .next("use the dashboard, or a program that sends no Origin header")),
        }
    }

    fn is_ours(&self, name: &str) -> bool {
        let is_open = !self.address.ip().is_loopback();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.is_loopback() || is_open)
            || name.eq_ignore_ascii_case("localhost")
            || self.is_listed(name)
    }

    fn is_listed(&self, name: &str) -> bool {
        self.hosts.iter().any(|host| host.eq_ignore_ascii_case(name))
    }

    fn has_token(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && token.trim().as_bytes().ct_eq(self.token.as_bytes()).into()
        })
    }
}

async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    if let Err(error) = guard.check_site(request.headers()) {
        return ApiError::new(StatusCode::FORBIDDEN, error).into_response();
    }
    if request.uri().path().starts_with("/api") && !guard.has_token(request.headers()) {
        let error = Error::input("the token is missing or wrong")
            .next("send `Authorization: Bearer TOKEN`, with the token that `serve` printed");
        let refusal = ApiError::new(StatusCode::UNAUTHORIZED, error);
        return ([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
    }
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// It lies in the home, which agents cannot read, and not in a variable, which runs would inherit.
fn token(path: &Path) -> Result<String> {
    let file = match std::fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return new_token(path),
        file => file.map_err(Error::system)?,
    };
    let make_anew = "delete the file, and `serve` makes a new token";
    if file.mode() & 0o077 != 0 {
        return Err(Error::input("other users can use this file")
            .next(format!("`chmod 600` it, or {make_anew}")));
    }
    let token = std::fs::read_to_string(path).map_err(Error::system)?.trim().to_owned();
    let fits_a_url = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    if token.len() < SHORTEST_TOKEN || !token.chars().all(fits_a_url) {
        let rule = format!("a token is {SHORTEST_TOKEN} or more letters, digits, `-` or `_`");
        return Err(Error::input(rule).next(make_anew));
    }
    Ok(token)
}

fn new_token(path: &Path) -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(Error::system)?;
    let token: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let write = || -> std::io::Result<()> {
        // Private from the start, and there whole or not at all.
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        writeln!(file, "{token}")?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(Error::system)?;
    Ok(token)
}
