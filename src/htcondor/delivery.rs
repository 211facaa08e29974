//! Chooses for each job between the starter's file and ads, and keeps the files current.

use super::job_file;
use super::record::Record;
use crate::model::{BootTime, JobKey, JobReport};
use crate::os::{FolderWatch, OwnFolder, WaitSet, WatchId};
use crate::tuning::delivery::FILE_MISSING_FOR;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};

/// How figures reach a job's record. Either way its slot gets them by ad.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    File,
    /// The job's ad asks for a collector update, which has the startd write the file.
    Ad,
}

struct JobFile {
    folder: OwnFolder,
    slot: String,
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
        now: BootTime,
    ) {
        let running: BTreeSet<JobKey> = jobs.iter().map(|job| job.run.key).collect();
        self.files.retain(|job, _| running.contains(job));
        self.given_up.retain(|job| running.contains(job));
        for job in jobs {
            let key = job.run.key;
            if let Some(folder) = folder_of(key).filter(|_| !self.given_up.contains(&key)) {
                let result = self.deliver_one(job, folder, now);
                self.give_up_on_error(key, result);
            }
        }
    }

    fn deliver_one(
        &mut self,
        job: &JobReport,
        folder: &OwnFolder,
        now: BootTime,
    ) -> io::Result<()> {
        let file = self.files.entry(job.run.key).or_insert_with(|| JobFile {
            folder: folder.clone(),
            slot: job.slot.clone(),
            watch: None,
            record: Record::default(),
            missing_since: None,
        });
        let (record, age) = (Record::for_file(job), now.since(job.run.key.started));
        if file.watch.is_none() {
            let watch = self.watch.take().map_or_else(FolderWatch::new, Ok)?;
            let watched = self.watch.insert(watch).watch_renames(folder);
            file.watch = watched.as_ref().ok().copied();
            file.excuse_if_missing(watched.and_then(|_| job_file::create(folder)), now)?;
        } else if file.missing_since.is_none() && !record.is_news_for_file(&file.record, age) {
            return Ok(());
        }
        file.record = record;
        file.write(now)
    }

    /// Puts the figures back into the files that the startd has replaced. A job that ends before
    /// that gets the older figures of its slot, so this comes first after every wake.
    pub fn repair(&mut self, now: BootTime) {
        let Some(changes) = self.watch.as_ref().map(FolderWatch::take_changes) else { return };
        let changed = self
            .files
            .iter_mut()
            .filter(|(_, file)| file.watch.is_some_and(|watch| changes.may_concern(watch)));
        let results: Vec<_> = changed.map(|(job, file)| (*job, file.write(now))).collect();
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
    fn write(&mut self, now: BootTime) -> io::Result<()> {
        let result = job_file::write(&self.folder, &self.record);
        self.excuse_if_missing(result, now)
    }

    /// A starter removes its folder just before it exits, and that is no error.
    fn excuse_if_missing(&mut self, result: io::Result<()>, now: BootTime) -> io::Result<()> {
        let missing = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        self.missing_since = self.missing_since.or(Some(now)).filter(|_| missing);
        match self.missing_since {
            Some(since) if now.since(since) < FILE_MISSING_FOR => Ok(()),
            _ => result,
        }
    }
}
