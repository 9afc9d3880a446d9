//! An MCP client that speaks JSON-RPC to the real binary.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

pub struct Client {
    server: Child,
    lines: Receiver<String>,
    /// Messages that nobody has asked for yet.
    pub unread: Vec<Value>,
    requests: u64,
    pub instructions: String,
}

impl Client {
    pub fn start(project: &Project, flags: &str) -> Self {
        let mut command = Command::new(binary());
        command.arg("mcp").args(flags.split_whitespace()).current_dir(project.path(""));
        command.env_clear().envs(project.env.clone()).env("CALLSHEET_TIMEOUTS__GRACE", "10ms");
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (out, (sender, lines)) = (BufReader::new(server.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            out.lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        let (unread, requests, instructions) = Default::default();
        let mut client = Self { server, lines, unread, requests, instructions };
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {},
            "clientInfo": {"name": "test", "version": "1"}});
        let id = client.request("initialize", hello);
        client.instructions = client.answer(id)["result"]["instructions"].as_str().unwrap().into();
        client.notify("notifications/initialized", json!({}));
        client
    }

    fn send(&mut self, message: Value) {
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        self.requests += 1;
        self.send(
            json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params}),
        );
        self.requests
    }

    /// The first such message. Every line on the way must be JSON.
    pub fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.unread.iter().position(&is_wanted) {
                return self.unread.remove(at);
            }
            let line = self.lines.recv_timeout(Duration::from_mins(2)).expect("an answer");
            self.unread.push(serde_json::from_str(&line).unwrap());
        }
    }

    pub fn answer(&mut self, id: u64) -> Value {
        self.receive(|message| message["id"] == id)
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    #[track_caller]
    pub fn finish(&mut self, id: u64) -> Value {
        let answer = self.answer(id);
        assert_eq!(answer["result"]["isError"], false, "{answer:#}");
        answer["result"]["structuredContent"].clone()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.finish(id)
    }

    /// Asserts that the call is a tool error which says `why`, and what to do.
    #[track_caller]
    pub fn is_refused(&mut self, tool: &str, arguments: Value, why: &str) {
        let id = self.begin(tool, arguments.clone());
        let result = &self.answer(id)["result"];
        let said = result["content"][0]["text"].as_str().unwrap_or_default();
        let is_helpful = said.contains(why) && said.contains("next");
        assert!(result["isError"] == true && is_helpful, "{arguments}: no {why:?} in {result:#}");
    }

    /// The run's status, once it has stopped.
    #[track_caller]
    pub fn wait(&mut self, run: &Value) -> Value {
        self.call("status", json!({"run": run, "wait_seconds": 100}))
    }

    /// Sends the signal, or else closes its input. Returns its exit code.
    pub fn leave(mut self, signal: Option<Signal>) -> Option<i32> {
        let input = self.server.stdin.take();
        match signal {
            Some(signal) => kill_process(Pid::from_child(&self.server), signal).unwrap(),
            None => drop(input),
        }
        self.server.wait().unwrap().code()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
