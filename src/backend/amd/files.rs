//! Reads the driver's files, each with a deadline.
//!
//! A read can wait on a card's firmware for ever, and nothing interrupts it. So another thread
//! makes it, and is left behind if it is late.

use crate::backend::Calls;
use crate::model::{Fault, FaultKind, Probe};
use crate::tuning::amd::READ_DEADLINE;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak, mpsc};

/// The longest file, which lists bad memory pages, has a tenth of this when a card is given up.
const MOST_BYTES: u64 = 512 << 10;

type Task = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Files {
    thread: Option<mpsc::Sender<Task>>,
    /// The reads that were left behind. Each holds its token until it returns.
    late: BTreeMap<PathBuf, Weak<()>>,
}

impl Files {
    pub fn bytes(&mut self, path: &Path, calls: &mut Calls) -> Probe<Vec<u8>> {
        self.run(path, calls, bytes)
    }

    pub fn text(&mut self, path: &Path, calls: &mut Calls) -> Probe<String> {
        self.run(path, calls, text)
    }

    pub fn number(&mut self, path: &Path, calls: &mut Calls) -> Probe<u64> {
        self.run(path, calls, number)
    }

    /// Calls `read` with `path`, unless an earlier call with that path has still not returned.
    pub fn run<T: Send + 'static>(
        &mut self,
        path: &Path,
        calls: &mut Calls,
        read: impl FnOnce(&Path) -> Probe<T> + Send + 'static,
    ) -> Probe<T> {
        let no_answer = || fault(FaultKind::Hung, path, "no answer");
        self.late.retain(|_, token| token.strong_count() > 0);
        if self.late.contains_key(path) {
            return Err(no_answer());
        }
        let thread = self.thread.take().map_or_else(start_thread, Ok)?;
        let (token, (reply, answer)) = (Arc::new(()), mpsc::sync_channel(1));
        let (watch, own_path) = (Arc::downgrade(&token), path.to_owned());
        let task: Task = Box::new(move || {
            let _ = reply.send(read(&own_path));
            drop(token);
        });
        let answer = calls.timed(&name(path), || {
            thread.send(task).ok()?;
            answer.recv_timeout(READ_DEADLINE).ok()
        });
        match answer {
            Some(_) => self.thread = Some(thread),
            None => drop(self.late.insert(path.to_owned(), watch)),
        }
        answer.unwrap_or_else(|| Err(no_answer()))
    }
}

/// It ends when its sender has gone and its last task has returned.
fn start_thread() -> Probe<mpsc::Sender<Task>> {
    let (sender, tasks) = mpsc::channel::<Task>();
    match std::thread::Builder::new().spawn(move || tasks.iter().for_each(|task| task())) {
        Ok(_) => Ok(sender),
        Err(error) => Err(Fault::new(FaultKind::Host, format!("cannot start a thread: {error}"))),
    }
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn fault(kind: FaultKind, path: &Path, why: &str) -> Fault {
    Fault::new(kind, format!("{}: {why}", name(path)))
}

pub fn nonsense(path: &Path) -> Fault {
    fault(FaultKind::Other, path, "its content makes no sense")
}

/// A firmware that is busy, or fails, counts as `Hung`.
fn failure(path: &Path, error: &io::Error) -> Fault {
    // EIO, ETIME and EREMOTEIO
    const OF_FIRMWARE: [i32; 3] = [5, 62, 121];
    let kind = match error.kind() {
        ErrorKind::NotFound | ErrorKind::Unsupported | ErrorKind::InvalidInput => {
            FaultKind::Unsupported
        }
        ErrorKind::PermissionDenied => FaultKind::NoPermission,
        ErrorKind::ResourceBusy | ErrorKind::TimedOut => FaultKind::Hung,
        _ if error.raw_os_error().is_some_and(|code| OF_FIRMWARE.contains(&code)) => {
            FaultKind::Hung
        }
        _ => FaultKind::Other,
    };
    fault(kind, path, &error.to_string())
}

pub fn bytes(path: &Path) -> Probe<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes))
        .map_err(|error| failure(path, &error))?;
    match (bytes.len() as u64) < MOST_BYTES {
        true => Ok(bytes),
        false => Err(fault(FaultKind::Other, path, "it is too long")),
    }
}

/// Without its last newline. A text that lacks that has been cut off, and 57 could read as 5.
pub fn text(path: &Path) -> Probe<String> {
    let mut text = String::from_utf8(bytes(path)?).map_err(|_| nonsense(path))?;
    match text.pop() {
        Some('\n') | None => Ok(text),
        Some(_) => Err(fault(FaultKind::Other, path, "it is cut off")),
    }
}

pub fn number(path: &Path) -> Probe<u64> {
    parse_number(&text(path)?).ok_or_else(|| nonsense(path))
}

/// All ones is what a card gives that has no value, or has fallen off the bus.
pub fn parse_number(text: &str) -> Option<u64> {
    text.trim().parse().ok().filter(|number| ![u32::MAX.into(), u64::MAX].contains(number))
}

/// The number in the line that starts with the word `name`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().filter_map(|line| line.split_once(' '));
    parse_number(lines.find(|(word, _)| *word == name)?.1)
}

/// Whether this process could open a device. To try it would wake the card.
pub fn may_open(path: &str) -> bool {
    const READ_AND_WRITE: c_int = 6;
    unsafe extern "C" {
        fn access(path: *const c_char, mode: c_int) -> c_int;
    }
    // SAFETY: the path is a C string that outlives the call.
    CString::new(path).is_ok_and(|path| unsafe { access(path.as_ptr(), READ_AND_WRITE) == 0 })
}

/// The entries that are named `prefix` and a number, in the order of those numbers.
pub fn numbered(folder: &Path, prefix: &str) -> Probe<Vec<(u32, PathBuf)>> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(|error| failure(folder, &error))? {
        let path = entry.map_err(|error| failure(folder, &error))?.path();
        let number = name(&path).strip_prefix(prefix).and_then(|rest| rest.parse().ok());
        found.extend(number.map(|number| (number, path)));
    }
    found.sort();
    Ok(found)
}

/// The sensors' files are in millionths of a watt, and in thousandths of a degree.
pub fn thousandths(value: u64) -> Option<u32> {
    (value / 1000).try_into().ok()
}
