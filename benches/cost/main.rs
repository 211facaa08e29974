//! What a monitor costs a node: `cargo bench --bench cost [-- SCENARIO... WARM_UP MEASURE]`.
//!
//! The scenarios are `node`, `mig` and `scale`, by default all. The two numbers are seconds.
//! `node` and `mig` run real HTCondor pools, and need root.

#[path = "../../tests/support/fake.rs"]
mod fake;
#[path = "../../tests/support/pool.rs"]
mod pool;

mod pools;
mod scale;
mod usage;

use std::time::Duration;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return;
    }
    let mut seconds = arguments.iter().filter_map(|argument| argument.parse().ok());
    // Jobs count as young for five minutes, and the startd advertises all slots every five.
    let [warm_up, measure] =
        [600, 600].map(|default| Duration::from_secs(seconds.next().unwrap_or(default)));
    let named = |scenario: &str| arguments.iter().any(|argument| argument == scenario);
    let wanted = |scenario| named(scenario) || !["node", "mig", "scale"].into_iter().any(named);

    std::thread::scope(|scope| {
        let node = wanted("node").then(|| scope.spawn(|| pools::node(warm_up, measure)));
        let mig = wanted("mig").then(|| scope.spawn(|| pools::mig(warm_up, measure)));
        for table in [node, mig].into_iter().flatten() {
            println!("{}", table.join().expect("a pool failed"));
        }
    });
    if wanted("scale") {
        println!("{}", scale::table());
    }
}
