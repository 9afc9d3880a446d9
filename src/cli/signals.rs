//! Ctrl+C, a polite kill, and the loss of the terminal.

use std::io::IsTerminal;

use callsheet::Run;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    kinds: Vec<Signal>,
    pub heard: u32,
}

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        // With a handler in place, passing a limit on file size is a write error and not death.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        // `nohup` works by ignoring the hang-up, which a handler would undo. It also takes standard
        // error off the terminal, and then a hang-up's default of stopping dead loses nothing.
        let hangup = std::io::stderr().is_terminal().then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        Ok(Self { kinds: kinds.map(signal).collect::<Result<_, _>>()?, heard: 0 })
    }

    /// For whoever must tidy up the terminal before any exit.
    #[cfg(feature = "tui")]
    pub fn and_quit(mut self) -> std::io::Result<Self> {
        self.kinds.push(signal(SignalKind::quit())?);
        Ok(self)
    }

    pub async fn next(&mut self) {
        let each = self.kinds.iter_mut().map(|signal| Box::pin(signal.recv()));
        futures_util::future::select_all(each).await;
        self.heard += 1;
    }

    /// The first signal unwinds the run, and any other aborts it.
    pub async fn stop(&mut self, run: &Run) {
        self.next().await;
        if self.heard > 1 { run.abort() } else { run.cancel() }
    }
}
