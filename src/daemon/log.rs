//! The log: changes of state only, never blocking, and bounded.

use super::files::{AtomicFile, cannot_write, refuse_special, with_suffix};
use crate::model::{Report, Status, one_line};
use crate::os::complain;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The startd keeps all of a job's stderr in memory for as long as the job runs.
const STDERR_BYTES: usize = 64 << 10;
const FILE_BYTES: u64 = 1 << 20;

pub struct Log {
    stderr_room: usize,
    file: Option<PathBuf>,
    /// Why the file could not be written, when it was last tried.
    file_fault: Option<String>,
    status: Status,
    /// The faults and notes of the last report, which need not be logged again.
    logged: Vec<String>,
}

impl Log {
    pub fn new(file: Option<PathBuf>, capped: bool) -> Self {
        let stderr_room = if capped { STDERR_BYTES } else { usize::MAX };
        Self { stderr_room, file, file_fault: None, status: Status::Starting, logged: Vec::new() }
    }

    /// Why the file cannot be written. Lines are rare, so a file that has failed is tried again.
    pub fn fault(&mut self) -> Option<String> {
        if self.file_fault.is_some() {
            self.write_file("");
        }
        self.file_fault.clone()
    }

    /// Whether stderr may take any amount, such as a driver's own output.
    pub fn is_uncapped(&self) -> bool {
        self.stderr_room > STDERR_BYTES
    }

    pub fn say(&mut self, text: &str) {
        self.write(&one_line(text));
    }

    /// For text that is already safe to show, and may be long.
    pub fn write(&mut self, text: &str) {
        let line = stamped(text);
        self.write_stderr(&line);
        self.write_file(&format!("{line}\n"));
    }

    fn write_file(&mut self, text: &str) {
        let Some(path) = &self.file else { return };
        let lost =
            self.file_fault.as_ref().map(|why| stamped(&format!("lines were lost: {why}\n")));
        let fault = append(path, &(lost.unwrap_or_default() + text))
            .err()
            .map(|error| cannot_write(path, &error));
        if let (None, Some(fault)) = (std::mem::replace(&mut self.file_fault, fault.clone()), fault)
        {
            self.write_stderr(&fault);
        }
    }

    fn write_stderr(&mut self, line: &str) {
        let needs = line.len() + 21;
        if self.stderr_room > needs {
            self.stderr_room -= needs;
            complain(line);
        } else if self.stderr_room > 0 {
            // The pipe can be full just now, and this line must not be lost.
            let full = "stderr has reached its limit; use -log FILE to see more";
            self.stderr_room = if complain(full) { 0 } else { 1 };
        }
    }

    /// Replaces a file. A failure is logged once, and so is the recovery.
    pub fn replace(&mut self, file: &mut AtomicFile, text: &str) -> bool {
        let fault = file.replace(text).err().map(|error| cannot_write(&file.path, &error));
        match (std::mem::replace(&mut file.fault, fault), &file.fault) {
            (None, Some(fault)) => self.say(fault),
            (Some(_), None) => self.say(&format!("writing {} again", file.path.display())),
            _ => {}
        }
        file.fault.is_none()
    }

    /// Logs what is new since the last report.
    pub fn changes(&mut self, report: &Report) {
        if std::mem::replace(&mut self.status, report.findings.status()) != report.findings.status()
        {
            self.say(&format!(
                "status {}, {} devices",
                report.findings.status().name(),
                report.gpus.len()
            ));
        }
        let faults = report
            .findings
            .faults
            .iter()
            .map(|fault| format!("{fault}. Fix: {}", crate::backend::fix(fault)));
        let lines: Vec<String> = faults.chain(report.findings.flaws_and_notes().cloned()).collect();
        let logged = std::mem::take(&mut self.logged);
        lines.iter().filter(|line| !logged.contains(line)).for_each(|line| self.write(line));
        self.logged = lines;
    }
}

fn stamped(text: &str) -> String {
    format!("{} {text}", humantime::format_rfc3339_seconds(SystemTime::now()))
}

/// Opens the file anew for each line, so that an admin may move or delete it.
fn append(path: &Path, text: &str) -> io::Result<()> {
    refuse_special(path)?;
    if fs::metadata(path).is_ok_and(|metadata| metadata.len() + text.len() as u64 > FILE_BYTES) {
        fs::rename(path, with_suffix(path, ".old"))?;
    }
    File::options().create(true).append(true).open(path)?.write_all(text.as_bytes())
}
