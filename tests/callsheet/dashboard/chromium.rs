//! A real Chromium, driven through chromedriver's WebDriver protocol.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const ARROW_DOWN: &str = "\u{e015}";

/// Elements are named by CSS selectors, and each method waits until its element is there.
pub struct Chromium {
    driver: Child,
    /// Of the driver, and then of its session.
    url: String,
    client: reqwest::Client,
    runtime: Runtime,
    home: TempDir,
}

impl Chromium {
    pub fn open(page: &str) -> Self {
        let home = TempDir::new().unwrap();
        // It takes a free IPv6 port, and gives up if that number happens to be in use for IPv4.
        let (driver, port) = (0..10).find_map(|_| start_driver(home.path())).unwrap();
        let mut this = Self {
            driver,
            url: format!("http://127.0.0.1:{port}/session"),
            client: reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap(),
            runtime: Builder::new_current_thread().enable_all().build().unwrap(),
            home,
        };
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-component-update",
            "--window-size=1400,800",
            // No name is looked up, so the browser's own services reach nothing.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        flags.extend(geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "ALL"},
        });
        let session = this.post("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        this.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        let saving = json!({"behavior": "allow", "downloadPath": this.home.path()});
        let saving = json!({"cmd": "Browser.setDownloadBehavior", "params": saving});
        this.post("/goog/cdp/execute", saving).unwrap();
        this.post("/url", json!({"url": page})).unwrap();
        this
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.post("/execute/sync", script).unwrap()
    }

    #[track_caller]
    pub fn until(&self, expression: &str) {
        self.retry(expression, || (self.evaluate(expression) == true).then_some(()));
    }

    /// Waits until such an element has this text in it.
    #[track_caller]
    pub fn shows(&self, selector: &str, text: &str) -> &Self {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        self.until(&format!("{all}.some((it) => it.textContent.includes({}))", json!(text)));
        self
    }

    /// Waits until there are so many.
    #[track_caller]
    pub fn has(&self, count: usize, selector: &str) -> &Self {
        self.until(&format!("document.querySelectorAll({}).length === {count}", json!(selector)));
        self
    }

    #[track_caller]
    pub fn click(&self, selector: &str) -> &Self {
        self.retry(selector, || {
            let found = self.post("/element", json!({"using": "css selector", "value": selector}));
            let element = found.ok()?.as_object()?.values().next()?.as_str()?.to_owned();
            // What is still to arrive could move it between the aim and the click.
            self.has(0, ".loading");
            self.post(&format!("/element/{element}/click"), json!({})).ok()
        });
        self
    }

    /// Presses each key in turn, wherever the focus is.
    pub fn press(&self, keys: &str) -> &Self {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keys", "actions": strokes.collect::<Vec<_>>()});
        self.post("/actions", json!({"actions": [keyboard]})).unwrap();
        self
    }

    /// Presses Tab until such an element has the focus.
    #[track_caller]
    pub fn tab_to(&self, selector: &str) -> &Self {
        let is_there = format!("document.activeElement.matches({})", json!(selector));
        self.retry(selector, || (self.press(TAB).evaluate(&is_there) == true).then_some(()));
        self
    }

    /// Waits for a download, and returns its text.
    #[track_caller]
    pub fn download(&self, name: &str) -> String {
        let read = || std::fs::read_to_string(self.home.path().join(name)).ok();
        self.retry(name, || read().filter(|text| !text.is_empty()))
    }

    /// Asserts that the console is empty, and that all that was loaded is from the page's origin.
    #[track_caller]
    pub fn has_behaved(&self) {
        assert_eq!(self.post("/se/log", json!({"type": "browser"})).unwrap(), json!([]));
        let origins =
            "performance.getEntriesByType('resource').map((it) => new URL(it.name).origin)";
        let origins = self.evaluate(&format!("[...new Set({origins})]"));
        assert_eq!(origins, json!([self.evaluate("location.origin")]));
    }

    #[track_caller]
    fn retry<T>(&self, what: &str, attempt: impl Fn() -> Option<T>) -> T {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            match attempt() {
                Some(done) => return done,
                None => std::thread::sleep(Duration::from_millis(50)),
            }
        }
        let console = self.post("/se/log", json!({"type": "browser"}));
        let page = self.evaluate("document.body.innerText");
        panic!("gave up on {what}\npage: {page}\nconsole: {console:?}");
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        let request = self.client.post(format!("{}{path}", self.url));
        self.runtime.block_on(async {
            let answer =
                request.body(body.to_string()).send().await.map_err(|it| it.to_string())?;
            let (status, text) = (answer.status(), answer.text().await.unwrap_or_default());
            let value = serde_json::from_str::<Value>(&text).ok().filter(|_| status.is_success());
            value.map(|mut all| all["value"].take()).ok_or(text)
        })
    }
}

/// chromedriver, and the port that it listens on.
fn start_driver(home: &Path) -> Option<(Child, String)> {
    let mut driver = Command::new("chromedriver");
    driver.arg("--port=0").env_clear().env("PATH", std::env::var("PATH").unwrap());
    driver.env("HOME", home).env("TMPDIR", home).stdout(Stdio::piped()).process_group(0);
    let mut driver = driver.spawn().expect("chromedriver should be on PATH");
    let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let Some(started) = lines.find(|line| line.contains("successfully")) else {
        driver.wait().unwrap();
        return None;
    };
    Some((driver, started.trim_end_matches('.').rsplit(' ').next().unwrap().to_owned()))
}

impl Drop for Chromium {
    fn drop(&mut self) {
        // The browser is in the driver's process group.
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _ = self.driver.wait();
    }
}
