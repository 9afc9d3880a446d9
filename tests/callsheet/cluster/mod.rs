//! Runs on several machines: a real nats-server, and workers with homes and keys of their own.

mod bounds;
mod faults;
mod refusals;
mod work;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::*;

pub struct Nats {
    process: Child,
    store: TempDir,
    flags: Vec<String>,
    pub url: String,
}

impl Nats {
    pub fn start() -> Self {
        Self::with("-js")
    }

    fn with(flags: &str) -> Self {
        let (store, flags) = (TempDir::new().unwrap(), flags.split_whitespace().map(Into::into));
        let flags: Vec<String> = flags.collect();
        let (process, address) = Self::launch(&store, &flags, "-1");
        Self { process, store, flags, url: format!("nats://{address}") }
    }

    fn launch(store: &TempDir, flags: &[String], port: &str) -> (Child, String) {
        let programs =
            std::env::var("TEST_PROGRAMS").expect("TEST_PROGRAMS is not set; run .ci/run");
        let mut command = Command::new(format!("{programs}/nats-server"));
        command
            .env_clear()
            .args(["-a", "127.0.0.1", "-p", port, "-sd"])
            .arg(store.path())
            .args(flags);
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address =
            log.find_map(|line| Some(line.split_once("client connections on ")?.1.to_owned()));
        std::thread::spawn(move || log.count());
        (process, address.expect("nats-server did not start"))
    }

    fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }

    fn restart(&mut self) {
        self.process =
            Self::launch(&self.store, &self.flags, self.url.rsplit(':').next().unwrap()).0;
    }

    /// Starts one in `home`, and returns once it takes jobs.
    pub fn worker(&self, home: Project, flags: &str) -> Worker {
        let mut process = home.start(&format!("worker --nats {} {flags}", self.url));
        assert!(process.said().contains("is ready"), "{:?}", process.finish());
        Worker { process, home }
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

pub struct Worker {
    pub process: Running,
    pub home: Project,
}

/// A machine whose key for `server` is `key-NAME`.
fn machine(server: &Server, name: usize) -> Project {
    Project::new(server)
        .with("OPENAI_API_KEY", &format!("key-{name}"))
        .with("MACHINE", &name.to_string())
}

/// Which machine has made the call.
fn caller(call: &Request) -> usize {
    call.headers.split_once("bearer key-").expect("no worker's key was sent").1[..1]
        .parse()
        .unwrap()
}

struct Site {
    workers: Vec<Worker>,
    nats: Nats,
    server: Server,
    /// Where runs are started. It has no key.
    project: Project,
}

impl Site {
    fn new(server: Server, workers: usize, flags: &str) -> Self {
        let nats = Nats::start();
        let workers = (0..workers).map(|name| nats.worker(machine(&server, name), flags)).collect();
        let project = Project::new(&server).with("OPENAI_API_KEY", "").with("NATS", &nats.url);
        Self { workers, nats, server, project }
    }
}
