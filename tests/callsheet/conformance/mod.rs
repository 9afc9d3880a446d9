//! One suite that every runner must pass, through the real binary against a scripted model.
//!
//! A runner's file describes it as a [`Backend`], and `conformance!` makes a test of each case.

/// `conformance!(#[ignore = "needs it"] Runner)` runs every case. For a runner to which some cannot
/// apply, list the others: `conformance!(Runner: a_turn, an_api_error)`.
macro_rules! conformance {
    ($(#[$attribute:meta])? $backend:ident) => {
        conformance!($(#[$attribute])? $backend: a_turn, a_resumed_turn, a_shaped_answer,
            an_approval, a_denial, permissions_that_ask_nobody, an_api_error, a_cancelled_call,
            a_cancelled_command, a_prompt_stays_text, a_missing_program);
    };
    ($(#[$attribute:meta])? $backend:ident: $case:ident $(, $others:ident)* $(,)?) => {
        #[test]
        $(#[$attribute])?
        fn $case() {
            crate::conformance::cases::$case(&$backend);
        }
        conformance!($(#[$attribute])? $backend: $($others),*);
    };
    ($(#[$attribute:meta])? $backend:ident:) => {};
}

mod acp;
mod aider;
mod anthropic;
mod cases;
mod claude_code;
#[cfg(feature = "server")]
mod claude_code_as_client;
mod claude_code_stand_in;
mod codex;
mod openai;
mod responses;
mod subprocess;

use std::path::Path;

use crate::support::*;

/// The input and output tokens that every scripted reply must report.
pub const TOKENS: (u64, u64) = (10, 5);

/// A runner, and how its model speaks. Replies depend on what a request holds, never on how many
/// came before it, since programs retry and make calls of their own.
pub trait Backend: Sync {
    /// The lines of its `[models.NAME]` table, with no `command` unless it cannot do without.
    fn settings(&self, server: &Server) -> String;

    /// Adds the variables and files that it needs. `MODEL_KEY` already holds a dummy key.
    fn prepare(&self, project: Project, _server: &Server) -> Project {
        project
    }

    /// The model answers with this text.
    fn says(&self, request: &Request, text: &str) -> Response;

    /// The model gives this object as the answer that `--returns` asked for.
    fn returns(&self, request: &Request, json: &str) -> Response {
        self.says(request, json)
    }

    /// The model calls the tool that writes a file in the working directory.
    fn writes(&self, request: &Request, path: &Path, content: &str) -> Response;

    /// The model calls the tool that runs a line of shell.
    fn runs(&self, request: &Request, command: &str) -> Response;

    /// Whether the newest thing in the conversation is a tool's result.
    fn follows_a_tool(&self, request: &Request) -> bool;

    /// The API turns the request down for good.
    fn fails(&self, message: &str) -> Response {
        Response::error(400, message)
    }

    /// What one model call of [`TOKENS`] costs, in dollars, if that can be known.
    fn cost_of_a_call(&self) -> Option<f64>;

    /// Whether it reports tokens.
    fn counts_tokens(&self) -> bool {
        true
    }

    /// The id of the program's own session, if it keeps one and its requests show it.
    fn session_of(&self, _request: &Request) -> Option<String> {
        None
    }

    /// For an outside agent: part of the advice on how to install it.
    fn how_to_install(&self) -> &str {
        unimplemented!("it is no program, so leave `a_missing_program` out")
    }

    /// What `ask` needs besides, such as `--tools` for a model that brings none.
    fn flags(&self) -> &str {
        ""
    }
}

/// Puts the real programs that `.ci/run` installs first on the path.
pub fn with_real_programs(project: Project) -> Project {
    let programs = std::env::var("TEST_PROGRAMS").expect("TEST_PROGRAMS is not set; run .ci/run");
    project.with("PATH", &format!("{programs}:{}", std::env::var("PATH").unwrap()))
}

/// A project whose default model is the backend, served by a script.
pub struct Stage {
    pub server: Server,
    pub project: Project,
    backend: &'static dyn Backend,
}

impl Stage {
    /// Until it is given another script, the model says "Hello there."
    pub fn new(backend: &'static dyn Backend) -> Self {
        let server = Server::start(|request| backend.says(request, "Hello there."));
        let project = Project::bare()
            .with("MODEL_KEY", KEY)
            .with("CALLSHEET_MODEL", "tested")
            .with("CALLSHEET_RETRY__INITIAL_DELAY", "1ms")
            .with("CALLSHEET_RETRY__MAX_ATTEMPTS", "2");
        let stage = Self { project: backend.prepare(project, &server), server, backend };
        stage.configure(&backend.settings(&stage.server));
        stage
    }

    /// Replaces the lines of the model's table.
    pub fn configure(&self, settings: &str) {
        self.project.configure(&format!("[models.tested]\n{settings}"));
    }

    pub fn start(&self, arguments: &str) -> Running {
        self.project.start(&format!("ask {} {arguments}", self.backend.flags()))
    }

    pub fn ask(&self, arguments: &str) -> Finished {
        self.start(arguments).finish()
    }

    /// The model makes this call whenever it is spoken to, and says "Done." to its result.
    pub fn calls_a_tool(&self, call: impl Fn(&Request) -> Response + Send + Sync + 'static) {
        let backend = self.backend;
        self.server.rescript(move |request| match backend.follows_a_tool(request) {
            true => backend.says(request, "Done."),
            false => call(request),
        });
    }

    /// The model tries to write "text" to `note.txt`.
    pub fn writes_a_note(&self) {
        let (backend, path) = (self.backend, self.project.path("note.txt"));
        self.calls_a_tool(move |request| backend.writes(request, &path, "text\n"));
    }

    /// The requests that hold this text anywhere.
    pub fn requests_with(&self, text: &str) -> Vec<Request> {
        self.server.calls().into_iter().filter(|request| holds(request, text)).collect()
    }
}

pub fn holds(request: &Request, text: &str) -> bool {
    request.body.to_string().contains(text)
}
