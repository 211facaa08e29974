//! The part of the driver that is in the kernel: it knows a process by the host's pid, whatever
//! namespace that is in, and ends its load when it exits. It also keeps the truth.

use crate::fake::{self, World};
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Mutex, Once};
use std::thread;

pub const FOLDER: &str = "/node/gpu";
const GPUS: usize = 4;

/// The Unix times at which each load began and ended, by its MiB, which no two jobs share.
static LOADS: Mutex<BTreeMap<u32, (f64, f64)>> = Mutex::new(BTreeMap::new());

pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let world = World::at(FOLDER);
        (0..GPUS).for_each(|gpu| world.set(&format!("gpu {gpu}")));
        let socket = format!("{FOLDER}/socket");
        let listener = UnixListener::bind(&socket).unwrap();
        fs::set_permissions(socket, Permissions::from_mode(0o666)).unwrap();
        thread::spawn(move || {
            for process in listener.incoming() {
                thread::spawn(|| serve(process.unwrap()));
            }
        });
    });
    LOADS.lock().unwrap().clear();
}

/// When the load of so many MiB began and ended.
pub fn times_of(mib: u32) -> Option<(f64, f64)> {
    LOADS.lock().unwrap().get(&mib).copied()
}

fn serve(process: UnixStream) {
    let pid = rustix::net::sockopt::socket_peercred(&process).unwrap().pid.as_raw_nonzero();
    let mut lines = BufReader::new(process).lines();
    let request = lines.next().unwrap().unwrap();
    let [gpu, busy, mib] = request.split(' ').collect::<Vec<_>>()[..] else {
        panic!("a load asked for {request:?}");
    };
    let (world, began) = (World::at(FOLDER), fake::now());
    world.set_at(began, &format!("load {gpu} {pid} {busy} {mib}"));
    assert!(lines.next().is_none());
    let ended = fake::now();
    world.set_at(ended, &format!("end {gpu} {pid}"));
    LOADS.lock().unwrap().insert(mib.parse().unwrap(), (began, ended));
}
