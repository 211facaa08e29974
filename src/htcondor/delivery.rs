//! Chooses for each job between the starter's file and ads, and keeps the files current.

use super::change::is_news_for_file;
use super::job_file;
use super::record::{Record, Route};
use crate::model::{BootTime, Clock, JobKey, JobReport};
use crate::os::{FolderWatch, OwnFolder, WaitSet, WatchId};
use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};
use std::io::{self, ErrorKind};
use std::time::Duration;

/// A starter removes its files just before it exits. A file that is missing for longer is a
/// surprise.
const FILE_MISSING_FOR: Duration = Duration::from_secs(10);

struct JobFile {
    folder: OwnFolder,
    slot: String,
    /// `None` unless the file that is there now has been written, and is watched.
    watch: Option<WatchId>,
    /// What was last written.
    record: Record,
    missing_since: Option<BootTime>,
}

#[derive(Default)]
pub struct Delivery {
    /// Tells when the startd has replaced a file. It is made for the first job that needs it.
    watch: Option<FolderWatch>,
    files: BTreeMap<JobKey, JobFile>,
    /// Jobs whose file held a surprise, and is left alone for the rest of their run.
    given_up: BTreeSet<JobKey>,
    /// What has gone wrong, for the log.
    complaints: Vec<String>,
}

impl Delivery {
    pub fn route(&self, job: JobKey) -> Route {
        if self.files.contains_key(&job) { Route::File } else { Route::Ad }
    }

    pub fn take_complaints(&mut self) -> Vec<String> {
        std::mem::take(&mut self.complaints)
    }

    pub fn wake_in<'a>(&'a self, set: &mut WaitSet<'a>) {
        self.watch.iter().for_each(|watch| watch.wake_in(set));
    }

    /// Writes the figures of every job for which `folder_of` has a folder.
    pub fn deliver<'a>(
        &mut self,
        jobs: &[JobReport],
        folder_of: impl Fn(JobKey) -> Option<&'a OwnFolder>,
        clock: &Clock,
    ) {
        let running: BTreeSet<JobKey> = jobs.iter().map(|job| job.run.key).collect();
        self.files.retain(|job, _| running.contains(job));
        self.given_up.retain(|job| running.contains(job));
        for job in jobs {
            let key = job.run.key;
            if let Some(folder) = folder_of(key).filter(|_| !self.given_up.contains(&key)) {
                let result = self.deliver_one(job, folder, clock);
                self.give_up_on_error(key, result);
            }
        }
    }

    fn deliver_one(
        &mut self,
        job: &JobReport,
        folder: &OwnFolder,
        clock: &Clock,
    ) -> io::Result<()> {
        let now = clock.now;
        let (record, age) = (Record::for_file(job, clock), now.since(job.run.key.started));
        let file = match self.files.entry(job.run.key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let (folder, slot) = (folder.clone(), job.slot.clone());
                let file = entry.insert(JobFile {
                    folder,
                    slot,
                    watch: None,
                    record: Record::default(),
                    missing_since: None,
                });
                file.tolerate_missing(job_file::create(&file.folder), now)?;
                file
            }
        };
        if file.watch.is_some() && !is_news_for_file(&file.record, &record, age) {
            return Ok(());
        }
        file.record = record;
        let watch = self.watch.take().map_or_else(FolderWatch::new, Ok)?;
        file.write(self.watch.insert(watch), now)
    }

    /// Puts the figures back into the files that the startd has replaced. A job that ends before
    /// that gets the older figures of its slot, which seldom count, so this comes first after every wake.
    pub fn repair(&mut self, now: BootTime) {
        let Some(watch) = &self.watch else { return };
        let changes = watch.take_changes();
        let mut results = Vec::new();
        for (job, file) in &mut self.files {
            if file.watch.take_if(|watched| changes.may_concern(*watched)).is_some() {
                results.push((*job, file.write(watch, now)));
            }
        }
        results.into_iter().for_each(|(job, result)| self.give_up_on_error(job, result));
    }

    fn give_up_on_error(&mut self, job: JobKey, result: io::Result<()>) {
        let Err(error) = result else { return };
        let Some(JobFile { folder, slot, .. }) = self.files.remove(&job) else { return };
        // If this fails too, the update that the job's next ad asks for replaces the file.
        let _ = job_file::withdraw(&folder);
        self.given_up.insert(job);
        let path = folder.path();
        self.complaints.push(format!(
            "the job in {slot} gets its figures by ad: cannot use .update.ad in {}: {error}",
            path.display()
        ));
    }
}

impl JobFile {
    /// The watch comes first, so that no replacement can slip in unseen after the write.
    fn write(&mut self, watch: &FolderWatch, now: BootTime) -> io::Result<()> {
        let watched =
            self.watch.take().map_or_else(|| watch.watch_file(&self.folder, job_file::NAME), Ok);
        let result = watched.and_then(|watched| {
            job_file::write(&self.folder, &self.record)?;
            self.watch = Some(watched);
            Ok(())
        });
        self.tolerate_missing(result, now)
    }

    /// A starter removes its folder just before it exits, and that is no error.
    fn tolerate_missing(&mut self, result: io::Result<()>, now: BootTime) -> io::Result<()> {
        let missing = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        self.missing_since = self.missing_since.or(Some(now)).filter(|_| missing);
        match self.missing_since {
            Some(since) if now.since(since) < FILE_MISSING_FOR => Ok(()),
            _ => result,
        }
    }
}
