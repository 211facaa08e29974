//! The optional state file, which carries job totals across a restart of the monitor.

use super::files::{AtomicFile, refuse_special};
use super::log::Log;
use crate::cli::Cli;
use crate::monitor::Saved;
use crate::output::classad::SavedTags;
use crate::slots::Procfs;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::path::Path;

const VERSION: u64 = 1;
/// The startd runs its cron jobs in its log folder.
const DEFAULT_PATH: &str = ".condor_gpu_monitor.state";

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    version: u64,
    /// The boot and the startd that it holds for. Jobs and tags outlive neither. Simulated GPUs
    /// have a scope of their own, or they would be missed as lost.
    scope: String,
    pub accounts: Saved,
    pub tags: SavedTags,
}

pub struct StateFile {
    file: AtomicFile,
    scope: String,
}

impl StateFile {
    pub fn new(cli: &Cli, proc: &Procfs, startd: Option<u32>) -> Option<Self> {
        let default = (startd.is_some() && !cli.simulate).then_some(Path::new(DEFAULT_PATH));
        let path = cli.state_file.as_deref().or(default);
        let file = AtomicFile::new(path.filter(|path| *path != Path::new("none"))?);
        let boot = proc.text("sys", "kernel/random/boot_id").unwrap_or_default();
        let started = startd.and_then(|pid| proc.stat(pid)).map_or(0, |stat| stat.started_ms);
        let kind = if cli.simulate { " simulated" } else { "" };
        let scope = format!("{} {} {started}{kind}", boot.trim(), startd.unwrap_or(0));
        Some(Self { file, scope })
    }

    pub fn load(&self, log: &mut Log) -> State {
        let path = &self.file.path;
        let state = match path.exists().then(|| read(path)) {
            Some(Ok(state)) => Some(state),
            Some(Err(error)) => {
                log.say(&format!("ignoring {}: {error}", path.display()));
                None
            }
            None => None,
        };
        state.filter(|state| state.scope == self.scope).unwrap_or_default()
    }

    pub fn save(&mut self, accounts: Saved, tags: SavedTags, log: &mut Log) {
        let state = State { version: VERSION, scope: self.scope.clone(), accounts, tags };
        self.file.write(&serde_json::to_string(&state).unwrap_or_default(), log);
    }
}

fn read(path: &Path) -> Result<State> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    refuse_special(path)?;
    let text = std::fs::read_to_string(path)?;
    let Header { version } = serde_json::from_str(&text)?;
    ensure!(version == VERSION, "it has version {version}, and this program reads {VERSION}");
    Ok(serde_json::from_str(&text)?)
}
