//! Follows the world file and applies each directive when its time comes.

use crate::directive::{self, Directive, Micros, micros};
use crate::keys::number;
use crate::world::World;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::time::UNIX_EPOCH;

pub struct Script {
    file: File,
    offset: u64,
    pending: VecDeque<(Micros, Directive)>,
    /// The time of the last directive applied.
    applied: Micros,
}

impl Script {
    pub fn new(file: File) -> Self {
        Self { file, offset: 0, pending: VecDeque::new(), applied: Micros::MIN }
    }

    /// Brings `world` up to the present, and returns the time.
    pub fn advance(&mut self, world: &mut World) -> Micros {
        #[cfg(unix)]
        let read_at = std::os::unix::fs::FileExt::read_at;
        #[cfg(windows)]
        let read_at = std::os::windows::fs::FileExt::seek_read;
        if read_at(&self.file, &mut [0], self.offset).is_ok_and(|read| read > 0) {
            self.read();
            // A backdated line changes history: start again, as a new process would.
            if self.pending.front().is_some_and(|&(time, _)| time < self.applied) {
                (*world, self.offset, self.applied) = (World::default(), 0, Micros::MIN);
                self.pending.clear();
                self.read();
            }
        }
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as Micros;
        while self.pending.front().is_some_and(|&(time, _)| time <= now)
            && let Some((time, directive)) = self.pending.pop_front()
        {
            world.apply(time, directive).unwrap_or_else(|error| die(&error));
            self.applied = time;
        }
        if self.pending.is_empty() {
            self.pending.shrink_to_fit();
        }
        now
    }

    fn read(&mut self) {
        let mut reader = BufReader::new(&self.file);
        reader.seek(SeekFrom::Start(self.offset)).unwrap_or_else(|error| die(&error.to_string()));
        let mut line = String::new();
        // A line without its newline is still being written.
        while reader.read_line(&mut line).unwrap_or_else(|error| die(&error.to_string())) > 0
            && line.ends_with('\n')
        {
            self.offset += line.len() as u64;
            let text = line.trim();
            if !text.is_empty() && !text.starts_with('#') {
                self.pending.push_back(
                    parse(text).unwrap_or_else(|error| die(&format!("{text:?}: {error}"))),
                );
            }
            line.clear();
        }
        self.pending.make_contiguous().sort_by_key(|&(time, _)| time);
    }
}

fn parse(line: &str) -> Result<(Micros, Directive), String> {
    let (time, rest) = line.split_once(char::is_whitespace).ok_or("no directive")?;
    Ok((micros(number(time)?), directive::parse(rest)?))
}

pub fn die(message: &str) -> ! {
    eprintln!("fake driver: {message}");
    std::process::abort()
}
