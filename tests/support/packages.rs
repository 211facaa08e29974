//! The packages in `dist/`, and shell scripts that look into them.

use std::fs;
use std::process::Command;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// `extension` is `deb`, `rpm` or `tar.gz`.
pub fn path(arch: &str, extension: &str) -> String {
    let suffix = match (arch, extension) {
        ("x86_64", "deb") => "amd64.deb".into(),
        ("aarch64", "deb") => "arm64.deb".into(),
        _ => format!("{arch}.{extension}"),
    };
    let files = fs::read_dir(format!("{REPOSITORY}/dist")).into_iter().flatten();
    let mut paths = files.map(|file| file.unwrap().path().display().to_string());
    let found = paths.find(|path| path.ends_with(&suffix));
    found.unwrap_or_else(|| panic!("run `packaging/build.sh {arch}` first"))
}

/// Runs a script in an empty folder and returns its stdout. Every command must succeed.
/// `$DEB`, `$RPM` and `$TARBALL` are the packages, which need exist only if it names them.
#[track_caller]
pub fn sh(arch: &str, script: &str) -> String {
    let packages = [("DEB", "deb"), ("RPM", "rpm"), ("TARBALL", "tar.gz")];
    let named = packages.into_iter().filter(|(name, _)| script.contains(&format!("${name}")));
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("bash")
        .args(["-euxo", "pipefail", "-c", script])
        .current_dir(&folder)
        .env("REPOSITORY", REPOSITORY)
        .envs(named.map(|(name, extension)| (name, path(arch, extension))))
        .output()
        .unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
    assert!(output.status.success(), "{}\n{stdout}{stderr}", output.status);
    stdout.into()
}
