//! A model server on loopback that does whatever a test's closure says.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Request {
    pub path: String,
    /// In lower case.
    pub headers: String,
    pub body: Value,
    /// The body as it came.
    pub bytes: Arc<[u8]>,
    /// How many calls came before it.
    pub number: usize,
    pub at: Instant,
}

impl Request {
    pub fn said_by(&self, role: &str) -> Vec<&str> {
        let messages = self.body["messages"].as_array().unwrap().iter();
        let own =
            messages.filter(|message| message["role"] == role).map(|message| &message["content"]);
        own.map(|content| content.as_str().or(content[0]["text"].as_str()).unwrap_or_default())
            .collect()
    }

    pub fn prompt(&self) -> &str {
        self.said_by("user")[0]
    }

    /// How many replies it has had.
    pub fn turn(&self) -> usize {
        self.said_by("assistant").len()
    }

    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
    }

    /// Answers with all its tools' results.
    pub fn repeat_results(&self) -> Response {
        Response::text(&self.said_by("tool").join("|"))
    }
}

#[derive(Clone)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub chunks: Vec<Vec<u8>>,
    /// `close`, `drop` or `hang`.
    pub then: String,
}

impl Response {
    pub fn json(status: u16, body: Value) -> Self {
        Self {
            status,
            headers: Vec::new(),
            chunks: vec![body.to_string().into()],
            then: "close".into(),
        }
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self::json(status, json!({"error": {"message": message}}))
    }

    pub fn stream(events: impl IntoIterator<Item = Value>) -> Self {
        let chunks = events.into_iter().map(|event| format!("data: {event}\n\n").into()).collect();
        Self { chunks, ..Self::json(200, Value::Null) }
    }

    pub fn unmetered(delta: Value, finish_reason: &str) -> Self {
        Self::stream([json!({"choices": [{"delta": delta, "finish_reason": finish_reason}]})])
    }

    pub fn text(text: &str) -> Self {
        Self::unmetered(json!({"content": text}), "stop").using(10, 5)
    }

    pub fn tool(name: &str, arguments: Value) -> Self {
        Self::tools([(name, arguments)])
    }

    /// Their ids are `call`, `call1`, `call2` and so on.
    pub fn tools<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let call = |(index, (name, arguments)): (usize, (&str, Value))| {
            let id = if index == 0 { "call".into() } else { format!("call{index}") };
            json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments.to_string()}})
        };
        let calls: Vec<Value> = calls.into_iter().enumerate().map(call).collect();
        Self::unmetered(json!({"tool_calls": calls}), "tool_calls").using(10, 5)
    }

    pub fn hang() -> Self {
        Self { then: "hang".into(), ..Self::stream([]) }
    }

    pub fn using(self, input: u64, output: u64) -> Self {
        self.and(json!({"usage": {"prompt_tokens": input, "completion_tokens": output}}))
    }

    pub fn and(mut self, event: Value) -> Self {
        self.chunks.extend(Self::stream([event]).chunks);
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }
}

/// Holds a script's answers back until the test is ready for them.
#[derive(Clone, Default)]
pub struct Gate(Arc<std::sync::OnceLock<()>>);

impl Gate {
    pub fn wait(&self) {
        self.0.wait();
    }

    pub fn open(&self) {
        let _ = self.0.set(());
    }
}

type Script = Arc<dyn Fn(&Request) -> Response + Send + Sync>;

#[derive(Clone)]
pub struct Server {
    pub url: String,
    script: Arc<Mutex<Script>>,
    calls: Arc<(Mutex<Vec<Request>>, Condvar)>,
}

impl Server {
    pub fn start(script: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server =
            Self { url, script: Arc::new(Mutex::new(Arc::new(script))), calls: Arc::default() };
        let serving = server.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let server = serving.clone();
                std::thread::spawn(move || server.serve(socket));
            }
        });
        server
    }

    /// Answers each call with its prompt.
    pub fn echo() -> Self {
        Self::start(|request| Response::text(request.prompt()))
    }

    /// The same, once the gate is open.
    pub fn gated() -> (Self, Gate) {
        let gate = Gate::default();
        let held = gate.clone();
        let echo = move |request: &Request| {
            held.wait();
            Response::text(request.prompt())
        };
        (Self::start(echo), gate)
    }

    /// Answers with each response in turn, and then with the last for ever.
    pub fn replies(responses: impl Into<Vec<Response>>) -> Self {
        let responses = responses.into();
        Self::start(move |request| responses[request.number.min(responses.len() - 1)].clone())
    }

    pub fn rescript(&self, script: impl Fn(&Request) -> Response + Send + Sync + 'static) {
        *self.script.lock().unwrap() = Arc::new(script);
    }

    /// The POST requests so far.
    pub fn calls(&self) -> Vec<Request> {
        self.calls.0.lock().unwrap().clone()
    }

    /// The first user message of each, sorted.
    pub fn prompts(&self) -> Vec<String> {
        let mut prompts: Vec<_> =
            self.calls().iter().map(|call| call.prompt().to_owned()).collect();
        prompts.sort();
        prompts
    }

    pub fn count(&self) -> usize {
        self.calls.0.lock().unwrap().len()
    }

    pub fn wait_for(&self, calls: usize) {
        let (seen, arrived) = &*self.calls;
        let waited =
            arrived.wait_timeout_while(seen.lock().unwrap(), PATIENCE, |seen| seen.len() < calls);
        assert!(!waited.unwrap().1.timed_out(), "call {calls} never came");
    }

    /// Ends when the client goes, which is no concern of the server's.
    fn serve(&self, mut socket: TcpStream) -> Option<()> {
        socket.set_nodelay(true).ok()?;
        let mut reader = BufReader::new(socket.try_clone().ok()?);
        loop {
            let head: Vec<String> = (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let (path, headers) =
                (head.first()?.split(' ').nth(1)?.to_owned(), head.join("\n").to_lowercase());
            let length = headers
                .lines()
                .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            reader.read_exact(&mut body).ok()?;
            let (body, bytes) = (serde_json::from_slice(&body).unwrap_or_default(), body.into());

            let script = self.script.lock().unwrap().clone();
            let mut calls = self.calls.0.lock().unwrap();
            let request =
                Request { path, headers, body, bytes, number: calls.len(), at: Instant::now() };
            if request.headers.starts_with("post") {
                calls.push(request.clone());
                self.calls.1.notify_all();
            }
            drop(calls);

            let response = script(&request);
            let headers: String = response
                .headers
                .iter()
                .map(|(name, value)| format!("{name}: {value}\r\n"))
                .collect();
            let head = format!(
                "HTTP/1.1 {} X\r\n{headers}transfer-encoding: chunked\r\n\r\n",
                response.status
            );
            socket.write_all(head.as_bytes()).ok()?;
            if request.headers.starts_with("head") {
                continue;
            }
            for chunk in response.chunks.iter().filter(|chunk| !chunk.is_empty()) {
                socket
                    .write_all(
                        &[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat(),
                    )
                    .ok()?;
            }
            match response.then.as_str() {
                "close" => socket.write_all(b"0\r\n\r\n").ok()?,
                "hang" => return reader.read(&mut [0]).ok().map(drop),
                _ => return None,
            }
        }
    }
}
