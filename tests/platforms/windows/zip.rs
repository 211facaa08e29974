//! What is shipped.

use crate::packages;
use crate::wine::BUILT;

fn sh(script: &str) -> String {
    packages::sh("windows-x86_64", &format!("PATH='{BUILT}/tools/bin':$PATH\n{script}"))
}

#[test]
fn the_zip_holds_the_program_its_configuration_and_the_manual() {
    let top = concat!("condor-gpu-monitor-", env!("CARGO_PKG_VERSION"), "-windows-x86_64");
    let found = sh(&format!(
        r#"unzip -q "$REPOSITORY/dist/{top}.zip"
        diff -r {top} '{BUILT}/zip'
        cmp {{{top},"$REPOSITORY/condor-config"}}/90-gpu-monitor-windows.conf
        find . -type f -printf '%P\n' | sort"#
    ));
    let expected = sh(&format!(
        r#"cd "$REPOSITORY"
        printf '{top}/%s\n' condor_gpu_monitor.exe 90-gpu-monitor-windows.conf LICENSE README.md \
            CHANGELOG.md docs/*.md | sort"#
    ));
    assert_eq!(found, expected);
}

#[test]
fn the_program_imports_only_the_systems_libraries() {
    let system = [
        "advapi32",
        "bcryptprimitives",
        "kernel32",
        "msvcrt",
        "ntdll",
        "user32",
        "userenv",
        "ws2_32",
    ];
    let headers =
        sh(&format!("LC_ALL=C x86_64-w64-mingw32-objdump -p '{BUILT}/zip/condor_gpu_monitor.exe'"));
    for part in ["pei-x86-64", "(Windows CUI)", "DYNAMIC_BASE", "NX_COMPAT"] {
        assert!(headers.contains(part), "the program's headers lack {part}");
    }
    let imports = headers.lines().filter_map(|line| line.trim().strip_prefix("DLL Name: "));
    let imports: Vec<String> = imports.map(str::to_lowercase).collect();
    let is_known = |name: &String| {
        name.starts_with("api-ms-win-core-") || system.contains(&name.trim_end_matches(".dll"))
    };
    assert!(!imports.is_empty() && imports.iter().all(is_known), "{imports:?}");
}

#[test]
fn the_two_configurations_differ_only_in_the_program_and_the_condition() {
    let settings = |text: &'static str| -> Vec<&str> {
        let is_own =
            |line: &str| line.starts_with("GPU_MONITOR = ") || line.contains("_CONDITION = ");
        let is_shared = |line: &&str| !(line.is_empty() || line.starts_with('#') || is_own(line));
        text.lines().map(str::trim).filter(is_shared).collect()
    };
    let windows = settings(include_str!("../../../condor-config/90-gpu-monitor-windows.conf"));
    assert!(windows.iter().any(|line| line.starts_with("GPU_MONITOR_METRICS = SUM:GPUs")));
    assert_eq!(windows, settings(include_str!("../../../condor-config/90-gpu-monitor.conf")));
}
