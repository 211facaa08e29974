//! The seam for the operating system. A port gives the same items from a folder of its own.

mod linux;

pub use linux::access::User;
pub use linux::clock::{boot_time, read_clock};
pub use linux::folders::{FolderWatch, OwnFolder, WatchId};
pub use linux::node::{
    Startd, boot_id, can_run, has_only_unprivileged_startds, hides_processes, startd_runs, user_id,
};
pub use linux::owners::{CgroupTracer, JobCgroups, Starter, Tracer};
pub use linux::signals::{Signal, Signals};
pub use linux::subprocess::{Finished, Subprocess};
pub use linux::wait::WaitSet;
pub use linux::{monitors, shared_folder, stdout, successor, terminal, worker};
