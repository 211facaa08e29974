//! What a monitor costs a node: `cargo bench --bench cost [-- SCENARIO... WARM_UP MEASURE]`.
//!
//! The scenarios are `node`, `mig`, `stream`, `cpu`, `scale` and `driver`, by default all. The
//! two numbers are seconds. All but `scale` run real HTCondor pools, and need root. `driver` counts
//! ioctls through NVIDIA's own NVML, after the others, and takes no warm-up.

#[path = "../../tests/support/fake.rs"]
mod fake;
#[path = "../../tests/support/fake_amd.rs"]
mod fake_amd;
#[path = "../../tests/support/ioctl_cost.rs"]
mod ioctl_cost;
#[path = "../../tests/support/pool.rs"]
mod pool;
#[path = "../../tests/support/real_nvml.rs"]
mod real_nvml;

mod driver;
mod load;
mod measure;
mod scale;
mod scenarios;
mod table;

use measure::{Periods, YOUTH};
use std::time::Duration;

/// About how long the pools take to start their jobs.
const POOL_START: Duration = Duration::from_secs(60);

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return;
    }
    let mut seconds = arguments.iter().filter_map(|argument| argument.parse().ok());
    // Jobs are steady after ten minutes, and the startd advertises all slots every five.
    let [warm_up, measure] =
        [600, 600].map(|default| Duration::from_secs(seconds.next().unwrap_or(default)));
    let periods = Periods { warm_up, measure };

    let mut scenarios = scenarios::all();
    let named = |name: &str| arguments.iter().any(|argument| argument == name);
    let all = !scenarios.iter().map(|scenario| scenario.name).chain(["scale", "driver"]).any(named);
    scenarios.retain(|scenario| all || named(scenario.name));

    std::thread::scope(|scope| {
        let runs: Vec<_> =
            scenarios.iter().map(|scenario| scope.spawn(move || scenario.run(periods))).collect();
        let scale = (all || named("scale")).then(|| {
            // No rate is measured between the jobs' youth and the end of the warm-up.
            if !runs.is_empty() {
                std::thread::sleep(POOL_START + warm_up.min(YOUTH));
            }
            scale::table()
        });
        for run in runs {
            println!("{}", run.join().expect("a pool failed"));
        }
        scale.iter().for_each(|table| println!("{table}"));
    });
    if all || named("driver") {
        println!("{}", driver::table(measure.as_secs().div_ceil(60).max(1)));
    }
}
