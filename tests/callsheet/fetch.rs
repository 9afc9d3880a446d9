//! Every URL here leads to a server of the test's own. The address check has its own unit tests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::support::*;

fn page(content_type: &str, body: impl Into<Vec<u8>>) -> Response {
    Response { chunks: vec![body.into()], ..Response::stream([]) }
        .header("content-type", content_type)
}

fn redirect(to: &str) -> Response {
    Response { status: 302, ..Response::stream([]) }.header("location", to)
}

/// A site, and how often it has been visited.
fn counting_site() -> (Server, Arc<AtomicUsize>) {
    let visits = Arc::new(AtomicUsize::new(0));
    let counter = visits.clone();
    let site = Server::start(move |_| {
        counter.fetch_add(1, SeqCst);
        page("text/plain", "inside")
    });
    (site, visits)
}

fn allowing(site: &Server, model: &Server) -> Project {
    let project = Project::new(model);
    project.configure(&format!("[fetch]\nallow_hosts = ['{}']", &site.url["http://".len()..]));
    project
}

#[test]
fn pages_come_as_text_of_a_bounded_size() {
    let site = Server::start(|request| match request.path.as_str() {
        "/html" => {
            page("text/html", "<script>code()</script><h1>Title</h1><p>A &amp; <a href=/b>B</a>")
        }
        "/header" => page("text/plain; charset=KOI8-R", b"\xc4\xc1"),
        "/meta" => page("text/html", b"<meta charset='shift_jis'><p>\x93\xfa\x96\x7b"),
        "/unnamed" => page("text/plain", b"caf\xe9 au lait"),
        "/image" => page("image/png", "PNG"),
        "/bytes" => page("application/octet-stream", "a\0b"),
        "/long" => page("text/plain", format!("head{}tail", "x".repeat(100_000))),
        "/endless" => Response { then: "hang".into(), ..page("text/plain", "x".repeat(6 << 20)) },
        "/deep" => page("text/html", "<blockquote>".repeat(1000) + "bottom"),
        "/deeper" => page("text/html", "<div>".repeat(900_000) + "bottom"),
        "/copies" => {
            let unclosed: String = (0..200).map(|id| format!("<b id={id}>")).collect();
            page("text/html", format!("<p>{unclosed}{}bottom", "<p>x".repeat(1_000_000)))
        }
        "/moved" => redirect("header"),
        "/circle" => redirect("/circle"),
        "/request" => page("text/plain", request.headers.clone()),
        _ => Response::error(404, "no such page"),
    });
    let model = Server::echo();
    let project = allowing(&site, &model);
    let fetch =
        |path| project.tool_result(&model, "fetch", json!({"url": format!("{}{path}", site.url)}));

    assert_eq!(fetch("/html"), "# Title\n\nA & [B][1]\n\n[1]: /b\n");
    assert_eq!(fetch("/moved"), format!("[Redirected to {}/header]\nда", site.url));
    assert_eq!(fetch("/header#part"), "да");
    let cases = [
        ("/meta", "日本", "\n"),
        ("/unnamed", "café", "lait"),
        ("/image", "Error: It is binary", ""),
        ("/bytes", "Error: It is binary", ""),
        ("/long", "headx", "xtail"),
        ("/endless", "xxx", "5 MiB were downloaded.]"),
        ("/deep", "[This is too tangled", "bottom"),
        ("/deeper", "[This is too tangled", "bottom"),
        ("/copies", "[This is too tangled", "bottom"),
        ("/circle", "Error: It redirects more than 10 times", ""),
        ("/absent", "Error: ", "404 Not Found.\n{\"error\":{\"message\":\"no such page\"}}"),
    ];
    for (path, start, end) in cases {
        let text = fetch(path);
        assert!(text.starts_with(start) && text.ends_with(end), "{path}: {text}");
        assert!(text.len() < 50_100, "{path}");
    }
    let request = fetch("/request");
    assert!(request.contains("user-agent: callsheet/") && !request.contains(KEY), "{request}");
}

#[test]
fn this_machine_is_refused_by_number_by_name_by_redirect_and_by_proxy() {
    let (model, (inner, visits)) = (Server::echo(), counting_site());
    let by_name = inner.url.replace("127.0.0.1", "localhost");
    let targets = [inner.url.clone(), by_name.clone()];
    let site =
        Server::start(move |request| redirect(&targets[usize::from(request.path == "/name")]));
    let project = allowing(&site, &model).with("HTTP_PROXY", &inner.url);
    let fetch =
        |project: &Project, url: &str| project.tool_result(&model, "fetch", json!({"url": url}));

    for url in [&inner.url, &by_name, &site.url, &format!("{}/name", site.url)] {
        assert!(fetch(&project, url).contains("private or reserved address"), "{url}");
    }
    assert_eq!(visits.load(SeqCst), 0);
    let file = format!("file://{}", project.write("a", "text").path("a").display());
    assert!(fetch(&project, &file).starts_with("Error: Only http and https"));
    assert!(fetch(&project, "no url").contains("is not a URL"));

    let project = project.with("CALLSHEET_FETCH__ALLOW_PRIVATE", "true");
    assert_eq!(fetch(&project, &by_name), "inside");
}

#[test]
fn a_site_that_hangs_is_given_up_on() {
    let (model, site) = (Server::echo(), Server::replies([Response::hang()]));
    let project = allowing(&site, &model).with("CALLSHEET_TOOLS__TIMEOUT", "200ms");
    let result = project.tool_result(&model, "fetch", json!({"url": site.url}));
    assert_eq!(result, "Error: It was stopped after 200ms.");
}
