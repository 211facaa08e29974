//! The table and the ads on a terminal.

use crate::harness::*;
use rustix::termios::{self, LocalModes, Winsize};
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};

struct Terminal {
    /// The side of the person who watches, and that of the program.
    ours: fs::File,
    theirs: fs::File,
}

impl Terminal {
    fn new(rows: u16, columns: u16) -> Self {
        let ours = fs::File::options().read(true).write(true).open("/dev/ptmx").unwrap();
        // SAFETY: the descriptor is open, and the peer is new and ours.
        let theirs = unsafe {
            let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
            assert_eq!(libc::unlockpt(ours.as_raw_fd()), 0);
            let peer = libc::ioctl(ours.as_raw_fd(), libc::TIOCGPTPEER, flags);
            assert!(peer >= 0);
            fs::File::from_raw_fd(peer)
        };
        let terminal = Self { ours, theirs };
        terminal.resize(rows, columns);
        terminal
    }

    fn resize(&self, ws_row: u16, ws_col: u16) {
        let size = Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
        termios::tcsetwinsize(&self.ours, size).unwrap();
    }

    fn echoes(&self) -> bool {
        termios::tcgetattr(&self.theirs).unwrap().local_modes.contains(LocalModes::ECHO)
    }

    fn show(&self, node: &Node, arguments: &str) -> Monitor {
        let mut command = node.command(arguments);
        let theirs = || self.theirs.try_clone().unwrap();
        command.stdin(theirs()).stdout(theirs()).env("TERM", "xterm");
        let mut monitor = Monitor::spawn(command);
        monitor.read_from(self.ours.try_clone().unwrap());
        monitor
    }
}

/// The lines of the last table that has been drawn whole.
fn last_frame(monitor: &Monitor) -> Vec<String> {
    let screen = monitor.stdout();
    let frame = screen.rsplit("\x1b[H").nth(1).unwrap_or_default();
    frame.replace("\x1b[K", "").replace("\x1b[J", "").lines().map(String::from).collect()
}

#[test]
fn ads_on_a_terminal_leave_out_the_one_that_only_blanks_figures() {
    let node = Node::new("gpu 0");
    let terminal = Terminal::new(24, 80);
    let mut settings = termios::tcgetattr(&terminal.theirs).unwrap();
    // Its lines then end as those of ads do.
    settings.make_raw();
    termios::tcsetattr(&terminal.theirs, termios::OptionalActions::Now, &settings).unwrap();
    let on_a_terminal = terminal.show(&node, FAST);
    drop(terminal);
    let [watched, piped] = [on_a_terminal, node.ads("")].map(|monitor| {
        wait_for("three reports", || monitor.stdout().matches("- machine").count() >= 3);
        monitor.stdout()
    });
    assert_has(&piped, "- blank");
    assert!(!watched.contains("- blank"), "{watched}");
}

#[test]
fn the_table_is_redrawn_in_place_and_fits() {
    let node = Node::new("gpu 0; gpu 1; gpu 2; gpu 3; gpu 4; gpu 5; gpu 6; gpu 7");
    let mut monitor = Terminal::new(8, 80).show(&node, &format!("{FAST} -table"));
    wait_for("three tables", || monitor.stdout().matches("more lines").count() >= 3);
    let screen = monitor.stop().stdout;
    assert!(screen.starts_with("\x1b[H"), "{screen:?}");
    assert!(screen.split("\x1b[H").all(|frame| frame.matches('\n').count() < 8), "{screen:?}");
}

#[test]
fn a_narrow_window_loses_columns_and_does_not_wrap() {
    let node = Node::new("gpu 0 throttle=100 corrected=5; gpu 1 recovery=1; load 0 PID 0.5 30000");
    let cases = [
        (80, "GPU BUSY SM BW MEMORY MiB POWER TEMP STATE OWNER"),
        (58, "GPU BUSY MEMORY MiB POWER STATE OWNER"),
        (45, "GPU BUSY MEMORY MiB STATE"),
        (20, "GPU BUSY"),
    ];
    each(cases, |(columns, headings)| {
        let monitor = Terminal::new(50, columns).show(&node, &format!("{FAST} -table"));
        let frame =
            poll(|| Some(last_frame(&monitor)).filter(|it| it.concat().contains("50%"))).unwrap();
        assert!(frame.iter().all(|line| line.len() <= columns.into()), "{frame:#?}");
        let mut lines = frame.iter().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
        assert!(lines.any(|line| line == headings), "{frame:#?}");
    });
}

#[test]
fn a_resized_window_is_redrawn_at_once_and_q_quits_and_restores_the_terminal() {
    let (node, terminal) = (Node::new("gpu 0"), Terminal::new(24, 80));
    let mut monitor = terminal.show(&node, "-table -interval 1h");
    wait_for("a table", || monitor.stdout().contains("TEMP"));
    wait_for("single keys", || !terminal.echoes());
    (&terminal.ours).write_all(b"x").unwrap();
    terminal.resize(24, 32);
    signal(monitor.pid(), libc::SIGWINCH);
    let is_narrow = |line: &str| line.contains("BUSY") && !line.contains("TEMP");
    wait_for("a narrow table", || monitor.stdout().lines().any(is_narrow));

    (&terminal.ours).write_all(b"q").unwrap();
    wait_for("its end", || !is_alive(monitor.pid()));
    assert!(terminal.echoes());
    drop(terminal);
    monitor.finish().expect(0);
}
