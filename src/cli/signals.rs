//! Ctrl-C and SIGTERM end the command at once, unless it has something to save first.
//!
//! A hang-up is left alone, so that `nohup` works.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};

use ttft_report as report;

static PENDING: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static CAUGHT: AtomicUsize = AtomicUsize::new(0);
static IS_DEFERRED: AtomicBool = AtomicBool::new(false);

pub fn watch() {
    // A failure to register is ignored: without a handler, only the clean-up is lost.
    for signal in [SIGINT, SIGTERM] {
        let _ = signal_hook::flag::register_usize(signal, Arc::clone(&PENDING), signal as usize);
    }
    let _ = std::thread::Builder::new().spawn(|| {
        loop {
            // A command that has something to save gets one signal's grace.
            let signal = PENDING.swap(0, Ordering::Relaxed);
            if signal > 0 && (CAUGHT.swap(signal, Ordering::Relaxed) > 0 || !IS_DEFERRED.load(Ordering::Relaxed)) {
                report::exit_tidily(128 + signal as i32);
            }
            if signal > 0 {
                super::note("The work so far is being finished and saved. A second Ctrl-C ends the command at once.\n");
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    });
}

/// Stops the first signal from ending the process. The command must then check `caught` and end itself.
pub fn defer() {
    IS_DEFERRED.store(true, Ordering::Relaxed);
}

/// The exit status that stands for the signal, if one has come.
pub fn caught() -> Option<u8> {
    Some(CAUGHT.load(Ordering::Relaxed)).filter(|&signal| signal > 0).map(|signal| 128 + signal as u8)
}
