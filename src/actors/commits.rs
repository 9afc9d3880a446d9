//! Tells engines that their messages are on disk.
//!
//! Each arbiter has one task that watches the journal and wakes its own engines, so a commit costs
//! one wake between threads per arbiter, however many agents were in it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::domain::ids::Seq;
use crate::journal::Committed;

pub type Waiter = Rc<dyn Fn(Seq)>;

thread_local! {
    /// In order, because this thread's appends are.
    static WAITING: RefCell<VecDeque<(Seq, Waiter)>> = const { RefCell::new(VecDeque::new()) };
}

/// Calls `waiter` once `seq` is committed. Must follow the append with no `.await` between.
pub fn when_committed(seq: Seq, waiter: &Waiter) {
    WAITING.with_borrow_mut(|waiting| waiting.push_back((seq, waiter.clone())));
}

/// Serves this arbiter. Returns when the journal can no longer be written.
pub async fn relay(mut committed: Committed) {
    while committed.changed().await.is_ok() {
        let upto = *committed.borrow_and_update();
        WAITING.with_borrow_mut(|waiting| {
            while let Some((seq, waiter)) = waiting.pop_front_if(|(seq, _)| *seq <= upto) {
                waiter(seq);
            }
        });
    }
}
