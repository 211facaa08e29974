//! The ioctls that each monitor makes through NVIDIA's own NVML, for each GPU.

use crate::ioctl_cost::{Asker, MIG, NO_JOB, OLD_JOB, Row, SHORT_JOBS, YOUNG_JOB};
use crate::real_nvml::Rates;

const HEADING: &str = "Ioctls a minute for each GPU, on NVML 550. Lists are those of process lists.

| Load | Stock | Lists | This monitor | Lists | `nvidia-smi pmon` | Lists | Target | Lists | Met |
|---|--:|--:|--:|--:|--:|--:|--:|--:|---|
";

/// Runs all the pools at once, and counts for at most so many minutes.
pub fn table(minutes: u64) -> String {
    let scenarios = [&NO_JOB, &YOUNG_JOB, &SHORT_JOBS, &OLD_JOB, &MIG];
    let counts = std::thread::scope(|scope| {
        let askers = [Asker::Stock, Asker::Ours, Asker::Pmon];
        let runs =
            scenarios.map(|it| askers.map(|asker| scope.spawn(move || it.run(asker, minutes))));
        runs.map(|runs| runs.map(|run| run.join().expect("a pool failed")))
    });
    let mut table = HEADING.to_owned();
    for (scenario, counts) in scenarios.iter().zip(counts) {
        for (card, row) in scenario.rows.iter().enumerate() {
            table += &line(row, counts.each_ref().map(|rates| rates[card]));
        }
    }
    table
}

fn line(row: &Row, columns @ [_, ours, _]: [Rates; 3]) -> String {
    let cells = columns.map(|Rates { all, lists }| match all > 0.0 {
        true => format!("{all:.0} | {lists:.0}"),
        false => "gives up |".into(),
    });
    let most_lists = row.most_lists.map(|most| most.to_string()).unwrap_or_default();
    let met = if row.is_met_by(ours) { "yes" } else { "no" };
    format!("| {} | {} | {} | {most_lists} | {met} |\n", row.title, cells.join(" | "), row.most)
}
