//! The loop: keys and updates in, frames out. With nobody at work, nothing wakes it.

use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use callsheet::{Error, Result};
use futures_util::FutureExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, Receiver, UnboundedSender};
use tokio::time::{Instant, sleep_until};

use super::app::{App, Effect};
use super::draw::{TICK, draw};
use super::link::{Link, Request, Update};
use super::screen::{Screen, compose};
use crate::cli::signals::Signals;

/// How long after a frame the next may be drawn: for a key, and for the run's news.
const KEY_FRAME: Duration = Duration::from_millis(4);
const NEWS_FRAME: Duration = Duration::from_millis(33);

#[derive(PartialEq)]
pub enum Exit {
    Left,
    Signalled,
}

/// The terminal is as it was when this returns.
pub async fn drive(app: App, link: &mut Link, updates: Receiver<Update>) -> Result<Exit> {
    let (requests, inbox) = mpsc::unbounded_channel();
    tokio::select! {
        error = link.serve(inbox) => Err(error),
        exit = show(app, requests, updates) => {
            exit.map_err(|error| Error::system(error).at("the terminal"))
        }
    }
}

async fn show(
    mut app: App,
    requests: UnboundedSender<Request>,
    mut updates: Receiver<Update>,
) -> io::Result<Exit> {
    let (mut signals, mut screen) = (Signals::listen()?.and_quit()?, Screen::take()?);
    let (mut drawn, mut due) = (Instant::now(), Some(Instant::now()));
    loop {
        for effect in app.take_effects() {
            match effect {
                Effect::Ask(request) => drop(requests.send(request)),
                Effect::Redraw => screen.wipe()?,
                Effect::Leave => return Ok(Exit::Left),
                Effect::Compose(draft) => {
                    let mut terminate = signal(SignalKind::terminate())?;
                    app.on_composed(screen.lend(compose(&draft)).await?);
                    // A Ctrl+C in the editor reaches us too, but was not meant for us.
                    signals = Signals::listen()?.and_quit()?;
                    if terminate.recv().now_or_never().is_some() {
                        return Ok(Exit::Signalled);
                    }
                }
            }
        }
        if due.is_some_and(|due| due <= Instant::now()) {
            let _span = tracing::debug_span!("frame").entered();
            screen.draw(|frame| draw(frame, &mut app, now_ms()))?;
            drawn = Instant::now();
            due = app.view.is_moving().then_some(drawn + TICK);
        }
        // Keys come first, so that no flood of events can keep them waiting.
        let pause = tokio::select! {
            biased;
            () = signals.next() => return Ok(Exit::Signalled),
            key = screen.next_key() => {
                let Some(key) = key else { return Ok(Exit::Signalled) };
                app.on_input(key);
                KEY_FRAME
            }
            Some(first) = updates.recv() => {
                // The link shares this task, so it adds none meanwhile.
                let others = std::iter::from_fn(|| updates.try_recv().ok());
                [first].into_iter().chain(others).for_each(|update| app.on_update(update));
                NEWS_FRAME
            }
            () = sleep_until(due.unwrap_or(drawn)), if due.is_some() => continue,
        };
        due = due.into_iter().chain([drawn + pause]).min();
    }
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
