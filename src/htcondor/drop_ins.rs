//! The files that `-switch` puts into HTCondor's configuration folder.
//!
//! Their settings begin with `STARTD.`, which outranks a plain setting wherever that is read.

use super::cron::{Monitor, setting};
use super::items;
use crate::os::shared_folder;
use anyhow::{Context, Result};
use std::io::ErrorKind;
use std::path::PathBuf;

/// The packages remove the file of `-switch stock` from here.
const USUAL_FOLDER: &str = "/etc/condor/config.d";
/// The startd holds this setting for as long as it holds those of a switch that is under way.
pub const MARK: &str = "GPU_MONITOR_SWITCH";

pub struct DropIns {
    /// There only while a switch is under way.
    pub passing: DropIn,
    /// There from `-switch stock` until the next `-switch`.
    pub stock: DropIn,
}

pub struct DropIn {
    pub path: PathBuf,
}

impl DropIns {
    pub fn find() -> Option<Self> {
        let list = setting("LOCAL_CONFIG_DIR")?;
        let folders = items(&list).map(PathBuf::from).filter(|folder| folder.is_dir());
        let folder = folders.max_by_key(|folder| folder.as_os_str() == USUAL_FOLDER)?;
        let file = |name| DropIn { path: folder.join(name) };
        Some(Self {
            passing: file("99-gpu-monitor-switch.conf"),
            stock: file("99-gpu-monitor-stock.conf"),
        })
    }

    /// Writing a file is the surest test, and HTCondor does not read this one.
    pub fn try_writing(&self) -> Result<()> {
        let file = DropIn { path: self.stock.path.with_file_name(".gpu-monitor.test") };
        file.write("").and_then(|()| file.remove())
    }
}

impl DropIn {
    pub fn read(&self) -> Option<String> {
        std::fs::read_to_string(&self.path).ok()
    }

    pub fn write(&self, text: &str) -> Result<()> {
        // HTCondor skips a name that begins with a dot.
        shared_folder::publish(&self.path, &self.path.with_file_name(".gpu-monitor.draft"), text)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn remove(&self) -> Result<()> {
        match std::fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result.with_context(|| format!("cannot remove {}", self.path.display())),
        }
    }
}

fn lines(monitor: &Monitor, settings: &[(&str, &str)]) -> String {
    let line = |(item, value): &(&str, &str)| format!("STARTD.{} = {value}\n", monitor.knob(item));
    settings.iter().map(line).collect()
}

pub fn passing_text(monitor: &Monitor, settings: &[(&str, &str)], mark: &str) -> String {
    format!(
        "# Written by condor_gpu_monitor -switch, which removes it within seconds.\n\
         # If that was killed, run the command again.\n\
         {MARK} = {mark}\n{}",
        lines(monitor, settings)
    )
}

pub fn stock_text(monitor: &Monitor) -> String {
    format!(
        "# Written by condor_gpu_monitor -switch stock. condor_gpu_monitor -switch removes it.\n{}",
        lines(monitor, &[("EXECUTABLE", &monitor.program), ("ARGS", "")])
    )
}
