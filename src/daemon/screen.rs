//! The stream's table: redrawn in place on a terminal, and one below the other anywhere else.

use crate::model::Report;
use crate::os::terminal::{self, Keys};
use crate::os::{WaitSet, Window};
use crate::render::table;

pub struct Screen {
    keys: Option<Keys>,
    /// What is on the terminal now.
    drawn: Option<(Report, Window)>,
}

impl Screen {
    pub fn new() -> Self {
        Self { keys: terminal::window().map(|_| Keys::default()), drawn: None }
    }

    pub fn wake_in(&self, set: &mut WaitSet) {
        self.keys.iter().for_each(|keys| keys.wake_in(set));
    }

    pub fn is_told_to_quit(&self) -> bool {
        let typed = self.keys.iter().flat_map(Keys::typed);
        typed.map(|key| key.to_ascii_lowercase()).any(|key| key == b'q')
    }

    /// The last table again, if the window has changed its size.
    pub fn redraw(&mut self) -> Option<String> {
        let (report, _) = self.drawn.take_if(|(_, window)| terminal::window() != Some(*window))?;
        Some(self.draw(&report))
    }

    pub fn draw(&mut self, report: &Report) -> String {
        let window = terminal::window();
        let mut lines = table::lines(report, window.map(|window| window.columns));
        let Some(window) = window.filter(|_| terminal::can_redraw()) else {
            return lines.join("\n") + "\n\n";
        };
        self.drawn = Some((report.clone(), window));
        if window.rows > 2 && lines.len() >= window.rows {
            let all = lines.len();
            while lines.len() > window.rows - 2 {
                // The users' rows, which are indented, give way before any device's does.
                let user = lines.iter().rposition(|line| line.starts_with("  "));
                lines.remove(user.unwrap_or(lines.len() - 1));
            }
            let more = format!("... and {} more lines", all - lines.len());
            lines.push(format!("{more:.0$}", window.columns));
        }
        // Each line is cleared first: to clear after one that fills the window would cut its end.
        format!("\x1b[H\x1b[K{}\n\x1b[J", lines.join("\n\x1b[K"))
    }
}
