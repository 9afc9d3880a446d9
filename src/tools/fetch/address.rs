//! Which addresses `fetch` may reach. A page can tell a model to fetch anything, and what answers
//! on a private network usually trusts whoever can reach it.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use ipnet::IpNet;
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::domain::tooling::FetchRules;
use crate::web::is_loopback;

const NOT_PUBLIC: [&str; 23] = [
    "0.0.0.0/8",        // unspecified
    "10.0.0.0/8",       // private
    "100.64.0.0/10",    // carrier-grade NAT
    "127.0.0.0/8",      // loopback
    "168.63.129.16/32", // Azure's host services
    "169.254.0.0/16",   // link-local
    "172.16.0.0/12",    // private
    "192.0.0.0/24",     // protocol assignments
    "192.0.2.0/24",     // documentation
    "192.88.99.0/24",   // 6to4 relays
    "192.168.0.0/16",   // private
    "198.18.0.0/15",    // benchmarking
    "198.51.100.0/24",  // documentation
    "203.0.113.0/24",   // documentation
    "224.0.0.0/4",      // multicast
    "240.0.0.0/4",      // reserved, and broadcast
    "::/3",             // unspecified, loopback, IPv4-mapped, NAT64
    "2001::/23",        // protocol assignments, such as Teredo
    "2001:db8::/32",    // documentation
    "2002::/16",        // 6to4
    "3fff::/20",        // documentation
    "4000::/2",         // reserved
    "8000::/1",         // reserved, unique local, link-local, multicast
];

/// How a URL that was not refused is to be reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// Only at a public address.
    Public,
    /// At any address, without a proxy.
    Direct,
    /// At any address, through the environment's proxy if there is one.
    Anywhere,
}

/// Judges all that the URL itself shows. A name's addresses are left to [`PublicOnly`].
pub fn check(url: &Url, rules: &FetchRules) -> Result<Reach, String> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err(format!("Only http and https URLs can be fetched, not `{url}`."));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("A URL with a user name or a password cannot be fetched.".into());
    }
    if rules.allow_private {
        return Ok(if is_loopback(url) { Reach::Direct } else { Reach::Anywhere });
    }
    let host = url.host_str().unwrap_or_default();
    let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    let names_it = |entry: &String| [host, &with_port].contains(&entry.to_lowercase().as_str());
    match literal(url) {
        _ if rules.allow_hosts.iter().any(names_it) => Ok(Reach::Direct),
        Some(address) if !is_public(address) => Err(refusal(host)),
        _ => Ok(Reach::Public),
    }
}

/// The parser has already turned spellings such as `0x7f.1` into the usual one.
fn literal(url: &Url) -> Option<IpAddr> {
    url.host_str()?.trim_matches(['[', ']']).parse().ok()
}

fn is_public(address: IpAddr) -> bool {
    static RANGES: LazyLock<[IpNet; NOT_PUBLIC.len()]> =
        LazyLock::new(|| NOT_PUBLIC.map(|range| range.parse().expect("it is a range")));
    !RANGES.iter().any(|range| range.contains(&address))
}

fn refusal(host: &str) -> String {
    format!(
        "`{host}` is a private or reserved address. Only the user can allow it, by `fetch.allow_hosts` in the settings."
    )
}

/// The connection is made to the very addresses checked here, so a name cannot change its answer
/// in between.
pub struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            Ok(Box::new(public_among(name.as_str(), found)?.into_iter()) as Addrs)
        })
    }
}

fn public_among(
    host: &str,
    found: impl Iterator<Item = SocketAddr>,
) -> Result<Vec<SocketAddr>, String> {
    let public: Vec<_> = found.filter(|address| is_public(address.ip())).collect();
    if public.is_empty() { Err(refusal(host)) } else { Ok(public) }
}

/// These only ask the check. None looks up a name or makes a connection.
#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(host: &str, rules: &FetchRules) -> Result<Reach, String> {
        check(&format!("http://{host}/").parse().unwrap(), rules)
    }

    #[test]
    fn addresses_that_are_not_public_are_refused_in_any_spelling() {
        let refused = "127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 127.0.0.1. %31%32%37.0.0.1 \
            ①②⑦.0.0.1 0 10.255.255.255 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 \
            100.64.0.1 100.127.255.255 168.63.129.16 192.0.0.8 192.0.2.1 198.19.0.1 224.0.0.1 \
            240.0.0.1 255.255.255.255 [::] [::1] [::ffff:10.0.0.1] [::10.0.0.1] [64:ff9b::a00:1] \
            [64:ff9b:1::1] [2002:a00:1::] [2001::1] [2001:db8::1] [fd00::1] [fe80::1] [fec0::1] \
            [ff02::1] [5f00::1]";
        for host in refused.split(' ') {
            let error = verdict(host, &FetchRules::default()).expect_err(host);
            assert!(error.contains("fetch.allow_hosts"), "{host}: {error}");
        }
        let public = "example.com 11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 \
            223.255.255.255 [2606:4700::1] [2001:4860::1]";
        for host in public.split(' ') {
            assert_eq!(verdict(host, &FetchRules::default()), Ok(Reach::Public), "{host}");
        }
    }

    #[test]
    fn the_settings_allow_what_they_name_and_no_more() {
        let allow_hosts = ["Wiki.Internal", "10.0.0.1:8080", "[fd00::1]:80"].map(Into::into).into();
        let some = FetchRules { allow_private: false, allow_hosts };
        let all = FetchRules { allow_private: true, allow_hosts: Vec::new() };
        let cases = [
            ("wiki.internal:81", &some, Some(Reach::Direct)),
            ("wiki.internal.example.com", &some, Some(Reach::Public)),
            ("10.0.0.1:8080", &some, Some(Reach::Direct)),
            ("10.0.0.1", &some, None),
            ("[fd00::1]", &some, Some(Reach::Direct)),
            ("10.0.0.1", &all, Some(Reach::Anywhere)),
            ("localhost", &all, Some(Reach::Direct)),
            ("me:secret@example.com", &all, None),
        ];
        for (host, rules, expected) in cases {
            assert_eq!(verdict(host, rules).ok(), expected, "{host}");
        }
    }

    #[test]
    fn only_the_public_addresses_of_a_name_are_used() {
        let [private, public] = ["10.0.0.1:0", "11.0.0.1:0"].map(|it| it.parse().unwrap());
        assert_eq!(public_among("name", [private, public].into_iter()), Ok(vec![public]));
        assert!(public_among("name", [private].into_iter()).is_err());
    }
}
