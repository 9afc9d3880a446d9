//! One gate per endpoint, which finds out how many calls at once the endpoint will take.
//!
//! It starts wide open. A 429 shuts it for as long as the server asks, and narrows it to the calls
//! that are still in flight, since those are what the server accepted. It then probes upward, ever
//! more rarely while probes are refused, because each refusal stops everyone.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::turnstile::{Turn, Turnstile};

const PAUSE_IF_NOT_TOLD: Duration = Duration::from_millis(500);
const FIRST_REST: Duration = Duration::from_secs(4);
const LONGEST_REST: Duration = Duration::from_secs(64);

#[derive(Default)]
pub struct Gates(DashMap<String, Arc<Gate>>);

impl Gates {
    pub fn of(&self, endpoint: &str) -> Arc<Gate> {
        self.0.entry(endpoint.to_owned()).or_insert_with(|| Arc::new(Gate::new())).clone()
    }
}

pub struct Gate(Turnstile<Window>, Notify);

/// A place at the endpoint, given back on drop.
pub struct Pass<'a> {
    gate: &'a Gate,
    since: Instant,
}

#[derive(Debug)]
struct Window {
    in_flight: usize,
    limit: usize,
    /// Below this the limit grows with every success, to recover from a spell of refusing all.
    recover_to: usize,
    shut_until: Option<Instant>,
    probe_at: Option<Instant>,
    /// How long to stay at a limit before probing.
    rest: Duration,
    /// By how much the next probe widens.
    stride: usize,
    successes_at_limit: usize,
    /// When the latest success arrived, and when the latest to be sent was sent.
    last_success: Option<(Instant, Instant)>,
}

impl Gate {
    fn new() -> Self {
        Self(Turnstile::new(Window::new()), Notify::new())
    }

    pub async fn enter(&self) -> Pass<'_> {
        let look = |window: &mut Window| {
            let since = Instant::now();
            match window.shut_until.filter(|&until| since < until) {
                None if window.in_flight < window.limit => {
                    window.in_flight += 1;
                    Turn::Pass(Pass { gate: self, since })
                }
                until => Turn::Wait(until),
            }
        };
        self.0.pass(look).await
    }

    /// Returns when it is next shut, which concerns calls that have passed it and wait in a queue.
    #[cfg(feature = "cluster")]
    pub async fn shuts(&self) {
        self.1.notified().await;
    }

    /// Whether any reply has arrived since `then`.
    pub fn answered_since(&self, then: Instant) -> bool {
        self.0.state().last_success.is_some_and(|(arrived, _)| arrived > then)
    }

    /// Whether a call that was sent after `then` has been answered.
    pub fn served_newer_than(&self, then: Instant) -> bool {
        self.0.state().last_success.is_some_and(|(_, sent)| sent > then)
    }
}

impl Pass<'_> {
    pub fn succeeded(self) {
        self.gate.0.state().succeeded(self.since, Instant::now());
    }

    pub fn throttled(self, wait: Option<Duration>) {
        self.gate.0.state().throttled(wait.unwrap_or(PAUSE_IF_NOT_TOLD), Instant::now());
        self.gate.1.notify_waiters();
    }

    /// Its call was never sent, so it is none of those that the server has accepted.
    pub fn recalled(self) {
        let mut window = self.gate.0.state();
        window.limit = window.limit.min(window.in_flight - 1).max(1);
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.gate.0.change(|window| window.in_flight -= 1);
    }
}

impl Window {
    fn new() -> Self {
        Self {
            in_flight: 0,
            limit: usize::MAX,
            recover_to: 0,
            shut_until: None,
            probe_at: None,
            rest: FIRST_REST / 2,
            stride: 1,
            successes_at_limit: 0,
            last_success: None,
        }
    }

    fn throttled(&mut self, wait: Duration, now: Instant) {
        if self.shut_until.is_none_or(|until| until <= now) {
            // The first refusal of a spell. A limit that had been growing is news, so rest briefly.
            self.rest =
                if self.stride > 2 { FIRST_REST } else { (self.rest * 2).min(LONGEST_REST) };
            self.recover_to = self.in_flight / 2;
            (self.stride, self.successes_at_limit) = (1, 0);
        }
        let accepted = self.in_flight - 1;
        self.limit = self.limit.min(accepted).max(1);
        let until = self.shut_until.unwrap_or(now).max(now + wait);
        (self.shut_until, self.probe_at) = (Some(until), Some(until + self.rest));
    }

    fn succeeded(&mut self, sent: Instant, now: Instant) {
        let newest = self.last_success.map_or(sent, |(_, newest)| newest.max(sent));
        self.last_success = Some((now, newest));
        if self.shut_until.is_some_and(|until| sent < until) {
            // It was accepted amid the refusals, so the limit is on calls at once, and we know it.
            self.recover_to = 0;
        } else if self.limit < self.recover_to {
            self.limit += 1;
        } else if self.probe_at.is_some_and(|at| at <= now) && self.in_flight >= self.limit {
            self.successes_at_limit += 1;
            if self.successes_at_limit >= self.limit {
                self.limit += self.stride;
                (self.stride, self.successes_at_limit) = (self.stride * 2, 0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Sends as many of `wanted` calls as the window allows to a server that takes `capacity`.
    /// Returns how many it refused.
    fn round(window: &mut Window, now: &mut Instant, wanted: usize, capacity: usize) -> usize {
        *now = window.shut_until.unwrap_or(*now).max(*now);
        window.in_flight = wanted.min(window.limit);
        let (sent, refused) = (*now, window.in_flight.saturating_sub(capacity));
        for _ in 0..refused {
            window.throttled(SECOND, *now);
            window.in_flight -= 1;
        }
        *now += SECOND / 5;
        for _ in 0..window.in_flight {
            window.succeeded(sent, *now);
        }
        refused
    }

    #[test]
    fn it_settles_at_what_the_server_takes_and_follows_it_upward() {
        let (mut window, mut now) = (Window::new(), Instant::now());
        assert_eq!(round(&mut window, &mut now, 200, 20), 180);
        let refused: usize = (0..100).map(|_| round(&mut window, &mut now, 200, 20)).sum();
        assert!((1..=3).contains(&refused), "it should probe, and rarely: {refused}");
        assert_eq!(window.limit, 20);

        assert!((0..200).all(|_| round(&mut window, &mut now, 200, 1000) == 0));
        assert!(window.limit >= 200, "{window:?}");
    }

    #[test]
    fn it_recovers_quickly_from_a_spell_of_refusing_everything() {
        let (mut window, mut now) = (Window::new(), Instant::now());
        round(&mut window, &mut now, 64, 0);
        assert_eq!(window.limit, 1);
        assert!((0..5).all(|_| round(&mut window, &mut now, 64, 1000) == 0));
        assert_eq!(window.limit, 32);
    }
}
