//! The monitor on NVIDIA's own NVML, over tests/fake_kernel. Run with `tests/real_nvml/run.sh`.

#[path = "../support/fake.rs"]
mod fake;
#[path = "../support/fake_amd.rs"]
mod fake_amd;
#[allow(dead_code, unused_imports)]
#[path = "../cli/harness.rs"]
mod harness;
#[path = "../support/pool.rs"]
mod pool;
#[path = "../support/real_nvml.rs"]
mod real_nvml;
#[allow(dead_code)]
#[path = "../cli/startd.rs"]
mod startd;

mod node;

mod compare;
mod figures;
