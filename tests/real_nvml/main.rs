//! The monitor on NVIDIA's own NVML, over tests/fake_kernel. Run with `tests/real_nvml/run.sh`.

#[path = "../support/fake.rs"]
mod fake;
#[path = "../support/fake_amd.rs"]
mod fake_amd;
#[allow(dead_code, unused_imports)]
#[path = "../cli/harness.rs"]
mod harness;
#[path = "../support/ioctl_cost.rs"]
mod ioctl_cost;
#[path = "../support/pool.rs"]
mod pool;
#[path = "../support/real_nvml.rs"]
mod real_nvml;
#[allow(dead_code)]
#[path = "../cli/startd.rs"]
mod startd;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../pool/work.rs"]
mod work;

mod node;

mod asking;
mod batch_jobs;
mod busy_seconds;
mod compare;
mod figures;
mod health;
mod mig;
