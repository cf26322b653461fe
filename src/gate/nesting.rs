//! Noticing that a call meets the same gate again: in a second layer, or in a handler.
//!
//! While the inner service of a probe or a paced call runs, its ticket is noted on the thread. What
//! asks the gate meanwhile is part of that call. Healthy calls need none of this.

use std::{cell::RefCell, sync::Arc};

use super::Gate;
use crate::{
    machine::{Role, Ticket},
    sync::per_thread,
};

per_thread! {
    /// The address of each gate whose call is running, outermost first, with that call's ticket.
    static RUNNING: RefCell<Vec<(usize, Ticket)>> = const { RefCell::new(Vec::new()) };
}

/// Marks a call as running on this thread until it is dropped.
pub(crate) struct Scope(());

impl Drop for Scope {
    fn drop(&mut self) {
        RUNNING.with(|running| running.borrow_mut().pop());
    }
}

impl Gate {
    #[inline]
    pub(crate) fn scope(&self, ticket: Ticket) -> Option<Scope> {
        if ticket.is(Role::Ordinary) { None } else { note_running(self.address(), ticket) }
    }

    /// The ticket of the call that is running on this thread, if the gate admitted it.
    #[inline]
    pub(super) fn outer_ticket(&self) -> Option<Ticket> {
        let find = |running: &RefCell<Vec<(usize, Ticket)>>| {
            Some(running.borrow().iter().rfind(|(gate, _)| *gate == self.address())?.1)
        };
        RUNNING.try_with(find).ok()?.filter(|ticket| !ticket.is(Role::Uncounted))
    }

    #[inline]
    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

#[cold]
fn note_running(gate: usize, ticket: Ticket) -> Option<Scope> {
    RUNNING.try_with(|running| running.borrow_mut().push((gate, ticket))).ok()?;
    Some(Scope(()))
}
