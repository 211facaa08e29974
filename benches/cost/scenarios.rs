//! The same pool with the same load under each monitor, and under none, all at the same time.

use crate::load::Load;
use crate::measure::{self, Periods};
use crate::pool::{Builder, Delivery, Monitor, Pool};
use crate::table;

const CPUS: &str = "NUM_CPUS = 128\nMEMORY = 131072";
const STATIC_SLOTS: &str = "NUM_SLOTS_TYPE_1 = 8
    SLOT_TYPE_1 = cpus=1, gpus=1
    SLOT_TYPE_1_PARTITIONABLE = false
    NUM_SLOTS_TYPE_2 = 120
    SLOT_TYPE_2 = cpus=1, gpus=0
    SLOT_TYPE_2_PARTITIONABLE = false";

pub struct Scenario {
    pub name: &'static str,
    title: &'static str,
    node: Builder,
    load: Load,
    /// A column for each, after those for no monitor and the stock one.
    ours: &'static [(&'static str, Delivery)],
    stock_reports: bool,
}

pub fn all() -> Vec<Scenario> {
    let eight = |each: fn(u32) -> String| {
        Pool::builder().world(&(0..8).map(each).collect::<String>()).config(CPUS)
    };
    let whole = eight(|n| format!("gpu {n}\n"));
    let by_file = &[("Ours", Delivery::File)];
    vec![
        Scenario {
            name: "node",
            title: "8 GPUs, 128 slots, 8 steady jobs",
            node: whole.clone().config(STATIC_SLOTS),
            load: Load::Steady { jobs: 8 },
            ours: by_file,
            stock_reports: true,
        },
        Scenario {
            name: "mig",
            title: "56 MIG instances, 56 steady jobs in dynamic slots",
            node: eight(|n| format!("gpu {n}\nmig {n} 7\n")),
            load: Load::Steady { jobs: 56 },
            ours: by_file,
            stock_reports: false,
        },
        Scenario {
            name: "stream",
            title: "8 GPUs, 128 slots, a stream of 30 to 90 s jobs",
            node: whole.clone().config(STATIC_SLOTS),
            load: Load::GpuStream,
            ours: &[("Ours by file", Delivery::File), ("Ours by ad", Delivery::Ad)],
            stock_reports: true,
        },
        Scenario {
            name: "cpu",
            title: "8 GPUs, a stream of 30 to 90 s CPU jobs in 16 dynamic slots",
            node: whole,
            load: Load::CpuStream,
            ours: &[("Ours, nested", Delivery::File), ("Ours, not nested", Delivery::Ad)],
            stock_reports: true,
        },
    ]
}

impl Scenario {
    /// Returns the title and the table.
    pub fn run(&self, periods: Periods) -> String {
        let node = || {
            let node = self.node.clone().default_intervals().count_collector_updates();
            node.config("NEGOTIATOR_INTERVAL = 20")
        };
        let others = [("No monitor", Monitor::None), ("Stock", Monitor::Stock)]
            .map(|(heading, monitor)| (heading, node().monitor(monitor), false));
        let ours = self.ours.iter().map(|&(heading, delivery)| {
            (heading, node().config_file("90-gpu-monitor.conf").delivery(delivery), true)
        });
        let columns: Vec<_> = std::thread::scope(|scope| {
            let start = |(heading, node, is_ours): (_, Builder, _)| {
                scope.spawn(move || {
                    let pool = node.start();
                    self.load.start(&pool, periods.warm_up + periods.measure);
                    let cost = measure::cost(&pool, periods);
                    self.load.check(&pool, is_ours);
                    (heading, cost)
                })
            };
            let runs: Vec<_> = others.into_iter().chain(ours).map(start).collect();
            runs.into_iter().map(|run| run.join().expect("a pool failed")).collect()
        });
        let jobs_age = matches!(self.load, Load::Steady { .. });
        format!("{}\n\n{}", self.title, table::render(&columns, jobs_age, self.stock_reports))
    }
}
