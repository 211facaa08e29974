//! Reads a busy percentage at random moments between the polls.
//!
//! Polls come at whole seconds, so a load that repeats ten or sixty times a second would be met in
//! the same phase by every one, and could read as idle or as always busy.

use super::files;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// A card in use that has no counter is read this many times after a poll.
const SAMPLES_PER_POLL: u32 = 4;
/// Each reading has a random moment in a stretch of this length. The last ends before the next poll.
const SAMPLE_EVERY: Duration = Duration::from_millis(245);

#[derive(Default)]
pub struct Sampler {
    /// One that is stuck in a read gets no successor.
    thread: Option<JoinHandle<()>>,
    percents: Arc<Mutex<Vec<u64>>>,
}

impl Sampler {
    /// What has been read since the last call.
    pub fn take(&mut self) -> Vec<u64> {
        self.percents.lock().map(|mut all| std::mem::take(&mut *all)).unwrap_or_default()
    }

    /// Reads `file` a few times within the next second, which is too soon for the card to suspend.
    pub fn start(&mut self, file: PathBuf) {
        if self.thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return;
        }
        let percents = self.percents.clone();
        let sample = move || {
            let mut rest = 0.0;
            for _ in 0..SAMPLES_PER_POLL {
                let moment = fastrand::f64();
                thread::sleep(SAMPLE_EVERY.mul_f64(rest + moment));
                rest = 1.0 - moment;
                let Ok(percent) = files::number(&file) else { return };
                percents.lock().into_iter().for_each(|mut all| all.push(percent));
            }
        };
        self.thread = thread::Builder::new().spawn(sample).ok();
    }
}
