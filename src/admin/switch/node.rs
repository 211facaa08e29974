//! All that a switch checks before it touches the startd.

use super::poll;
use crate::admin::configured::{self, Flaw};
use crate::cli::SwitchTo;
use crate::daemon::rivals;
use crate::htcondor::cron::Monitor;
use crate::htcondor::drop_ins::{self, DropIns};
use crate::htcondor::local_startd::LocalStartd;
use crate::htcondor::{Client, Question};
use crate::os::{self, Startd, User, shared_folder};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::path::Path;
use std::time::Duration;

const WHO_CAN: &str = "only root, or the owner of a personal HTCondor, can switch";
/// How long to wait for another switch to end.
const WAIT_FOR_TURN: Duration = Duration::from_secs(180);

pub struct Node {
    pub startd: LocalStartd,
    pub startd_pid: u32,
    pub files: DropIns,
    user: User,
    /// Keeps any other switch waiting.
    _lock: shared_folder::Lock,
}

impl Node {
    pub fn take() -> Result<Self> {
        if let Some(why) = os::LIMITS.no_switch {
            bail!(why);
        }
        // A startd exits if it is told to read a broken configuration.
        let log_folder = Client::default()
            .wait_for(Question::Setting("LOG"))
            .map_err(|failure| anyhow!("cannot read HTCondor's configuration: {failure}"))?;
        let files = DropIns::find().context("LOCAL_CONFIG_DIR names no folder to put a file in")?;
        // In config.d, a file that others cannot read could break HTCondor's tools for them.
        let lock_file = Path::new(&log_folder).join(".condor_gpu_monitor.lock");
        let name = lock_file.display();
        let lock = poll(WAIT_FOR_TURN, || Ok(shared_folder::Lock::try_take(&lock_file)?))
            .with_context(|| format!("{WHO_CAN}: cannot lock {name}"))?
            .with_context(|| format!("another switch keeps {name} locked"))?;
        let startd = LocalStartd::find().map_err(|why| anyhow!("the startd is {why}"))?;
        let startd_pid = startd.pid().map_err(|why| anyhow!("cannot ask the startd: {why}"))?;
        let user = User::owning(&startd.address_file).context(WHO_CAN)?;
        files.try_writing().context("run this as root")?;
        Ok(Self { startd, startd_pid, files, user, _lock: lock })
    }

    /// A startd that shuts down has stopped its monitor, and starts no other.
    pub fn is_shutting_down(&self) -> bool {
        rivals::running(self.startd_pid).is_empty()
            && self.startd.slots().is_ok_and(|slots| slots.is_shutting_down)
    }

    /// Returns before the startd has acted on it.
    pub fn reconfig(&self) -> Result<()> {
        let pid = self.startd_pid;
        Startd::with_pid(pid)
            .reconfig()
            .with_context(|| format!("cannot signal the startd, pid {pid}"))
    }

    /// Makes the configuration name the monitor that is wanted, or else leaves it as it was.
    pub fn choose(&self, to: SwitchTo) -> Result<Monitor> {
        let stock = &self.files.stock;
        let before = stock.read();
        self.configure(to).or_else(|error| {
            before.map_or_else(|| stock.remove(), |text| stock.write(&text))?;
            Err(error)
        })
    }

    fn configure(&self, to: SwitchTo) -> Result<Monitor> {
        let explain = |Flaw { detail, fix }| anyhow!("{detail}. Fix: {fix}");
        let stock = &self.files.stock;
        match to {
            SwitchTo::Configured => stock.remove()?,
            SwitchTo::Stock => {
                let monitor = configured::the_monitor().map_err(explain)?;
                stock.write(&drop_ins::stock_text(&monitor.as_stock()))?;
            }
        }
        let monitor = configured::the_monitor().map_err(explain)?;
        ensure!(
            to == SwitchTo::Configured || monitor.is_stock(),
            "HTCondor skips {}, or a later file overrides it",
            stock.path.display()
        );
        configured::can_start(&monitor, Some(&self.user)).map_err(explain)?;
        Ok(monitor)
    }
}
