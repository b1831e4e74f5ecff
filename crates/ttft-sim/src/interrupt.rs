//! Stops work in a program that must live on, such as a notebook. The command just exits.
//!
//! Long loops call `check`, which unwinds to `Interrupt::guard` as a panic would, without its message. So no function
//! in between need know of it, and what they hold, such as a staging folder, is dropped.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local! {
    static HEEDED: RefCell<Option<Interrupt>> = const { RefCell::new(None) };
}

/// Its clones are one and the same.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// From any thread.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether the work is to stop.
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// The work's outcome, or nothing if it was stopped.
    pub fn guard<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let outer = HEEDED.replace(Some(self.clone()));
        let outcome = catch_unwind(AssertUnwindSafe(work));
        HEEDED.set(outer);
        outcome.map_or_else(|panic| if self.is_raised() { None } else { resume_unwind(panic) }, Some)
    }
}

#[cold]
pub fn check() {
    if HEEDED.with_borrow(|heeded| heeded.as_ref().is_some_and(Interrupt::is_raised)) {
        resume_unwind(Box::new(()));
    }
}

/// A start handler by which a pool's threads heed what this thread does.
pub fn heirs() -> impl Fn(usize) + Send + Sync + 'static {
    let heeded = HEEDED.with_borrow(Clone::clone);
    move |_| HEEDED.set(heeded.clone())
}
