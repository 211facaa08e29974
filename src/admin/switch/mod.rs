//! `-switch`: has this node's startd start its GPU monitor afresh, while its jobs run on.

mod change;
mod node;
mod outcome;

use crate::cli::{Exit, SwitchTo};
use crate::os::{self, Signals, complain};
use anyhow::{Context, Result};
use node::Node;
use std::time::Duration;

/// The pace of every wait here, in which each look can be a question to the startd.
const TRY_EVERY: Duration = Duration::from_millis(250);

pub fn run(to: SwitchTo) -> Result<Exit> {
    let fail = |what: &str, error: anyhow::Error| {
        complain(&format!("{what}: {error:#}"));
        Ok(Exit::Failed)
    };
    let node = match Node::take() {
        Ok(node) => node,
        Err(error) => return fail("nothing was changed", error),
    };
    // From here on, a Ctrl-C or a lost terminal does not end us halfway.
    let mut signals = Signals::catch().context("cannot handle signals")?;
    let monitor = match node.choose(to) {
        Ok(monitor) => monitor,
        Err(error) => return fail("nothing was changed", error),
    };
    if node.is_shutting_down() {
        let text = format!("The startd is shutting down. The next will run {}.\n", monitor.program);
        return os::print(&text).map(|()| Exit::Success);
    }
    let outcome = change::start_afresh(&node, &monitor)
        .and_then(|since| outcome::wait(&node, &monitor, since, &mut signals));
    match outcome {
        Ok((exit, text)) => os::print(&text).map(|()| exit),
        Err(error) => fail("the switch is not complete", error),
    }
}

/// Tries until `probe` gives a value, or for `patience`.
fn poll<T>(patience: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let deadline = os::boot_time() + patience;
    loop {
        match probe()? {
            None if os::boot_time() < deadline => std::thread::sleep(TRY_EVERY),
            outcome => return Ok(outcome),
        }
    }
}
