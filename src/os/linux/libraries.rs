//! Where NVIDIA's libraries are.

use std::path::PathBuf;

pub fn nvml() -> PathBuf {
    "libnvidia-ml.so.1".into()
}

/// The names to try, in order.
pub fn cuda() -> Vec<PathBuf> {
    vec!["libcuda.so.1".into(), "libcuda.so".into()]
}
