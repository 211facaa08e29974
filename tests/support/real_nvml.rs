//! NVIDIA's own NVML over the stand-in for its kernel module. See tests/fake_kernel/README.md.

#![allow(dead_code)]

use super::fake::{self, Build, World};
use super::pool::{Builder, Pool, stdout_of};
use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, OnceLock};

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    R535,
    R550,
}

impl Branch {
    pub fn number(self) -> &'static str {
        ["535", "550"][self as usize]
    }

    /// `libnvidia-ml.so.1` and `nvidia-smi`, which are fetched if they are not in the cache.
    fn files(self) -> [PathBuf; 2] {
        static FOLDERS: [OnceLock<PathBuf>; 2] = [const { OnceLock::new() }; 2];
        let folder = FOLDERS[self as usize].get_or_init(|| {
            let setup = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real_nvml/setup.sh");
            stdout_of(setup, Command::new(setup).arg(self.number()).output().unwrap()).into()
        });
        ["libnvidia-ml.so.1", "nvidia-smi"].map(|name| folder.join(name))
    }

    /// A pool on this NVML, with `nvidia-smi` in `/pool/lib`. CUDA is still the fake driver's.
    /// Its `/dev` is its own, so root may load NVML there.
    pub fn pool(self) -> Builder {
        let log = "install -m 666 /dev/null /pool/gpu/ioctls";
        Pool::builder().driver(&self.files(), kernel()).before_start(log)
    }
}

fn kernel() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| fake::preload_library("fake_kernel"));
    &LIBRARY
}

/// A scripted machine with NVIDIA's NVML and the fake driver's CUDA, and no HTCondor.
///
/// Its programs run as `nobody`, since NVML as root makes nodes in `/dev` if it misses them.
/// That user may not be able to reach the build or the cache, so all that they need is copied.
pub struct Machine {
    pub world: World,
}

impl Machine {
    pub fn new(branch: Branch) -> Self {
        let machine = Self { world: World::new() };
        let cuda = fake::library_dir(Build::Current).join("libcuda.so.1");
        for file in branch.files().iter().chain([&cuda, &kernel().to_owned()]) {
            machine.install(file);
        }
        let log = File::create(machine.world.dir().join("ioctls")).unwrap();
        log.set_permissions(Permissions::from_mode(0o666)).unwrap();
        machine
    }

    /// Copies a file into the machine's folder, unless it is there, and returns the copy's path.
    fn install(&self, file: &Path) -> PathBuf {
        let copy = self.world.dir().join(file.file_name().unwrap());
        if !copy.exists() && fs::hard_link(file, &copy).is_err() {
            // A copy made by this process could be held open for writing by another test's child.
            stdout_of("install", Command::new("install").arg(file).arg(&copy).output().unwrap());
        }
        copy
    }

    /// Runs a copy of `program`, in a process group of its own, with its output piped.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let dir = self.world.dir();
        let mut command = Command::new(self.install(program.as_ref()));
        command.uid(NOBODY).gid(NOBODY).process_group(0).current_dir(dir).env_clear();
        command.envs(["PATH", "LD_LIBRARY_PATH", "FAKE_GPU_DIR"].map(|name| (name, dir)));
        command.env("LD_PRELOAD", self.install(kernel()));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// What `nvidia-smi` prints, whether it succeeds or not.
    pub fn smi(&self, arguments: &str) -> String {
        let output = self.command("nvidia-smi").args(arguments.split_whitespace()).output();
        String::from_utf8_lossy(&output.unwrap().stdout).into()
    }
}

/// Ioctls a minute.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    pub all: f64,
    /// Those of process lists.
    pub lists: f64,
}

/// The ioctls of all processes for card `n` between two Unix times. Those that are for no card,
/// such as a new client's, count for each.
pub fn ioctls(world: &World, n: u8, from: f64, to: f64) -> Rates {
    let log = BufReader::new(File::open(world.dir().join("ioctls")).unwrap());
    let (mut all, mut lists) = (0.0, 0.0);
    for line in log.lines().map(Result::unwrap) {
        // The last line may be half written.
        let [micros, _pid, card, kind, _number, _status] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let time = micros.parse::<f64>().unwrap() / 1e6;
        if (from..to).contains(&time) && (card == "-" || card.parse() == Ok(n)) {
            all += 1.0;
            lists += f64::from(kind == "list");
        }
    }
    let minutes = (to - from).round() / 60.0;
    Rates { all: all / minutes, lists: lists / minutes }
}
