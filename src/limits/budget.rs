//! The run's [`Ledger`], shared by every arbiter.

use super::turnstile::{Turn, Turnstile};
use crate::domain::fault::{Fault, FaultKind};
use crate::domain::ledger::{Ledger, Reservation};
use crate::domain::money::Usd;

pub struct Budget {
    cap: Usd,
    ledger: Turnstile<Ledger>,
}

/// Money set aside for one call. Dropping it settles at `cost`, so no exit path leaks it.
pub struct Hold<'a> {
    budget: &'a Budget,
    pub held: Usd,
    /// `None` if it is not known, which counts as all that was held.
    pub cost: Option<Usd>,
    pub overshoot: Usd,
}

impl Budget {
    pub fn new(cap: Usd, already: Usd, margin: Usd) -> Self {
        Self { cap, ledger: Turnstile::new(Ledger::new(cap, already, margin)) }
    }

    /// Waits for other calls to settle if that could make room.
    pub async fn reserve(&self, worst_case: Usd) -> Result<Hold<'_>, Fault> {
        let look = |ledger: &mut Ledger| match ledger.reserve(worst_case) {
            Reservation::Held(held) => {
                Turn::Pass(Ok(Hold { budget: self, held, cost: None, overshoot: Usd::ZERO }))
            }
            Reservation::Wait => Turn::Wait(None),
            Reservation::Refused { left } => {
                let cap = self.cap;
                let why = format!(
                    "the budget of {cap} has {left} left, and the next call could cost {worst_case}"
                );
                Turn::Pass(Err(Fault::new(FaultKind::OverBudget, why)))
            }
        };
        self.ledger.pass(look).await
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.budget.ledger.change(|ledger| ledger.settle(self.held, self.cost, self.overshoot));
    }
}
