//! `callsheet serve`, and a plain HTTP client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::server::PATIENCE;
use super::{Finished, Project, Running};

/// Looks again and again, until there is something.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Dropping it is `kill -9`.
pub struct Daemon {
    /// The first line that it printed.
    pub url: String,
    pub address: String,
    pub token: String,
    pub process: Running,
}

impl Daemon {
    pub fn start(project: &Project, flags: &str) -> Self {
        Self::of(project.start(&format!("serve --listen 127.0.0.1:0 {flags}")))
    }

    pub fn of(mut process: Running) -> Self {
        let mut lines = BufReader::new(process.child().stdout.as_mut().unwrap()).lines();
        let Some(Ok(url)) = lines.next() else { panic!("{:#?}", process.finish()) };
        let (address, token) = url.strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        Self { address: address.into(), token: token.into(), url, process }
    }

    pub fn stop(self) -> Finished {
        self.process.signal(Signal::TERM).exits(0)
    }

    /// `line` is such as `GET /api/runs`. `headers` replace the usual `Host` and `Authorization`,
    /// and an empty one is left out. Returns once the answer's head has come.
    pub fn request(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let (bearer, length) = (format!("Bearer {}", self.token), body.len().to_string());
        let usual =
            [("Host", &*self.address), ("Authorization", &bearer), ("Content-Length", &length)];
        let kept = usual.iter().filter(|(name, _)| headers.iter().all(|(own, _)| own != name));
        let sent = kept.chain(headers).filter(|(_, value)| !value.is_empty());
        let head: String = sent.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        // Under HTTP/1.0 a body is not cut into chunks, and ends with the connection.
        socket.write_all(format!("{line} HTTP/1.0\r\n{head}\r\n{body}").as_bytes()).unwrap();
        let mut body = BufReader::new(socket);
        let head = (&mut body).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = head.collect::<Vec<_>>().join("\n").to_lowercase();
        Answer { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head, body }
    }

    pub fn get(&self, path: &str) -> Answer {
        self.request(&format!("GET {path}"), &[], "")
    }

    pub fn post(&self, path: &str, body: Value) -> Answer {
        self.request(&format!("POST {path}"), &[], &body.to_string())
    }

    /// Queues a run of this pipeline, and returns its id.
    #[track_caller]
    pub fn queue(&self, pipeline: &str) -> String {
        self.queue_with(json!({"pipeline": pipeline}))
    }

    #[track_caller]
    pub fn queue_with(&self, launch: Value) -> String {
        self.post("/api/runs", launch).json()["run"].as_str().unwrap().to_owned()
    }

    /// Posts to the run's `send`, `approve`, `deny`, `cancel` or `resume`.
    pub fn tell(&self, run: &str, verb: &str, body: Value) -> Answer {
        self.post(&format!("/api/runs/{run}/{verb}"), body)
    }

    #[track_caller]
    pub fn show(&self, run: &str) -> Value {
        self.get(&format!("/api/runs/{run}")).json()
    }

    pub fn events(&self, run: &str) -> Answer {
        self.get(&format!("/api/runs/{run}/events"))
    }

    /// Waits until the run stops, asserts that it has this status, and returns its report.
    #[track_caller]
    pub fn ends(&self, run: &str, status: &str) -> Value {
        self.events(run).text();
        let report = self.show(run);
        assert_eq!(report["status"], status, "{report:#}");
        report
    }
}

pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub head: String,
    body: BufReader<TcpStream>,
}

impl Answer {
    /// Asserts that it succeeded.
    #[track_caller]
    pub fn bytes(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.body.read_to_end(&mut bytes).unwrap();
        assert_eq!(self.status, 200, "{}", String::from_utf8_lossy(&bytes));
        bytes
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_slice(&self.bytes()).unwrap()
    }

    /// Asserts that it has this status, and an `error` that holds `text`.
    #[track_caller]
    pub fn refuses(self, status: u16, text: &str) {
        let mut body = serde_json::Deserializer::from_reader(self.body).into_iter::<Value>();
        let body = body.next().unwrap().unwrap();
        let says_so = body["error"].as_str().is_some_and(|error| error.contains(text));
        assert!(self.status == status && says_so, "expected {text:?} in {} {body}", self.status);
    }
}

/// The server-sent events in its body.
impl Iterator for Answer {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let mut lines = (&mut self.body).lines().map(Result::unwrap);
        let id: u64 = lines.find_map(|line| line.strip_prefix("id: ")?.parse().ok())?;
        let event: Value = serde_json::from_str(lines.next()?.strip_prefix("data: ")?).unwrap();
        assert_eq!(event["seq"], id);
        Some(event)
    }
}
