//! The spending rule of one run.
//!
//! A call reserves its worst case before it is sent and settles when its cost is known, so what
//! has been spent, plus what calls in flight could still cost, never passes the cap. A call whose
//! cost we never learn stays counted in full: the provider may have billed it.

use super::money::Usd;

#[derive(Debug)]
pub struct Ledger {
    cap: Usd,
    /// Spent, or possibly spent, by calls that are over.
    closed: Usd,
    /// Held by calls in flight.
    open: Usd,
    /// The most by which a call has cost more than its worst case, as behind a proxy that adds a
    /// prompt of its own. Later calls reserve this much more.
    margin: Usd,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reservation {
    Held(Usd),
    /// It does not fit now, but may once other calls settle.
    Wait,
    Refused {
        left: Usd,
    },
}

impl Ledger {
    /// `already` is what earlier sittings spent or left unconfirmed, and `margin` what they learned.
    pub fn new(cap: Usd, already: Usd, margin: Usd) -> Self {
        Self { cap, closed: already, open: Usd::ZERO, margin }
    }

    pub fn reserve(&mut self, worst_case: Usd) -> Reservation {
        let amount = worst_case + self.margin;
        if amount.is_zero() || self.closed + self.open + amount <= self.cap {
            self.open += amount;
            Reservation::Held(amount)
        } else if self.closed + amount <= self.cap {
            Reservation::Wait
        } else {
            Reservation::Refused { left: self.cap - self.closed }
        }
    }

    /// As [`Self::reserve`], for a call that can be told how much to spend: one of `shares` of what
    /// is left, but at least `least`.
    pub fn reserve_slice(&mut self, least: Usd, shares: u64) -> Reservation {
        let free = self.cap - self.closed - self.open - self.margin;
        self.reserve((self.cap - self.closed).scaled(1, shares).min(free).max(least))
    }

    pub fn margin(&self) -> Usd {
        self.margin
    }

    /// `cost` is `None` if it is not known. `overshoot` is by how much it passed its worst case.
    pub fn settle(&mut self, held: Usd, cost: Option<Usd>, overshoot: Usd) {
        let cost = cost.unwrap_or(held);
        self.open = self.open - held;
        self.closed += cost;
        self.margin = self.margin.max(overshoot);
    }

    #[cfg(test)]
    pub fn open(&self) -> Usd {
        self.open
    }
}
