//! Stops work in a program that must live on, such as a notebook. The `ttft` command simply exits instead.
//!
//! Long loops call `check`, which unwinds to `Interrupt::guard` as a panic would, but prints no message. So the
//! functions in between need not know about interrupts. Whatever they hold, such as a staging folder, is dropped.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local! {
    static HEEDED: RefCell<Option<Interrupt>> = const { RefCell::new(None) };
}

/// A flag that asks work to stop. All clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Asks the work to stop. Any thread may call this method.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether the work is to stop.
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Runs `work` and returns its result, or `None` if the work was stopped.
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

/// Returns a start handler for a thread pool. The handler makes the pool's threads heed this thread's interrupt.
pub fn heirs() -> impl Fn(usize) + Send + Sync + 'static {
    let heeded = HEEDED.with_borrow(Clone::clone);
    move |_| HEEDED.set(heeded.clone())
}
