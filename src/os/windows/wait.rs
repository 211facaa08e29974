//! The one place where the monitor sleeps.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

static LOOKING: Mutex<()> = Mutex::new(());
static NEWS: Condvar = Condvar::new();

/// The things that are worth waking for. Each adds itself with its own `wake_in`.
#[derive(Default)]
pub struct WaitSet<'a>(Vec<Box<dyn Fn() -> bool + 'a>>);

impl<'a> WaitSet<'a> {
    /// Whichever thread makes `is_ready` true has to call `wake` afterwards.
    pub(super) fn add(&mut self, is_ready: impl Fn() -> bool + 'a) {
        self.0.push(Box::new(is_ready));
    }

    /// Returns false if the time ran out.
    pub fn wait(self, longest: Duration) -> bool {
        let is_ready = || self.0.iter().any(|is_ready| is_ready());
        drop(NEWS.wait_timeout_while(lock(&LOOKING), longest, |()| !is_ready()));
        is_ready()
    }
}

/// The caller must hold no lock that an `is_ready` takes.
pub(super) fn wake() {
    // With the lock, this cannot fall between a look that found nothing and the sleep after it.
    let _looking = lock(&LOOKING);
    NEWS.notify_all();
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
