//! Builds the fake NVIDIA driver and scripts it. See tests/fake_driver/README.md.

#![allow(dead_code)]

#[path = "../fake_driver/directive.rs"]
mod directive;
#[path = "../fake_driver/functions.rs"]
mod functions;
#[path = "../fake_driver/keys.rs"]
mod keys;

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::UNIX_EPOCH;
use tempfile::TempDir;

/// Which driver generation's symbols the library has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    Current,
    R450,
    R535Early,
    V3Only,
    Bare,
}

/// A directory for `LD_LIBRARY_PATH`, with `libnvidia-ml.so.1`, `libcuda.so.1` and `libcuda.so`.
pub fn library_dir(build: Build) -> PathBuf {
    const NAMES: [&str; 5] = ["current", "r450", "r535-early", "v3-only", "bare"];
    static DIRS: [OnceLock<PathBuf>; 5] = [const { OnceLock::new() }; 5];
    DIRS[build as usize].get_or_init(|| compile(NAMES[build as usize])).clone()
}

fn compile(build: &str) -> PathBuf {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fake_driver");
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let dir = cache.join(format!("fake-driver-{build}-{:016x}", digest(&sources)));
    if dir.exists() {
        return dir;
    }
    fs::create_dir_all(cache).unwrap();
    let staging = tempfile::tempdir_in(cache).unwrap();
    let library = staging.path().join("libnvidia-ml.so.1");
    compile_library("fake_driver", &[&format!("--cfg=build=\"{build}\"")], &library);
    // With one inode the loader maps one copy, so that NVML sees CUDA's contexts.
    for name in ["libcuda.so.1", "libcuda.so"] {
        fs::hard_link(&library, staging.path().join(name)).unwrap();
    }
    chmod(staging.path(), 0o755);
    // The rename is atomic, and fails only if another process finished the same build first.
    if let Err(error) = fs::rename(staging.path(), &dir) {
        assert!(dir.exists(), "cannot make {}: {error}", dir.display());
    }
    dir
}

/// Builds `fake_amd` or `fake_kernel`, unless that has been done since any of the fakes changed.
pub fn preload_library(name: &str) -> PathBuf {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let digests = ["fake_driver", "fake_amd", "fake_kernel"].map(|it| digest(&tests.join(it)));
    let library = cache.join(format!("{name}-{:016x}.so", digests.iter().fold(0, |a, b| a ^ b)));
    if library.exists() {
        return library;
    }
    fs::create_dir_all(cache).unwrap();
    let staging = tempfile::tempdir_in(cache).unwrap();
    let built = staging.path().join("built.so");
    compile_library(name, &[], &built);
    fs::rename(built, &library).unwrap();
    library
}

/// Builds `tests/<name>/lib.rs` into a shared library that any user may load.
pub fn compile_library(name: &str, options: &[&str], library: &Path) {
    let output = Command::new(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
        .args(["-O", "--edition=2024", "--crate-type=cdylib", "--crate-name", name])
        .args(["--cap-lints=allow", "-Cpanic=abort", "-Cstrip=debuginfo"])
        .args(options)
        .arg(format!("{}/tests/{name}/lib.rs", env!("CARGO_MANIFEST_DIR")))
        .arg("-o")
        .arg(library)
        .output()
        .expect("cannot run rustc");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "cannot build {name}:\n{errors}");
    chmod(library, 0o755);
}

pub fn digest(sources: &Path) -> u64 {
    let paths = fs::read_dir(sources).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension() == Some("rs".as_ref())).collect();
    paths.sort();
    let mut hasher = DefaultHasher::new();
    for path in paths {
        fs::read(path).unwrap().hash(&mut hasher);
    }
    hasher.finish()
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// A scripted machine. A process sees it when `FAKE_GPU_DIR` is its `dir()`.
pub struct World {
    dir: PathBuf,
    temporary: Option<TempDir>,
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl World {
    /// A machine without GPUs, in a directory that is removed on drop.
    pub fn new() -> Self {
        let temporary = tempfile::tempdir().unwrap();
        chmod(temporary.path(), 0o755);
        let mut world = Self::at(temporary.path());
        world.temporary = Some(temporary);
        world
    }

    /// The machine in `dir`, which is made if need be and is never removed.
    pub fn at(dir: impl AsRef<Path>) -> Self {
        let dir = dir.as_ref().to_path_buf();
        fs::create_dir_all(&dir).unwrap();
        for path in [dir.join("world"), dir.join("calls")] {
            match File::create_new(&path) {
                Ok(_) => chmod(&path, 0o666),
                Err(error) => assert_eq!(error.kind(), ErrorKind::AlreadyExists, "{path:?}"),
            }
        }
        Self { dir, temporary: None }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Applies a directive now. Panics if it is not a valid one.
    #[track_caller]
    pub fn set(&self, directive: &str) {
        self.set_in(0.0, directive);
    }

    /// Applies a directive `seconds` from now, which may be negative.
    #[track_caller]
    pub fn set_in(&self, seconds: f64, directive: &str) {
        self.set_at(now() + seconds, directive);
    }

    /// Applies a directive at a Unix time.
    #[track_caller]
    pub fn set_at(&self, time: f64, directive: &str) {
        assert!(!directive.contains('\n'), "one directive at a time: {directive:?}");
        if let Err(error) = directive::parse(directive) {
            panic!("bad directive {directive:?}: {error}");
        }
        let mut file = File::options().append(true).open(self.dir.join("world")).unwrap();
        // One write, so that concurrent writers do not mix their lines.
        file.write_all(format!("{time:.6} {directive}\n").as_bytes()).unwrap();
    }

    /// Calls so far by all processes, for each function that has been called.
    pub fn calls(&self) -> BTreeMap<String, u64> {
        let mut calls = self.counters();
        calls.remove("context");
        calls
    }

    /// How many CUDA contexts have ever been made.
    pub fn contexts(&self) -> u64 {
        self.counters().remove("context").unwrap_or(0)
    }

    fn counters(&self) -> BTreeMap<String, u64> {
        let bytes = fs::read(self.dir.join("calls")).unwrap();
        let records = bytes.chunks_exact(64).map(|record| {
            let (name, count) = record.split_at(56);
            let name = String::from_utf8_lossy(name).trim_end_matches('\0').to_owned();
            (name, u64::from_ne_bytes(count.try_into().unwrap()))
        });
        records.filter(|&(_, count)| count > 0).collect()
    }
}

/// The Unix time.
pub fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as f64 / 1e6
}

pub fn uuid(n: usize) -> String {
    format!("GPU-a0c0de{n:02x}-0000-4000-8000-0000000000{n:02x}")
}

/// The id that `condor_gpu_discovery` gives GPU `n` by default.
pub fn short_id(n: usize) -> String {
    format!("GPU-a0c0de{n:02x}")
}

/// Instance `i` of GPU `n`'s first MIG layout.
pub fn mig_uuid(n: usize, i: usize) -> String {
    mig_uuid_of(n, i, 0)
}

pub fn mig_uuid_of(n: usize, i: usize, generation: usize) -> String {
    format!("MIG-b0c0{n:02x}{i:02x}-0000-4000-8000-0000000000{generation:02x}")
}
