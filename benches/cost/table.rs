//! The Markdown table of one scenario.

use crate::measure::{Cost, Rates};

/// Milliseconds a minute that make one percent of a core.
const ONE_PERCENT: f64 = 600.0;

/// The first two columns are those for no monitor and the stock one.
pub fn render(columns: &[(&str, Cost)], jobs_age: bool, stock_reports: bool) -> String {
    let headings: Vec<_> = columns.iter().map(|column| column.0).collect();
    let mut table =
        format!("| | {} |\n|---|{}\n", headings.join(" | "), "--:|".repeat(columns.len()));

    let steady: Vec<_> = columns.iter().map(|column| &column.1.steady).collect();
    table += &cpu_rows("", &steady, stock_reports);
    table += &row("Collector updates/min", &steady, 0, |rates| rates.updates);
    table += &row("Driver calls/min", &steady, 0, |rates| rates.calls);
    table += &row("Slow driver calls/min", &steady, 0, |rates| rates.slow_calls);
    table += &row("Monitor's wake-ups/min", &steady, 0, |rates| rates.monitor.wakeups);
    table += &row("Monitor's anonymous memory, KiB", &steady, 0, |r| r.monitor.anonymous_kib);
    table += &row("Monitor's resident memory, KiB", &steady, 0, |r| r.monitor.resident_kib);
    if jobs_age {
        let young: Vec<_> = columns.iter().map(|column| &column.1.young).collect();
        table += &cpu_rows("Young jobs: ", &young, stock_reports);
    }
    table
}

fn cpu_rows(prefix: &str, columns: &[&Rates], stock_reports: bool) -> String {
    let startd_added = |rates: &Rates| rates.startd_ms - columns[0].startd_ms;
    let added = |rates: &Rates| rates.monitor.cpu_ms + startd_added(rates);
    let line = |name: &str, decimals, value: &dyn Fn(&Rates) -> f64| {
        let name = match prefix {
            "" => name.to_owned(),
            _ => format!("{prefix}{}{}", name[..1].to_lowercase(), &name[1..]),
        };
        row(&name, columns, decimals, value)
    };
    let mut rows = line("Monitor's CPU with its children, ms/min", 0, &|r| r.monitor.cpu_ms);
    rows += &line("Startd's CPU, ms/min", 0, &|rates| rates.startd_ms);
    rows += &line("Added to no monitor by both, ms/min", 0, &added);
    // A stock monitor that reports nothing adds only noise, which is no basis for a multiple.
    if stock_reports {
        let multiple = |rates: &Rates| added(rates) / added(columns[1]);
        rows += &line("Added, as a multiple of what stock adds", 2, &multiple);
    }
    rows += &line("Startd's added share of a core, %", 2, &|r| startd_added(r) / ONE_PERCENT);
    rows + &line("Startd's longest stretch, ms", 0, &|rates| rates.longest_stretch_ms)
}

fn row(name: &str, columns: &[&Rates], decimals: usize, value: impl Fn(&Rates) -> f64) -> String {
    let cells: Vec<_> =
        columns.iter().map(|rates| format!("{:.decimals$}", value(rates))).collect();
    format!("| {name} | {} |\n", cells.join(" | "))
}
