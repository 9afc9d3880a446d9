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
    /// `held`, less what earlier overshoots have taught the ledger to add.
    pub worst_case: Usd,
    /// `None` if it is not known, which counts as all that was held.
    pub cost: Option<Usd>,
    pub overshoot: Usd,
}

impl Budget {
    pub fn new(cap: Usd, already: Usd, margin: Usd) -> Self {
        Self { cap, ledger: Turnstile::new(Ledger::new(cap, already, margin)) }
    }

    /// Waits for other calls to settle if that could make room. With `shares`, it holds up to that
    /// part of what is left, if that is more than `worst_case`.
    pub async fn reserve(&self, worst_case: Usd, shares: Option<u64>) -> Result<Hold<'_>, Fault> {
        let reserve = |ledger: &mut Ledger| match shares {
            Some(shares) => ledger.reserve_slice(worst_case, shares),
            None => ledger.reserve(worst_case),
        };
        let look = |ledger: &mut Ledger| match reserve(ledger) {
            Reservation::Held(held) => {
                let worst_case = held - ledger.margin();
                Turn::Pass(Ok(Hold {
                    budget: self,
                    held,
                    worst_case,
                    cost: None,
                    overshoot: Usd::ZERO,
                }))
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
