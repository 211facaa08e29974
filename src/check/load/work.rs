//! The load's own side: it makes a context, and works to order.

use super::{Order, Part, Ready, Work};
use crate::check::child::Parent;
use crate::check::cuda::Context;
use crate::check::plan::{STEPS, warm_up};
use crate::check::recording::LaunchTimes;
use crate::model::Probe;
use crate::os::boot_time;
use anyhow::Result;
use std::time::{Duration, Instant};

pub fn serve() -> Result<()> {
    let mut parent = Parent::connect()?;
    let ids: [String; 2] = parent.order()?;
    let (context, ready) = match prepare(&ids.each_ref().map(String::as_str)) {
        Ok(prepared) => prepared,
        Err(fault) => return parent.answer(Probe::<Ready>::Err(fault)),
    };
    parent.answer(Ok(ready))?;
    loop {
        match parent.order()? {
            Order::Play(part) => parent.answer(play(&context, &part))?,
            Order::TimeLaunches(length) => {
                let warmed = time_launches(&context, warm_up(length));
                parent.answer(warmed.and_then(|_| time_launches(&context, length)))?;
            }
        }
    }
}

fn prepare(ids: &[&str]) -> Probe<(Context, Ready)> {
    let context = Context::new(ids)?;
    // The driver puts off some of its work and its allocations until the first launch.
    context.spin(Duration::from_millis(1))?;
    let driver = nvml_wrapper::Nvml::init().and_then(|nvml| nvml.sys_driver_version()).ok();
    let (free_mib, may_be_shared) = (context.free_mib()?, context.may_be_shared);
    Ok((context, Ready { driver, free_mib, may_be_shared }))
}

fn play(context: &Context, part: &Part) -> Probe<Work> {
    if part.allocate_mib > 0 {
        context.allocate(part.allocate_mib)?;
    }
    let step = &STEPS[part.step];
    let (kernel, mut lengths) = (step.loads[part.index].0.kernel(), Vec::new());
    for turn in step.turns(part.index, part.cycles) {
        std::thread::sleep((part.start + turn.start).since(boot_time()));
        let launch = boot_time();
        // A kernel that would run into the next turn is left out, and the truth is the less for it.
        if launch + kernel <= part.start + turn.end {
            context.spin(kernel)?;
            lengths.push(boot_time().since(launch));
        }
    }
    // All the kernels are alike, but a busy host learns late that some have ended. That can only
    // make them seem longer, so the lower quartile stands for them all.
    lengths.sort();
    let each = lengths.get(lengths.len() / 4).copied().unwrap_or_default();
    Ok(Work { kernels: lengths.len() as u32, each })
}

/// Each launch follows the last at once, so that any call of the monitor's falls on one.
fn time_launches(context: &Context, length: Duration) -> Probe<LaunchTimes> {
    let (mut times, end) = (LaunchTimes::new(), Instant::now() + length);
    let mut launch = Instant::now();
    while launch < end {
        context.spin(Duration::ZERO)?;
        *times.entry(three_digits(launch.elapsed().as_nanos() as u64)).or_default() += 1;
        launch = Instant::now();
    }
    Ok(times)
}

fn three_digits(number: u64) -> u64 {
    let step = 10_u64.pow(number.max(1).ilog10().saturating_sub(2));
    (number + step / 2) / step * step
}
