//! Writes the machine out as plain files, for programs that run without this library.

use crate::machine::Machine;
use crate::script::die;
use crate::tree::{self, Kind};
use std::ffi::{CStr, OsStr, c_char};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// Writes `sys` and `dev` under `root`, as the world in `dir` is now.
///
/// # Safety
/// Both are C strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn fake_amd_snapshot(dir: *const c_char, root: *const c_char) {
    // SAFETY: the caller promises so.
    let texts = [dir, root].map(|text| unsafe { CStr::from_ptr(text) });
    let [dir, root] = texts.map(|text| PathBuf::from(OsStr::from_bytes(text.to_bytes())));
    let mut machine = Machine::new(dir);
    machine.advance();
    write(&machine, &root).unwrap_or_else(|error| die(&format!("{}: {error}", root.display())));
}

/// A file that would refuse a read, or a device that would refuse to open, gets mode 0.
fn write(machine: &Machine, root: &Path) -> io::Result<()> {
    for (path, entry) in &machine.world.tree().entries {
        let to = root.join(&path[1..]);
        let mode = match &entry.kind {
            Kind::Link(target) => {
                symlink(tree::relative(path, target), to)?;
                continue;
            }
            Kind::Folder => fs::create_dir_all(&to).map(|()| 0o755)?,
            Kind::Device(error) => fs::write(&to, "").map(|()| error.map_or(0o666, |_| 0))?,
            _ => match machine.read(path, entry, false) {
                Ok(bytes) => fs::write(&to, bytes).map(|()| 0o444)?,
                Err(_) => fs::write(&to, "").map(|()| 0)?,
            },
        };
        fs::set_permissions(to, Permissions::from_mode(mode))?;
    }
    Ok(())
}
