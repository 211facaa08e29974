//! A scripted Windows machine, which is a Wine prefix of its own.

pub use crate::scenarios::*;

use crate::fake::World;
use crate::harness::*;
use std::os::unix::{fs::symlink, process::CommandExt};
use std::path::Path;

/// What build.sh has laid out.
pub const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/windows");
pub const WINE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/windows/tools/wine");
pub const MONITOR: &str = r"C:\condor\bin\condor_gpu_monitor.exe";
pub const NVML: &str = "windows/system32/nvml.dll";
/// What starts Wine. In one start of some thousands, a heap at a random address would lie where Windows
/// has its shared page, and the new process would end without a word.
pub const WITH_FIXED_ADDRESSES: [&str; 2] = ["/usr/bin/setarch", "--addr-no-randomize"];
/// No process has this pid, since Wine's are multiples of 4.
pub const NOBODY: u32 = 4243;

/// The second key is a display without a screen, for the stand-in's `desktop`.
const REGISTRY: &str = r#"WINE REGISTRY Version 2
#arch=win64

[Software\\Microsoft\\Windows\\CurrentVersion]
"ProgramFilesDir"="C:\\Program Files"

[System\\CurrentControlSet\\Control\\Video\\{00000000-0000-0000-0000-000000000000}\\0000]
"GraphicsDriver"="null"
"#;

/// Makes `drive` a drive C: with the driver and the monitor, and `drive/wine` its prefix. Wine will
/// be in the folder `wine` when it runs. Its own installation would copy 600 MB.
pub fn lay_out(drive: &Path, wine: &str) {
    for folder in ["wine/dosdevices", "windows/system32", "condor/bin", "condor/log", "work"] {
        fs::create_dir_all(drive.join(folder)).unwrap();
    }
    symlink("../..", drive.join("wine/dosdevices/c:")).unwrap();
    fs::write(drive.join("wine/system.reg"), REGISTRY).unwrap();
    fs::write(drive.join("wine/.update-timestamp"), "disable\n").unwrap();
    for file in fs::read_dir(format!("{WINE}/system32")).unwrap() {
        let name = file.unwrap().file_name();
        let source = Path::new(wine).join("system32").join(&name);
        symlink(source, drive.join("windows/system32").join(name)).unwrap();
    }
    install("nvml.dll", &drive.join(NVML));
    install("nvml.dll", &drive.join("windows/system32/nvcuda.dll"));
    install("zip/condor_gpu_monitor.exe", &drive.join("condor/bin/condor_gpu_monitor.exe"));
}

fn install(built: &str, path: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::copy(format!("{BUILT}/{built}"), path).expect("run tests/platforms/windows/build.sh first");
}

pub fn environment(drive: &str, wine: &str) -> [(&'static str, String); 7] {
    [
        ("WINEPREFIX", format!("{drive}/wine")),
        ("WINESERVER", format!("{wine}/usr/lib/wine/wineserver")),
        ("WINEDEBUG", "-all".into()),
        // The server's socket goes there.
        ("TMPDIR", format!("{drive}/wine")),
        ("LD_LIBRARY_PATH", format!("{wine}/usr/lib/x86_64-linux-gnu")),
        ("FAKE_GPU_DIR", r"C:\".into()),
        ("WINEPATH", r"C:\on-path".into()),
    ]
}

/// The node's folder is `C:\`. Programs start in `C:\work`, with `C:\on-path` on their `PATH`.
pub struct Windows(Node);

impl std::ops::Deref for Windows {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl Windows {
    /// `script` has held for a minute already. See [`Node::set`].
    pub fn new(script: &str) -> Self {
        let node = Self(Node { world: World::new() });
        lay_out(node.world.dir(), WINE);
        node.set_at(now() - 60.0, script);
        node
    }

    /// Copies a file of build.sh's to a path below `C:\`.
    pub fn install(&self, built: &str, path: &str) {
        install(built, &self.path(path));
    }

    fn wine(&self, program: &str) -> Command {
        let [setarch, option] = WITH_FIXED_ADDRESSES;
        let mut command = Command::new(setarch);
        command.args([option, &format!("{WINE}/usr/lib/wine/{program}")]);
        command.env_clear().envs(environment(self.world.dir().to_str().unwrap(), WINE));
        command.current_dir(self.path("work")).process_group(0).stdin(Stdio::null());
        command
    }

    pub fn program(&self, program: &str) -> Command {
        // A server that a program started would keep that program's pipes open. This one stays for
        // a minute after the last program, and a second one just exits.
        self.wine("wineserver").arg("-p60").stderr(Stdio::null()).status().unwrap();
        let mut command = self.wine("wine64");
        command.arg(program).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Starts the monitor by hand. End it with [`interrupt`], as a kill can leave a loader behind.
    pub fn start(&self, arguments: &str) -> Monitor {
        let mut command = self.program(MONITOR);
        command.args(arguments.split_whitespace());
        Monitor::spawn(command)
    }

    /// A fast stream of JSON.
    pub fn json(&self, arguments: &str) -> Monitor {
        self.start(&format!("{FAST} -json {arguments}"))
    }

    /// Runs a mode that ends by itself, with time to spare for a busy host.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        self.start(&format!("-call-timeout 20s {arguments}")).finish()
    }

    /// The Linux pids of this machine's monitors and workers.
    pub fn monitor_processes(&self) -> Vec<u32> {
        let program = self.path("condor/bin/condor_gpu_monitor.exe");
        let runs_it = |pid: &u32| {
            let maps = fs::read_to_string(format!("/proc/{pid}/maps"));
            maps.is_ok_and(|maps| maps.contains(program.to_str().unwrap()))
        };
        all_pids().filter(runs_it).collect()
    }

    /// Ends this machine's server and all its programs, and any loader that is left behind.
    ///
    /// If a new process is terminated before the server has answered its first request, Wine's loader
    /// waits for that answer for ever. It has loaded no program, but keeps its parent's stderr open,
    /// and the server does not know its pid.
    pub fn shut_down(&self) {
        for option in ["--kill", "--wait"] {
            self.wine("wineserver").arg(option).status().unwrap();
        }
        let prefix = format!("WINEPREFIX={}\0", self.path("wine").display());
        let is_ours = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/environ")).is_ok_and(|it| it.contains(&prefix))
        };
        for pid in all_pids().filter(is_ours) {
            // SAFETY: kill takes plain numbers. It fails for a process that has just ended.
            unsafe { libc::kill(pid as i32, libc::SIGKILL) };
        }
    }
}

impl Drop for Windows {
    fn drop(&mut self) {
        self.shut_down();
    }
}

/// Presses Ctrl-C, which is what Wine makes of SIGINT.
#[track_caller]
pub fn interrupt(monitor: &mut Monitor) -> Outcome {
    signal(monitor.pid(), SIGINT);
    monitor.finish().expect(0)
}
